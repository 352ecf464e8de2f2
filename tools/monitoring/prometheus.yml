# A whole Prometheus config for Weft, or the parts to add to yours. Paths are relative to this file.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The alerts expect this name.
  - job_name: weft
    # A process and its entry in the list give the same cluster, role and service.
    honor_labels: true
    file_sd_configs:
      # weft metrics PATH --json > weft-targets.json
      - files: [weft-targets*.json]
