#!/usr/bin/env bash
# A study without submitit, as in a container:  sbatch pipelines/study.sbatch fod BIDS_DIR OUT [OPTION...]
# Every element runs the same command, and takes whichever scans the others have not.
# NEUROSPHERE_IMAGE names an Apptainer image. If the study's files are links to elsewhere, add that to APPTAINER_BIND.
#SBATCH --job-name=neurosphere-study
#SBATCH --array=0-7
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

launcher=()
if [ -n "${NEUROSPHERE_IMAGE:-}" ]; then
    mkdir -p "$3"
    launcher=(apptainer exec --nv --pwd "$PWD")
    # A container sees little but the home folder, so bind each path that is named: as typed, and where it leads.
    for word in . "${@:2}"; do
        path=${word#--*=}
        [ -e "$path" ] || continue
        for place in "$(realpath -s -- "$path")" "$(realpath -- "$path")"; do
            [[ $place != *[,:]* ]] || { echo "Apptainer cannot bind $place, for its comma or colon." >&2; exit 1; }
            [[ " ${launcher[*]} " == *" --bind $place "* ]] || launcher+=(--bind "$place")
        done
    done
    launcher+=("$NEUROSPHERE_IMAGE")
fi
"${launcher[@]}" "neurosphere-$1" bids "$2" "$3" participant "${@:4}"
