#!/usr/bin/env bash
# Checks and measures ssjax on this machine's GPU, and writes gpu.json. Arguments go to check_gpu.py.
# It installs nothing: it uses PYTHON, or else the clone's .venv, or else python3.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=python3
if [[ -x $root/.venv/bin/python ]]; then
  python=$root/.venv/bin/python
fi
exec "${PYTHON:-$python}" "$root/benchmarks/check_gpu.py" "$@"
