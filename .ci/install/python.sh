#!/usr/bin/env bash
# Installs Python: 3.14 for the project, 3.15 for the remote client, and 3.12 for the GPU kit,
# because older GPU hosts have that version.
set -euo pipefail

for version in 3.12 3.14 3.15; do
  if ! "python$version" -c '' 2>/dev/null; then
    prefix=/opt/pointmix-python$version
    micromamba create -qy -p "$prefix" --override-channels -c conda-forge "python=$version"
    ln -sf "$prefix/bin/python$version" /usr/local/bin/
  fi
done
