# From the root of the clone:  docker build -f cluster/Dockerfile -t IMAGE .
# torch's wheels include CUDA, so the same image works on nodes with and without GPUs.
FROM python:3.14-slim

# torch.compile needs a compiler, and KubeRay's health checks may need wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 jetray

WORKDIR /opt/jetray

# Install the dependencies before copying the source, so that a source change reuses this layer.
COPY pyproject.toml constraints.txt README.md LICENSE ./
RUN mkdir jetray && touch jetray/__init__.py \
    && python -m pip install --no-cache-dir -c constraints.txt -e '.[aws]'
COPY jetray jetray
COPY jobs jobs

ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64

USER 1000
CMD ["jetray", "--help"]
