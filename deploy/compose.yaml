# A scheduler, workers and an S3 server on one machine. See docs/deploy.md.
# Only the dashboard and the S3 port are published, and only on this machine's loopback.
name: distcat

x-keys: &keys
  AWS_ACCESS_KEY_ID: distcat
  AWS_SECRET_ACCESS_KEY: ${DISTCAT_S3_SECRET:?choose a secret key for the S3 server, as docs/deploy.md shows}

x-distcat: &distcat
  image: distcat
  pull_policy: never
  init: true
  environment:
    <<: *keys
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_DEFAULT_REGION: us-east-1
    AWS_EC2_METADATA_DISABLED: "true"

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    # SeaweedFS's inner services check no keys, so they stay on the container's loopback.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
    environment: *keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]
    restart: unless-stopped

  scheduler:
    <<: *distcat
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [dask, scheduler, --port, "8786", --dashboard-address, ":8787"]
    ports: ["127.0.0.1:8787:8787"]
    restart: unless-stopped

  worker:
    <<: *distcat
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --memory-limit, 4GiB, --no-dashboard]
    deploy: {replicas: 2}
    depends_on: [scheduler, s3]
    restart: unless-stopped

  # The command itself: docker compose run --rm distcat status s3://archive/run
  distcat:
    <<: *distcat
    entrypoint: [distcat]
    profiles: [command]
    volumes: ["home:/home/distcat"]  # keeps the downloaded model

volumes:
  s3:
  home:
