#!/usr/bin/env bash
# Train on every GPU of the allocation:  sbatch pipelines/train.sbatch fod pairs --recipe hcp.toml -o run
# The first argument is fod or cortex, and the others are those of its `train`. A requeued job resumes.
#SBATCH --job-name=neurosphere-train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=4
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit "neurosphere-$1" train "${@:2}"
