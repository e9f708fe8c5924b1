#!/usr/bin/env bash
# Submits an ssjax command as a Slurm job that saves before its time limit and requeues itself.
#
# Usage: launch_slurm.sh [OPTION...] -- COMMAND [FLAG...]
#
#   --nodes=N        nodes that share one `train` (default: 1)
#   --gpus=N         GPUs on each node; 0 runs on the CPU (default: 1)
#   --cpus=N         CPUs for each process (default: 4 for each of its GPUs, or 4 with none)
#   --shards=N       share one `sweep` between the N jobs of an array
#   --grace=SECONDS  how long before the time limit to save (default: 120)
#   --requeues=N     give up at a time limit after this many restarts (default: 20)
#   --sbatch=OPTION  one more option for sbatch, such as --sbatch=--time=4:00:00; may be repeated
#   --dry-run        print the command and the job's script, and submit nothing
#
# The job inherits this shell's PATH and folder. Examples:
#   scripts/launch_slurm.sh --nodes=2 --gpus=4 -- train --config=scenes --workdir=runs/scenes
#   scripts/launch_slurm.sh --shards=6 -- sweep --config=scenes --workdir=runs/sweep
set -euo pipefail
# shellcheck source=scripts/launch_functions.sh
source "$(dirname "${BASH_SOURCE[0]}")/launch_functions.sh"

nodes=1 gpus=1 cpus='' own_cpus='' shards='' grace=120 requeues=20
sbatch=(sbatch --job-name=ssjax --requeue --open-mode=append)
while (($#)); do
  case $1 in
    --nodes=*) nodes=$(whole_number "$1" 1) ;;
    --gpus=*) gpus=$(whole_number "$1" 0) ;;
    --cpus=*) cpus=$(whole_number "$1" 1) ;;
    --shards=*) shards=$(whole_number "$1" 1) ;;
    --grace=*) grace=$(whole_number "$1" 1) ;;
    --requeues=*) requeues=$(whole_number "$1" 0) ;;
    --sbatch=--cpus-per-* | --sbatch=-c*) sbatch+=("${1#*=}") own_cpus=1 ;;
    --sbatch=-*) sbatch+=("${1#*=}") ;;
    --) shift && break ;;
    *) other_option "$1" ;;
  esac
  shift
done
need_command "$@"
[[ $nodes == 1 || $1 == train ]] || refuse "only train takes --nodes; a sweep takes --shards"
[[ ! $shards || $1 == sweep ]] || refuse "only sweep takes --shards; train takes --nodes"
[[ ! $cpus || ! $own_cpus ]] || refuse "give the CPUs in --cpus or in --sbatch, not in both"
need_program sbatch
need_program ssjax

tasks=1 platforms=cpu
if ((gpus > 0)); then
  sbatch+=("--gpus-per-node=$gpus")
  platforms=cuda,cpu
fi
if ((nodes > 1)); then
  # Under Slurm, jax.distributed gives each process one GPU.
  tasks=$((gpus > 0 ? gpus : 1))
  set -- "$@" --distributed
fi
if [[ ! $own_cpus ]]; then
  # Slurm would give one, for compiling, reading batches and answering the other processes.
  sbatch+=("--cpus-per-task=${cpus:-$((gpus > 0 ? 4 * gpus / tasks : 4))}")
fi
step=$(quote srun --kill-on-bad-exit=1 env "JAX_PLATFORMS=$platforms" ssjax "$@")
job="\$SLURM_JOB_ID"
if [[ $shards ]]; then
  sbatch+=("--array=0-$((shards - 1))")
  step+=" --shard_index=\"\$SLURM_ARRAY_TASK_ID\" --shard_count=$shards"
  # One member's SLURM_JOB_ID names the whole array.
  job="\${SLURM_ARRAY_JOB_ID}_\$SLURM_ARRAY_TASK_ID"
fi
sbatch+=("--nodes=$nodes" "--ntasks-per-node=$tasks" "--signal=B:USR1@$grace")

job_script() {
  cat <<END
#!/bin/bash
job=$job
# Some versions of srun do not inherit this from sbatch.
[[ \$SLURM_CPUS_PER_TASK ]] && export SRUN_CPUS_PER_TASK=\$SLURM_CPUS_PER_TASK
# USR1 means that time is short. scancel signals the tasks; a SIGTERM to srun would kill them.
trap 'woken=1 late=1; scancel --signal=TERM "\$job"' USR1
# TERM means cancelled or preempted. Let the tasks save; Slurm decides whether to requeue.
trap 'woken=1 late=' TERM
woken=1 late=
$step &
while [[ \$woken ]]; do
  woken=
  wait \$!
  status=\$?
done
if [[ \$late ]] && ((status != 0 && \${SLURM_RESTART_COUNT:-0} < $requeues)); then
  scontrol requeue "\$job"
fi
exit "\$status"
END
}

if [[ $dry_run ]]; then
  printf "%s <<'JOB_SCRIPT'\n%s\nJOB_SCRIPT\n" "$(quote "${sbatch[@]}")" "$(job_script)"
else
  "${sbatch[@]}" <<<"$(job_script)"
fi
