#!/usr/bin/env bash
# Runs an ssjax command on this host's NVIDIA GPUs, and fails rather than fall back to the CPU.
#
# Usage: launch_gpu.sh [OPTION...] -- COMMAND [FLAG...]
#
#   --gpus=LIST  the GPUs to use, such as 0,1 (default: all that are visible)
#   --share      take GPU memory as it is needed, not 75% of it at the start
#   --dry-run    print the command and run nothing
#
# Example:
#   scripts/launch_gpu.sh --gpus=0,1 -- train --config=scenes --workdir=runs/scenes
set -euo pipefail
# shellcheck source=scripts/launch_functions.sh
source "$(dirname "${BASH_SOURCE[0]}")/launch_functions.sh"

environment=("JAX_PLATFORMS=cuda,cpu")
while (($#)); do
  case $1 in
    --gpus=?*) environment+=("CUDA_VISIBLE_DEVICES=${1#*=}") ;;
    --share) environment+=(XLA_PYTHON_CLIENT_PREALLOCATE=false) ;;
    --) shift && break ;;
    *) other_option "$1" ;;
  esac
  shift
done
need_command "$@"
need_program ssjax
need_program nvidia-smi

# JAX passes over CUDA in silence on a host that has no GPU.
[[ $dry_run ]] || nvidia-smi --list-gpus >&2 || refuse "nvidia-smi finds no GPU; check the driver"
become env "${environment[@]}" ssjax "$@"
