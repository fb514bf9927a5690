# shiftune for a cluster's nodes: docker build -t shiftune .
# torch's build needs CUDA 13, and so NVIDIA's driver 580 or later. This image has not been built.
FROM nvidia/cuda:13.0.0-base-ubuntu24.04

# KubeRay's probes call wget, and LightGBM needs libgomp1.
# Triton compiles with gcc and Python's headers, wherever a network of yours uses it.
RUN apt-get update -q && apt-get install -qy --no-install-recommends \
    ca-certificates gcc libc6-dev libgomp1 python3.12-dev python3.12-venv wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /checkout/
COPY models /checkout/models
COPY tuner /checkout/tuner
RUN python3.12 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --constraint /checkout/constraints.txt '/checkout[cluster]'

# A pod sees only the GPUs that it is given.
ENV PATH=/opt/venv/bin:$PATH NVIDIA_VISIBLE_DEVICES=void \
    RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled MLFLOW_DISABLE_TELEMETRY=true
USER ubuntu
WORKDIR /home/ubuntu
