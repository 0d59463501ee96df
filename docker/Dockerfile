# From the repository's root:
#   docker build -f docker/Dockerfile -t freshrank .
#   docker build -f docker/Dockerfile -t freshrank:cuda --build-arg DEVICE=cuda .
ARG DEVICE=cpu

FROM python:3.11-slim-bookworm AS base
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1 TZ=UTC

FROM base AS cpu
RUN pip install --index-url https://download.pytorch.org/whl/cpu torch

# torch's default build brings CUDA with it. Triton compiles its launcher at run time.
FROM base AS cuda
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
RUN pip install torch

FROM ${DEVICE}
RUN --mount=target=/source,rw pip install "/source[redis,s3]"
RUN useradd --uid 10001 --no-create-home --home-dir /data freshrank && install -d -o freshrank /data
USER 10001
WORKDIR /data
# Compiled kernels are kept beside the state, so that a restart is quick.
ENV NUMBA_CACHE_DIR=/data/.cache/numba
EXPOSE 8080 8081
ENTRYPOINT ["freshrank"]
CMD ["--help"]
