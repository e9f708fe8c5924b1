#!/usr/bin/env bash
# Runs an ssjax command on a Cloud TPU slice that already exists, through gcloud.
#
# Usage: launch_tpu.sh --name=TPU --zone=ZONE [OPTION...] -- COMMAND [FLAG...]
#
#   --name=TPU, --zone=ZONE  the slice
#   --project=PROJECT        its project (default: gcloud's)
#   --install=URL            first install ssjax[tpu] on every host, from a git+ or wheel URL
#   --python=PROGRAM         the hosts' Python for --install (default: uv finds or downloads one)
#   --venv=DIR               the hosts' virtual environment (default: ~/ssjax-venv)
#   --detach                 return at once; each host appends its output to ~/ssjax.log
#   --dry-run                print the commands and run nothing
#
# `train` runs on every host, and they must all reach its folders. Any other command runs on the
# first host alone, so it needs a slice of one host. Example:
#   scripts/launch_tpu.sh --name=my-tpu --zone=us-west4-a -- train --workdir=gs://my-bucket/run
set -euo pipefail
# shellcheck source=scripts/launch_functions.sh
source "$(dirname "${BASH_SOURCE[0]}")/launch_functions.sh"

name='' zone='' project='' url='' python='' venv=ssjax-venv detach=''
while (($#)); do
  case $1 in
    --name=?*) name=${1#*=} ;;
    --zone=?*) zone=$1 ;;
    --project=?*) project=$1 ;;
    --install=?*) url=${1#*=} ;;
    --python=?*) python=${1#*=} ;;
    --venv=?*) venv=${1#*=} ;;
    --detach) detach=1 ;;
    --) shift && break ;;
    *) other_option "$1" ;;
  esac
  shift
done
[[ $name && $zone ]] || refuse "--name and --zone are required: they say which slice to use"
need_command "$@"
need_program gcloud
ssh=(gcloud compute tpus tpu-vm ssh "$name" "$zone" ${project:+"$project"})

if [[ $url ]]; then
  if [[ $python ]]; then
    install="$(quote "$python" -m venv "$venv") && "
  else
    # The images for TPU v4 and older have only Python 3.10.
    install="$(quote python3 -m pip install --upgrade --target .ssjax-uv uv) && "
    install+="$(quote .ssjax-uv/bin/uv venv --seed --allow-existing --python '>=3.11,<3.15' "$venv") && "
  fi
  install+=$(quote "$venv/bin/pip" install --force-reinstall "ssjax[tpu] @ $url")
  run "${ssh[@]}" --worker=all "--command=$install"
fi

worker=0
if [[ $1 == train ]]; then
  worker=all
  set -- "$@" --distributed
fi
remote=$(quote env JAX_PLATFORMS=tpu,cpu "$venv/bin/ssjax" "$@")
if [[ $detach ]]; then
  remote="nohup $remote >>ssjax.log 2>&1 </dev/null &"
fi
become "${ssh[@]}" "--worker=$worker" "--command=$remote"
