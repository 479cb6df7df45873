# Edge, emulator and server on one machine. docs/deployment.md lists the variables.
name: semlink

x-after-secrets: &after-secrets
  depends_on:
    secrets:
      condition: service_completed_successfully

services:
  secrets:
    extends: {file: services.yaml, service: secrets}

  server:
    <<: *after-secrets
    extends: {file: services.yaml, service: server}
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8443:8443"]

  channel:
    <<: *after-secrets
    extends: {file: services.yaml, service: channel}
    ports: ["127.0.0.1:50052:50052"]

  edge:
    <<: *after-secrets
    extends: {file: services.yaml, service: edge}
    environment:
      SEMLINK_SERVER: channel:50052
      SEMLINK_CHANNEL: ${CHANNEL:-fading}
    volumes:
      - edge-secrets:/secrets/edge:ro

volumes:
  history:
  spool:
  server-secrets:
  edge-secrets:
  viewer-secrets:
  control-secrets:
