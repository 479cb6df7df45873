# The receiving end of a real link. HOST is the name or address that the edge reaches this machine by.
name: semlink

services:
  secrets:
    extends: {file: services.yaml, service: secrets}

  server:
    extends: {file: services.yaml, service: server}
    depends_on:
      secrets:
        condition: service_completed_successfully
    ports: ["${BIND:?set BIND to the address of this machine that faces the link}:50051:50051", "127.0.0.1:8443:8443"]

volumes:
  history:
  server-secrets:
  edge-secrets:
  viewer-secrets:
  control-secrets:
