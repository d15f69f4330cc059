#!/usr/bin/env bash
# Installs kustomize, which renders the Kubernetes manifests for the tests.
set -euo pipefail

if ! command -v kustomize >/dev/null; then
  micromamba create -qy -p /opt/pointmix-kustomize --override-channels -c conda-forge kustomize
  ln -sf /opt/pointmix-kustomize/bin/kustomize /usr/local/bin/kustomize
fi
