#!/usr/bin/env bash
# Scores a live run's checkpoints as it writes them, and ends when the run does.
#
# Usage: launch_evaluate.sh --workdir=DIR [OPTION...] [-- FLAG...]
#
#   --workdir=DIR       the run's folder
#   --patience=SECONDS  give up after this long with no sign of training
#   --gpus=LIST         use these GPUs, which may be the trainer's (default: the CPU)
#   --dry-run           print the command and run nothing
#
# Flags after -- go to `ssjax evaluate`. Example:
#   scripts/launch_evaluate.sh --workdir=runs/scenes --patience=3600 -- --beams=3
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")
# shellcheck source=scripts/launch_functions.sh
source "$here/launch_functions.sh"

workdir='' patience='' gpus=''
while (($#)); do
  case $1 in
    --workdir=?*) workdir=$1 ;;
    --patience=*) patience=$(whole_number "$1" 1) ;;
    --gpus=?*) gpus=$1 ;;
    --) shift && break ;;
    *) other_option "$1" ;;
  esac
  shift
done
[[ $workdir ]] || refuse "--workdir is required: the folder of a run"
set -- evaluate "$workdir" --follow ${patience:+"--patience=$patience"} "$@"

if [[ $gpus ]]; then
  exec "$here/launch_gpu.sh" "$gpus" --share ${dry_run:+--dry-run} -- "$@"
fi
need_program ssjax
become env JAX_PLATFORMS=cpu ssjax "$@"
