protocol: {{protocol}}
metrics: 127.0.0.1:20241
# The longest that cloudflared allows. Stopping it cuts any stream that runs on past this.
grace-period: 180s

# A tunnel made in Cloudflare's dashboard takes what follows from there, not from here.
originRequest:
  # Below gunicorn's 10 s, so that no request is sent on a connection that gunicorn is closing.
  keepAliveTimeout: 5s
ingress:
  - hostname: "{{domain}}"
    service: http://127.0.0.1:{{proxy_port}}
  - service: http_status:404
