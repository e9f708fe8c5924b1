#!/usr/bin/env bash
# Runs the tests on the newest libraries that setup.cfg allows, in .venv-newest. The newest JAX needs
# Python 3.12 or later, which PYTHON can name. Further arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
"${PYTHON:-python3}" -m venv .venv-newest
python=.venv-newest/bin/python
"$python" -m pip install --quiet uv
"$python" -m uv pip install --quiet --python "$python" --upgrade --editable ".[dev]"
"$python" -c 'import jax; print("JAX", jax.__version__)'
unset PYTHONDONTWRITEBYTECODE
PATH=$PWD/.venv-newest/bin:$PATH "$python" -m pytest --quiet --numprocesses=auto --maxprocesses=8 \
  --dist=loadfile --no-loadscope-reorder "$@"
