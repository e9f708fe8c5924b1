#!/usr/bin/env bash
# Runs a study, replaces its archive, and rewrites the tables of its page. studies/README.md lists
# the studies and their inputs. Run again, it does what is left. Further arguments go to the sweep.
set -euo pipefail

usage() {
  echo "usage: studies/run.sh exact | retry | post_training | flickr8k FLICKR8K | e2e E2E" >&2
  echo "       studies/run.sh retry_real QM9 FLICKR8K E2E" >&2
  exit 2
}

name=${1:-}
case $name in
  exact | retry | post_training) count=0 ;;
  flickr8k | e2e) count=1 ;;
  retry_real) count=3 ;;
  *) usage ;;
esac
(($# > count)) || usage
inputs=()
for input in "${@:2:count}"; do
  [[ -e $input ]] || { echo "studies/run.sh: there is no $input" >&2; exit 2; }
  [[ $input == /* ]] || input=$PWD/$input
  inputs+=("$input")
done
shift $((count + 1))
cd "$(dirname "$0")/.."
mkdir -p data

prepare() {
  [[ -d data/$1 ]] || ssjax prepare --out="data/$1" "${@:2}"
}

prepare_flickr8k() {
  prepare flickr8k --captions="$1/Flickr8k.token.txt" --images="$1/Flicker8k_Dataset" \
    --backbone=facebook/dinov2-small
}

prepare_e2e() {
  prepare e2e --pairs="$1/trainset.csv" --val_pairs="$1/devset.csv" --test_pairs="$1/testset_w_refs.csv"
}

# Takes the study's folder, its config's name, and flags for the sweep.
sweep() {
  local archive=studies/$1/$2.zip new=runs/$2/archive.zip kept=()
  [[ $1 != retry ]] || kept=(--outputs)
  ssjax sweep --config="studies/$1/$2.py" --workdir="runs/$2" "${@:3}"
  rm -f "$new"
  python scripts/archive_sweep.py "runs/$2" "$new" ${kept[@]+"${kept[@]}"}
  mv "$new" "$archive"
  if [[ $1 == retry ]]; then
    python studies/retry/retry_page.py
  else
    ssjax report --workdir="$archive" --page="studies/$1/README.md" >/dev/null
  fi
}

case $name in
  exact) sweep exact exact_recovery "$@" ;;
  retry) sweep retry retry_exact "$@" ;;
  flickr8k)
    prepare_flickr8k "${inputs[0]}"
    sweep flickr8k flickr8k_recovery --config.data.path=data/flickr8k "$@"
    ;;
  e2e)
    prepare_e2e "${inputs[0]}"
    measures=examples/slots.py:OUTPUTS,examples/slots.py:REFERENCES,examples/typos.py:TYPO_LOSS
    sweep e2e e2e_study --config.data.path=data/e2e --config.eval.measures=$measures "$@"
    ;;
  retry_real)
    prepare qm9 --text="${inputs[0]}" --target_column=smiles --val_share=0.04 --test_share=0.04
    prepare_flickr8k "${inputs[1]}"
    prepare_e2e "${inputs[2]}"
    python examples/star_as_text.py >data/star.jsonl
    prepare star_text --pairs=data/star.jsonl
    sweep retry retry_real "$@"
    ;;
  post_training)
    python examples/arithmetic.py >data/arithmetic.jsonl
    python -m this >data/zen.txt
    sweep post_training arithmetic_study --pairs=data/arithmetic.jsonl \
      --config.eval.base_text=data/zen.txt "$@"
    ;;
esac
