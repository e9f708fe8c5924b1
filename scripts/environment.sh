# shellcheck shell=bash
# Sourced by quickstart.sh and test.sh: makes the clone's .venv, installs into it, and activates it.
# PYTHON names the interpreter to use. The install is repeated only when its inputs change.
# It is pip's, unless the second argument is uv, which is far quicker but ignores pip's settings.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

install_ssjax() {
  local extras=$1 installer=${2:-pip} python=${PYTHON:-} candidate stamp
  if [[ ! -x .venv/bin/python ]]; then
    for candidate in python3 python3.12 python3.11; do
      if [[ -z $python ]] && "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
        python=$candidate
      fi
    done
    if [[ -z $python ]]; then
      echo "ssjax needs Python 3.11 or newer; install it, or name it in PYTHON" >&2
      exit 2
    fi
    "$python" -m venv .venv
  fi
  # shellcheck disable=SC1091
  source .venv/bin/activate
  stamp=".venv/installed-$(cat setup.cfg constraints.txt - <<<"$extras" | cksum | cut -d' ' -f1)"
  if [[ ! -e $stamp ]]; then
    echo "Installing ssjax into $PWD/.venv" >&2
    local wanted=(install --quiet --constraint constraints.txt --editable ".$extras")
    if [[ $installer == uv ]]; then
      python -m pip install --quiet uv >&2
      python -m uv pip "${wanted[@]}" >&2
    else
      python -m pip "${wanted[@]}" >&2
    fi
    touch "$stamp"
  fi
}
