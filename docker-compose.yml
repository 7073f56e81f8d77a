# A trial stack: Temporal, its UI, a worker and a simulated fleet. Nothing in it has a login.
#
#   docker compose up --build --wait
#   docker compose exec worker fleetmend run report-faulty-host gpu-1 --reason performance
#
# The UI is at http://127.0.0.1:8233.
name: fleetmend

services:
  temporal:
    image: temporalio/temporal:1.7.0
    command:
      - server
      - start-dev
      - --headless
      - --ip=0.0.0.0
      - --db-filename=/home/temporal/temporal.db
      - --sqlite-pragma=journal_mode=WAL
      # Without these three, every timer and retry takes at least a second.
      - --dynamic-config-value=history.timerProcessorMaxTimeShift="10ms"
      - --dynamic-config-value=history.timerProcessorMaxPollRPS=10000
      - --dynamic-config-value=history.transferProcessorMaxPollRPS=10000
    ports:
      - 127.0.0.1:7233:7233
    volumes:
      - temporal:/home/temporal # a new volume takes this directory's owner, the image's user
    healthcheck:
      test: [CMD, temporal, operator, cluster, health, --address, "127.0.0.1:7233"]
      interval: 3s
      retries: 20

  ui:
    image: temporalio/ui:2.49.1
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_CSRF_COOKIE_INSECURE: "true" # approving from the UI over plain HTTP needs it
    ports:
      - 127.0.0.1:8233:8080
    depends_on:
      temporal: {condition: service_healthy}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/healthz"]
      interval: 3s
      retries: 20

  simulator:
    build: &build
      context: .
      dockerfile: deploy/Dockerfile
    init: true
    command: [simulate, --dir, /var/lib/fleetmend/sim, --port, "8081", --speedup, "60"]
    volumes:
      - fleet:/var/lib/fleetmend
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - |
          import os, socket
          os.stat("/var/lib/fleetmend/sim/fleetmend.yaml")
          socket.create_connection(("127.0.0.1", 8081), 2).close()
      interval: 3s
      retries: 20

  worker:
    build: *build
    init: true
    command: [worker]
    restart: on-failure
    environment: # not flags, so that `docker compose exec worker fleetmend ...` has them too
      FLEETMEND_CONFIG: /var/lib/fleetmend/sim/fleetmend.yaml
      TEMPORAL_ADDRESS: temporal:7233
    # The simulator listens on loopback only, and writes the config and the SSH keys into the volume.
    network_mode: service:simulator
    volumes:
      - fleet:/var/lib/fleetmend
    depends_on:
      temporal: {condition: service_healthy}
      simulator: {condition: service_healthy, restart: true}
    healthcheck: # the config loads, and Temporal can list runs
      test: [CMD, fleetmend, status, --json]
      interval: 15s
      retries: 4

volumes:
  temporal:
  fleet:
