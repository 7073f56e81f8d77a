# The simulated fleet of docker-compose.yml. docs/reference/simulator.md lists the keys.
vms:
  - name: gpu-1
    xid: 79 # a GPU has fallen off the bus
    files: {checkpoints/step-2000.ckpt: weights after 2000 steps}
  - name: gpu-2
    files: {checkpoints/step-2000.ckpt: weights after 2000 steps}
  - name: gpu-3
  - name: gpu-4
