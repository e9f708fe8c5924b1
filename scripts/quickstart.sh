#!/usr/bin/env bash
# Installs ssjax into .venv, and runs two sweeps of three seeds. In the first, a model learns to take
# back its own mistakes. The second compares five methods on captions of generated pictures.
# Further arguments go to both.
set -euo pipefail
# shellcheck disable=SC1091
source "$(dirname "$0")/environment.sh"
install_ssjax ""
ssjax sweep --config=quickstart_retry --workdir=runs/quickstart_retry "$@"
echo
ssjax sweep --config=quickstart --workdir=runs/quickstart "$@"
echo
echo "Open runs/quickstart_retry/report.html and runs/quickstart/report.html, and see their samples."
