#!/usr/bin/env bash
# Make the shipped FOD model from nothing:  models/multitissue.sh DMRI_FOLDER FOLDER
#
# DMRI_FOLDER holds the scans that docs/model-card.md names. Run it in the checkout's root. After a kill, the
# same command goes on. FOLDER/multitissue/model.safetensors is the file that ships.
set -euo pipefail
data=$1 folder=$2 here=$(dirname "$0")
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

pairs() { python -m models.multitissue_data "$data" "$folder" "$@"; }
train() {
    [ -e "$folder/$1/model.safetensors" ] || neurosphere-fod train "${@:2}" -o "$folder/$1" --threads 1 --device cpu
}

neurosphere-fod simulate --subjects 600 --size 11 -o "$folder/simulated" --threads 1
train pretrained "$folder/simulated" --recipe "$here/simulation.toml"

pairs mosaic few real hidden denoised
train teacher "$folder"/{simulated,mosaic,few,real,hidden,denoised} --set "data.fractions=[0.48,0.08,0.03,0.17,0.14,0.1]" \
    --init "$folder/pretrained" --recipe "$here/real.toml" --steps 1800 --seed 1

