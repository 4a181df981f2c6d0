# One recipe for three images: cpu, cuda or rocm.
ARG DEVICE=cpu

FROM python:3.12-slim-bookworm AS cpu
ENV CUDA_VISIBLE_DEVICES=""

# PyTorch's wheels bring their own CUDA libraries, so the host needs only its driver.
FROM python:3.12-slim-bookworm AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM rocm/pytorch:rocm6.4_ubuntu24.04_py3.12_pytorch_release_2.6.0 AS rocm

# hadolint ignore=DL3006
FROM ${DEVICE}
# g++ is for `compile: true`.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 batchfit \
    && install --directory --owner=batchfit /data
WORKDIR /src
COPY . .
# Set it to PyTorch's index of CPU builds for a much smaller cpu image.
ARG PIP_EXTRA_INDEX_URL
ARG EXTRAS=hub
# pyproject.toml holds the versions.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir ".[${EXTRAS},postgres,ray]"

USER 10001
ENV BATCHFIT_HOME=/data HF_HOME=/data/huggingface
WORKDIR /data
VOLUME /data
EXPOSE 8470
HEALTHCHECK --interval=15s --start-period=30s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8470/healthz', timeout=10)"]
ENTRYPOINT ["batchfit", "serve", "--host", "0.0.0.0", "--log-format", "json"]
