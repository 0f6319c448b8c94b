# One image for the scheduler, the workers and the command. From the root of a checkout:
#   docker build -f deploy/Dockerfile -t distcat .
FROM python:3.12-slim

# Other storage drivers, such as "gcsfs" or "adlfs".
ARG DRIVERS=""

COPY pyproject.toml README.md /opt/distcat/
COPY distcat /opt/distcat/distcat
RUN pip install --no-cache-dir "/opt/distcat[s3,tls]" $DRIVERS \
    && useradd --create-home --uid 1000 distcat

USER 1000
WORKDIR /home/distcat
CMD ["distcat", "--help"]
