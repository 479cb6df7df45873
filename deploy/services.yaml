# The services that the compose files beside this one extend.
x-common: &common
  image: semlink
  pull_policy: build
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

x-check: &check
  interval: 15s
  timeout: 10s
  start_period: 15s

services:
  secrets:
    <<: *common
    restart: "no"
    command: [secrets, /secrets, --host, server, --host, channel, --host, "${HOST:-localhost}", "--stream=${STREAM:-camera}"]
    volumes:
      - server-secrets:/secrets/server
      - edge-secrets:/secrets/edge
      - viewer-secrets:/secrets/viewer
      - control-secrets:/secrets/control

  server:
    <<: *common
    command: [server, --listen, "0.0.0.0:50051", --http, "0.0.0.0:8443", --data, /data, --secrets, /secrets/server]
    volumes:
      - history:/data
      - server-secrets:/secrets/server:ro
    healthcheck:
      <<: *check
      test: [CMD, semlink, health, --server, "localhost:50051", --secrets, /secrets/server]

  channel:
    <<: *common
    command: [channel, --listen, "0.0.0.0:50052", --server, "server:50051", --secrets, /secrets/server]
    environment:
      SEMLINK_CHANNEL: ${CHANNEL:-fading}
      SEMLINK_OVERHEAD_BYTES: 93
    volumes:
      - server-secrets:/secrets/server:ro
    healthcheck:
      <<: *check
      test: [CMD, semlink, health, --server, "localhost:50052", --secrets, /secrets/server]

  edge:
    <<: *common
    command: [edge, --loop, --listen, "127.0.0.1:50053", --data, /data, --secrets, /secrets/edge]
    working_dir: /media
    environment:
      SEMLINK_SOURCE: ${SOURCE:-campus.mp4}
      SEMLINK_USERNAME: ${CAMERA_USERNAME:-}
      SEMLINK_PASSWORD: ${CAMERA_PASSWORD:-}
      SEMLINK_STREAM: ${STREAM:-camera}
      SEMLINK_MODE: ${MODE:-scene}
      SEMLINK_MAX_KBPS: ${MAX_KBPS:-20}
      # gRPC's 19 bytes, a TLS 1.3 record's 22, and TCP/IPv4's 52.
      SEMLINK_OVERHEAD_BYTES: 93
    volumes:
      - spool:/data
      - ${MEDIA:-../samples}:/media:ro
    healthcheck:
      <<: *check
      test: [CMD, semlink, health, --server, "127.0.0.1:50053"]
