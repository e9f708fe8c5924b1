#!/usr/bin/env bash
# Installs ssjax and its tools into .venv, and runs the tests. Further arguments go to pytest.
set -euo pipefail
# shellcheck disable=SC1091
source "$(dirname "$0")/environment.sh"
install_ssjax "[dev]"
# Many tests start Python again, which would otherwise compile every module each time.
unset PYTHONDONTWRITEBYTECODE
python -m pytest --quiet --numprocesses=auto --maxprocesses=8 --dist=loadfile \
  --no-loadscope-reorder "$@"
