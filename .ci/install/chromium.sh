#!/usr/bin/env bash
# Installs Chromium, in which the tests open the preview page.
set -euo pipefail

if ! command -v chromium >/dev/null; then
  apt-get update -qq
  apt-get install -y -qq --no-install-recommends chromium
fi
