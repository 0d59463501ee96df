# A simulated shop with all that surrounds it. See docs/operations.md.
#   export FRESHRANK_TOKEN=$(openssl rand -hex 16)
#   docker compose -f docker/compose.yaml up --build
# `up kafka` alone gives a broker on localhost:9092, as for `freshrank demo --kafka localhost:9092`.
name: freshrank

x-freshrank: &freshrank
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args:
      DEVICE: ${DEVICE:-cpu}
  environment:
    FRESHRANK_TOKEN:
  volumes:
    - data:/data
    - ./freshrank.yaml:/etc/freshrank.yaml:ro
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  depends_on:
    setup: {condition: service_completed_successfully}

x-health: &health
  interval: 10s
  timeout: 10s
  start_period: 3m

services:
  kafka:
    image: apache/kafka:4.1.2
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://localhost:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_HOURS: 24
    # The daemon's snapshot holds offsets, so the topics must last as long as it does.
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *health
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:9092"]

  redis:
    image: redis:7.4-alpine
    volumes: ["redis:/data"]
    healthcheck:
      <<: *health
      test: [CMD, redis-cli, ping]

  setup:
    <<: *freshrank
    entrypoint: [python, -m, ops.shop]
    command: [setup, /etc/freshrank.yaml, --redis, "redis:6379"]
    restart: "no"
    depends_on:
      kafka: {condition: service_healthy}
      redis: {condition: service_healthy}

  daemon:
    <<: *freshrank
    command: [run, /etc/freshrank.yaml]
    ports: ["127.0.0.1:8081:8081"]
    stop_grace_period: 1m  # for the last snapshot
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://localhost:8081/healthz')"]

  server:
    <<: *freshrank
    command: [serve, /etc/freshrank.yaml]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://localhost:8080/readyz')"]

  traffic:
    <<: *freshrank
    entrypoint: [python, -m, ops.shop]
    command: [open, /etc/freshrank.yaml, --server, "http://server:8080"]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    secrets: [token]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    # Anyone may look and nobody may log in, so there is no default password.
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/freshrank.json
    volumes:
      - ./grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/dashboards:/etc/grafana/provisioning/dashboards:ro

secrets:
  token: {environment: FRESHRANK_TOKEN}

volumes:
  data:
  kafka:
  redis:
  prometheus:
