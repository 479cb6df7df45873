# Add after compose.yaml or server-side.yaml to render on an NVIDIA GPU.
services:
  server:
    image: semlink-gpu
    build:
      args:
        EXTRAS: "[gpu]"
    environment:
      SEMLINK_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
