#!/usr/bin/env bash
# Runs a silo-prep command as a job array, with one slice for each task:
#
#   sbatch --array=0-63 deploy/slurm-array.sh text '/data/crawl/*.jsonl.gz' -o /data/prepared -t openai-community/gpt2
#
# If some tasks fail, submit those again with the whole count, as in SLICES=64 sbatch --array=7,31 …
#
#SBATCH --job-name=silo
#SBATCH --cpus-per-task=2
#SBATCH --mem=1G
#SBATCH --requeue
set -euo pipefail

task=${SLURM_ARRAY_TASK_ID:?submit this script with sbatch --array=0-N}
if [[ -z ${SLICES:-} ]] && ((SLURM_ARRAY_TASK_MIN != 0 || SLURM_ARRAY_TASK_MAX + 1 != SLURM_ARRAY_TASK_COUNT)); then
  echo "expected an array from 0 without gaps. To repeat some of its tasks, set SLICES to the count of all." >&2
  exit 2
fi
exec silo-prep "$1" --slice "$task/${SLICES:-$SLURM_ARRAY_TASK_COUNT}" "${@:2}"
