services:
  batchfit:
    image: batchfit:cuda
    build: {args: {DEVICE: cuda}}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
