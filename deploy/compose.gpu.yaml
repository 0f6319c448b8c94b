# Laid over compose.yaml, it adds PyTorch to the image and a worker with a GPU. See docs/deploy.md.
services:
  scheduler:
    build:
      args: {EXTRAS: torch}

  gpu-worker:
    extends: {file: compose.yaml, service: worker}
    command:
      [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --memory-limit, 8GiB, --resources, GPU=1, --no-dashboard]
    deploy:
      replicas: 1
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
