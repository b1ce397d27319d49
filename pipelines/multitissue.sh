#!/usr/bin/env bash
# Make the shipped model `multitissue`:  pipelines/multitissue.sh DMRI_FOLDER FOLDER
#
# DMRI_FOLDER holds the real data that docs/model-card.md names. After a kill, the same command goes on.
set -euo pipefail
data=$1 folder=$2 here=$(dirname "$0")

neurosphere-fod simulate --subjects 480 --size 11 -o "$folder/simulated"
python "$here/multitissue_data.py" "$data" -o "$folder"
neurosphere-fod train "$folder"/{simulated,anatomy,few,real,hidden,distilled,air,varied,relabelled,healthy,clean,mosaic} \
    --recipe "$here/multitissue.toml" -o "$folder/multitissue" --threads 1
