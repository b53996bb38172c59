# The proxy's service, which the other two Compose files extend.
services:
  callwright:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    image: callwright:0.1.0
    environment:
      CALLWRIGHT_API_KEY: ${CALLWRIGHT_API_KEY:-}
      CALLWRIGHT_ALLOWED_HOSTS: callwright
      CALLWRIGHT_STORE: ${CALLWRIGHT_STORE:-local}
    ports: ["127.0.0.1:8484:8484"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    mem_limit: 512m # for one worker, with the default max_bytes_in_flight and store_bytes
    stop_grace_period: 35s # a little more than callwright gives its running turns
    restart: unless-stopped
