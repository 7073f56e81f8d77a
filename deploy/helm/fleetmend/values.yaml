image:
  # No image is published: build deploy/Dockerfile, push it, and name it here.
  repository: fleetmend
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# fleetmend's config file, without gateway.listen. It becomes a ConfigMap, so it holds no secret:
# write /secrets/NAME/KEY where a file is wanted, and that key of that Secret is mounted where it is needed.
config:
  mode: observe
  temporal:
    address: temporal-frontend.temporal:7233

# The workers' rights in this cluster. The gateway has none.
rbac:
  # false: you grant them yourself, and the switches below do nothing.
  create: true
  # Read nodes, pods and disruption budgets.
  read: true
  # Cordon nodes and evict pods.
  drain: false
  # Report a host through GKE's node label.
  gkeLabel: false
  # Watch nodes, for a pool's kubernetes.watch_conditions.
  conditions: false
  # Read and answer NVSentinel's requests, for a pool's kubernetes.nvsentinel_actions.
  nvsentinel: false
  # Back up, restore and validate with Jobs. They run as root on the node.
  jobs:
    enabled: false
    namespace: fleetmend-jobs
    createNamespace: true
  ascend:
    # Read and watch MindCluster's ConfigMaps, and find its pods.
    read: false
    # Read results in NodeD's pods. That amounts to root on their nodes.
    exec: false
    # Write the ConfigMaps that isolate an NPU.
    isolate: false

# The workers' account.
serviceAccount:
  # For Workload Identity: the address of the Google service account that they act as.
  googleServiceAccount: ""
  annotations: {}

# No pod is placed on a node that has one of these labels, so that fleetmend never repairs its own node.
acceleratorLabels:
  - cloud.google.com/gke-accelerator
  - cloud.google.com/gke-tpu-accelerator
  - nvidia.com/gpu.present
  - amd.com/gpu.device-id
  - node.kubernetes.io/npu.chip.name
  - accelerator

# Where the probes listen, and a gateway that has callers. "[::]" in an IPv6 cluster.
listenHost: 0.0.0.0

worker:
  replicas: 2
  # Serve only these sites' pools. Empty: all.
  sites: []
  probePort: 8081
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 1Gi}
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

gateway:
  replicas: 2
  port: 8080
  # Made only when config.gateway.callers has someone.
  service:
    type: ClusterIP
    annotations: {}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 512Mi}
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
