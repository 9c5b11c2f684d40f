# One image for Ray's nodes, the flows, MLflow and Prefect. Build from the repository's root:
#   docker build --file infra/Dockerfile --tag poet .
FROM python:3.11-slim-bookworm

# git is for DVC, Java for METEOR, gcc for Triton on GPUs, and wget for KubeRay's probes.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends default-jre-headless gcc git libc6-dev wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/poet
COPY pyproject.toml requirements.lock README.md ./
COPY poet poet
COPY flows flows
RUN pip install --no-cache-dir --constraint requirements.lock '.[serve,writer,openai,postgres]'

# Ray probes three clouds' metadata addresses unless its home holds this file. Compose may pick another user id.
RUN useradd --create-home --uid 1000 poet \
    && echo '{}' > /home/poet/ray_bootstrap_config.yaml \
    && chmod 777 /home/poet \
    && git config --system safe.directory '/workspace/*' \
    && git config --system --add safe.directory /workspace
ENV HOME=/home/poet \
    USER=poet \
    NUMBA_CACHE_DIR=/home/poet/.cache/numba \
    RAY_AUTH_MODE=token \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    DVC_NO_ANALYTICS=1 \
    DVC_STUDIO_OFFLINE=true \
    ITERATIVE_DO_NOT_TRACK=1 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL="" \
    HF_HUB_DISABLE_TELEMETRY=1 \
    AWS_EC2_METADATA_DISABLED=true
USER 1000
WORKDIR /workspace
CMD ["poet", "--help"]
