# A trial stack in which a simulated GPU fails, Prometheus alerts, and fleetmend has the host repaired.
# docs/setup/compose.md has the tour.
#
#   docker compose up --build --wait
#   docker compose exec gateway cat /run/secrets/operator/secret    # signs you in at http://127.0.0.1:8080
name: fleetmend

x-fleetmend: &fleetmend
  build: {context: ., dockerfile: deploy/Dockerfile}
  init: true
  restart: on-failure
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: # not a flag, so that `docker compose exec worker fleetmend ...` has it too
    FLEETMEND_CONFIG: /etc/fleetmend/fleetmend.yaml

x-health: &health
  interval: 5s
  timeout: 10s
  start_period: 2m

x-get: &get import sys, urllib.request; urllib.request.urlopen(sys.argv[1], timeout=8)

services:
  # The images run as different users, so a secret is readable by all and is kept to those that mount its volume.
  secrets:
    image: busybox:1.37.0
    network_mode: none
    command:
      - sh
      - -euc
      - |
        for file in /run/secrets/database/secret /run/secrets/alertmanager/secret \
                    /run/secrets/prometheus/secret /run/secrets/operator/secret; do
          [ -s "$$file" ] || od -An -N32 -tx1 -v /dev/urandom | tr -d ' \n' > "$$file"
          chmod 644 "$$file"
        done
    volumes:
      - database-secret:/run/secrets/database
      - alertmanager-secret:/run/secrets/alertmanager
      - prometheus-secret:/run/secrets/prometheus
      - operator-secret:/run/secrets/operator

  database:
    image: postgres:16.10-alpine
    restart: on-failure
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD_FILE: /run/secrets/database/secret
    volumes:
      - database:/var/lib/postgresql/data
      - database-secret:/run/secrets/database:ro
    depends_on:
      secrets: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      # Over TCP: the server that the image runs during its first set-up answers on the socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --port=5432, --username=temporal]

  # Every step can be repeated, so a newer image upgrades the schema.
  schema:
    image: temporalio/admin-tools:1.31.2
    environment:
      SQL_PLUGIN: postgres12
      SQL_HOST: database
      SQL_PORT: "5432"
      SQL_USER: temporal
    command:
      - sh
      - -euc
      - |
        SQL_PASSWORD=$$(cat /run/secrets/database/secret)
        export SQL_PASSWORD
        prepare() {
          temporal-sql-tool --database "$$1" create-database
          temporal-sql-tool --database "$$1" setup-schema --version 0.0
          temporal-sql-tool --database "$$1" update-schema --schema-dir "/etc/temporal/schema/postgresql/v12/$$2/versioned"
        }
        prepare temporal temporal
        prepare temporal_visibility visibility
    volumes:
      - database-secret:/run/secrets/database:ro
    depends_on:
      database: {condition: service_healthy}

  temporal:
    image: temporalio/server:1.31.2
    restart: on-failure
    environment:
      DB: postgres12
      POSTGRES_SEEDS: database
      DB_PORT: "5432"
      POSTGRES_USER: temporal
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/dynamic.yaml
      LOG_LEVEL: warn
    command: # the image takes no file for the password
      - sh
      - -euc
      - |
        POSTGRES_PWD=$$(cat /run/secrets/database/secret)
        export POSTGRES_PWD
        exec /etc/temporal/entrypoint.sh
    ports:
      - 127.0.0.1:7233:7233
    volumes:
      - ./deploy/compose/temporal.yaml:/etc/temporal/dynamic.yaml:ro
      - database-secret:/run/secrets/database:ro
    depends_on:
      schema: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      test: [CMD, nc, -z, 127.0.0.1, "7233"] # the image has no Temporal CLI

  namespace:
    image: temporalio/admin-tools:1.31.2
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_NAMESPACE: fleetmend
    command: # the port opens before the server can serve, and a new namespace takes a moment to be known
      - sh
      - -euc
      - |
        for attempt in $$(seq 60); do
          temporal operator namespace describe --namespace fleetmend >/dev/null 2>&1 ||
            temporal operator namespace create --namespace fleetmend --retention 720h || true
          temporal workflow count && exit
          sleep 2
        done
        exit 1
    depends_on:
      temporal: {condition: service_healthy}

  ui:
    image: temporalio/ui:2.49.1
    restart: on-failure
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_DEFAULT_NAMESPACE: fleetmend
      TEMPORAL_UI_PORT: "8233"
      TEMPORAL_CSRF_COOKIE_INSECURE: "true" # approving from the UI over plain HTTP needs it
    ports:
      - 127.0.0.1:8233:8233
    depends_on:
      namespace: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8233/healthz"]

  simulator:
    <<: *fleetmend
    command:
      - simulate
      - --dir=/var/lib/fleetmend/sim
      - --scenario=/etc/fleetmend/scenario.yaml
      - --speedup=60
      - --port=8081
      - --ssh-port=2222
      - --exporter=0.0.0.0:9400
    environment: {}
    restart: "no" # restarted behind Compose's back, it would leave the worker without a network
    volumes:
      - ./deploy/compose/scenario.yaml:/etc/fleetmend/scenario.yaml:ro
      - fleet:/var/lib/fleetmend
    healthcheck:
      <<: *health
      test: [CMD, python, -c, *get, "http://127.0.0.1:9400/metrics"]

  worker:
    <<: *fleetmend
    command: [worker, "--probes=127.0.0.1:8082"]
    stop_grace_period: 45s
    # The simulator's Compute Engine and SSH servers listen on loopback only. Its volume has the SSH keys.
    network_mode: service:simulator
    volumes:
      - ./deploy/compose/fleetmend.yaml:/etc/fleetmend/fleetmend.yaml:ro
      - fleet:/var/lib/fleetmend
    depends_on:
      namespace: {condition: service_completed_successfully}
      simulator: {condition: service_healthy, restart: true}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, *get, "http://127.0.0.1:8082/readyz"]

  gateway:
    <<: *fleetmend
    command: [gateway]
    stop_grace_period: 25s # it gives the requests in hand 20 s
    ports:
      - 127.0.0.1:8080:8080
    volumes:
      - ./deploy/compose/fleetmend.yaml:/etc/fleetmend/fleetmend.yaml:ro
      - alertmanager-secret:/run/secrets/alertmanager:ro
      - prometheus-secret:/run/secrets/prometheus:ro
      - operator-secret:/run/secrets/operator:ro
    depends_on:
      secrets: {condition: service_completed_successfully}
      namespace: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, *get, "http://127.0.0.1:8080/readyz"]

  alertmanager:
    image: prom/alertmanager:v0.28.1
    restart: on-failure
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=0.0.0.0:9093
      - --web.external-url=http://127.0.0.1:9093
      - --cluster.listen-address=
    ports:
      - 127.0.0.1:9093:9093
    volumes:
      - ./deploy/compose/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager
      - alertmanager-secret:/run/secrets/alertmanager:ro
    depends_on:
      gateway: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9093/-/ready"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: on-failure
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=0.0.0.0:9090
      - --web.external-url=http://127.0.0.1:9090
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./deploy/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/alerts/rules.yml:/etc/prometheus/gpu-rules.yml:ro
      - ./deploy/alerts/fleetmend-rules.yml:/etc/prometheus/fleetmend-rules.yml:ro
      - prometheus:/prometheus
      - prometheus-secret:/run/secrets/prometheus:ro
    depends_on:
      alertmanager: {condition: service_healthy}
      simulator: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

volumes:
  database:
  fleet:
  alertmanager:
  prometheus:
  database-secret:
  alertmanager-secret:
  prometheus-secret:
  operator-secret:
