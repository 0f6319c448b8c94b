# One image for the scheduler, the workers and the command. From the root of a checkout:
#   docker build -f deploy/Dockerfile -t distcat .
# For GPUs, add --build-arg EXTRAS=torch. PyTorch's wheels bring CUDA, so the base image stays the same.
FROM python:3.12-slim

# Other storage drivers, such as "gcsfs" or "adlfs".
ARG DRIVERS=""
ARG EXTRAS=""

COPY pyproject.toml README.md /opt/distcat/
COPY distcat /opt/distcat/distcat
RUN pip install --no-cache-dir "/opt/distcat[s3,tls${EXTRAS:+,$EXTRAS}]" $DRIVERS \
    && useradd --create-home --uid 1000 distcat

USER 1000
WORKDIR /home/distcat
CMD ["distcat", "--help"]
