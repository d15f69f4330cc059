#!/usr/bin/env bash
# Installs cc and nm, which build the stub libraries that TensorRT's bindings need to be imported.
set -euo pipefail

if ! command -v cc >/dev/null || ! command -v nm >/dev/null; then
  apt-get update -qq
  apt-get install -qq -y --no-install-recommends gcc libc6-dev binutils
fi
