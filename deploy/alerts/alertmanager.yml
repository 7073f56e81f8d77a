# To use it in your own config, copy the inner route, ahead of your others, and the receiver `fleetmend`.
route:
  receiver: nobody
  routes:
    - receiver: fleetmend
      matchers: ['alertname=~"Gpu(XidError|RowRemap(Failed|Pending)|EccErrors|Slowdown|Missing|Node(Link(Down|Flapping)|DiskFailed|Silent))"']
      # By machine, or a second machine would wait out the first one's group_interval.
      group_by: [node, exported_node, hostname, Hostname]
      group_wait: 10s
      group_interval: 1m
      repeat_interval: 1h
      continue: true

receivers:
  - name: nobody
  - name: fleetmend
    webhook_configs:
      - url: http://127.0.0.1:8080/v1/alerts/alertmanager
        http_config:
          authorization:
            credentials_file: /etc/fleetmend/alertmanager.token
        # Alerts over a limit are never sent.
        max_alerts: 0
        # A resolved alert proves nothing: the series also ends when its VM stops.
        send_resolved: false
