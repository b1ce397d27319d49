#!/usr/bin/env bash
# A study without submitit, as in a container:  sbatch pipelines/study.sbatch fod BIDS_DIR OUT [OPTION...]
# Every element runs the same command, and takes whichever scans the others have not.
#SBATCH --job-name=neurosphere-study
#SBATCH --array=0-7
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

launcher=()
[ -z "${NEUROSPHERE_IMAGE:-}" ] || launcher=(apptainer exec --nv "$NEUROSPHERE_IMAGE")
"${launcher[@]}" "neurosphere-$1" bids "$2" "$3" participant "${@:4}"
