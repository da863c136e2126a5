# Scrapes a server that was started with `--admin 127.0.0.1:7413`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: udepot
    static_configs:
      - targets: ["127.0.0.1:7413"]
    # For a server with TLS and tokens:
    # scheme: https
    # tls_config: { ca_file: ca.pem }
    # authorization: { credentials_file: udepot.token }
