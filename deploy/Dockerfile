# From the repository's root:
#   docker build -f deploy/Dockerfile --target cpu -t pointmix:cpu .
#   docker build -f deploy/Dockerfile --target gpu -t pointmix:gpu .

ARG PYTHON=3.14
ARG CUDA=13.3.0
# This Ubuntu release must have packages for the PYTHON version.
ARG UBUNTU=26.04

FROM python:${PYTHON}-trixie AS build-cpu
COPY . /source
RUN python3 -m venv /opt/pointmix \
 && /opt/pointmix/bin/pip install --no-cache-dir -c /source/constraints.txt "/source[cpu,server]"

# PyCUDA is compiled against the CUDA toolkit, and linked against the toolkit's driver stub library.
FROM nvidia/cuda:${CUDA}-devel-ubuntu${UBUNTU} AS build-gpu
ARG PYTHON
RUN apt-get update \
 && apt-get install -y --no-install-recommends g++ python${PYTHON}-dev python${PYTHON}-venv
COPY . /source
RUN python${PYTHON} -m venv /opt/pointmix \
 && LIBRARY_PATH=/usr/local/cuda/lib64/stubs /opt/pointmix/bin/pip install --no-cache-dir \
      -c /source/constraints.txt "/source[cuda,tensorrt,server]"

# PyCUDA loads this image's cuRAND.
# ONNX Runtime loads CUDA and cuDNN from the `cuda` extra's wheels.
FROM nvidia/cuda:${CUDA}-runtime-ubuntu${UBUNTU} AS gpu
ARG PYTHON
RUN apt-get update \
 && apt-get install -y --no-install-recommends python${PYTHON} \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build-gpu /opt/pointmix /opt/pointmix
# Compiled kernels and TensorRT plans go under /tmp, the only directory that must be writable.
ENV PATH=/opt/pointmix/bin:$PATH HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
USER 10001:10001
EXPOSE 50051
ENTRYPOINT ["pointmix"]
CMD ["serve", "--listen", "0.0.0.0:50051", "--device", "cuda"]

FROM python:${PYTHON}-slim-trixie AS cpu
COPY --from=build-cpu /opt/pointmix /opt/pointmix
ENV PATH=/opt/pointmix/bin:$PATH HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
USER 10001:10001
EXPOSE 50051
ENTRYPOINT ["pointmix"]
CMD ["serve", "--listen", "0.0.0.0:50051"]
