#!/usr/bin/env bash
# Installs iproute2 and grpcurl: tests call the server from a network namespace and with grpcurl.
set -euo pipefail

if ! command -v ip >/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -qq -y \
    --no-install-recommends iproute2
fi
if ! command -v grpcurl >/dev/null; then
  micromamba create -qy -p /opt/pointmix-grpcurl --override-channels -c conda-forge grpcurl
  ln -sf /opt/pointmix-grpcurl/bin/grpcurl /usr/local/bin/grpcurl
fi
