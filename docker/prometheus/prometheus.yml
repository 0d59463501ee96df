global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: freshrank-daemon
    authorization: {credentials_file: /run/secrets/token}
    static_configs:
      - targets: ["daemon:8081"]
  - job_name: freshrank-server
    authorization: {credentials_file: /run/secrets/token}
    static_configs:
      - targets: ["server:8080"]
