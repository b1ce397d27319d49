#!/usr/bin/env bash
# Make the shipped model `multitissue`:  models/multitissue.sh DMRI_FOLDER TEACHER FOLDER
#
# DMRI_FOLDER holds the real data that docs/model-card.md names, and TEACHER is the ensemble that it
# describes. Run it in the checkout's root. After a kill, the same command goes on.
set -euo pipefail
data=$1 teacher=$2 folder=$3 here=$(dirname "$0")

neurosphere-fod simulate --subjects 480 --size 11 -o "$folder/simulated"
python -m models.multitissue_data "$data" "$teacher" -o "$folder"
neurosphere-fod train "$folder"/{simulated,anatomy,few,real,hidden,distilled,air,varied,relabelled,healthy,clean,mosaic} \
    --recipe "$here/multitissue.toml" -o "$folder/multitissue" --threads 1
