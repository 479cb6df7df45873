# The camera's end of a real link.
name: semlink

services:
  edge:
    extends: {file: services.yaml, service: edge}
    environment:
      SEMLINK_SERVER: ${HOST:?set HOST to the server's name or address}:50051
    volumes:
      - ${EDGE_SECRETS:-./secrets/edge}:/secrets/edge:ro

volumes:
  spool:
