#!/usr/bin/env bash
# Make the shipped FOD model from nothing:  models/multitissue.sh DMRI_FOLDER FOLDER
#
# DMRI_FOLDER holds the scans that docs/model-card.md names. Run it in the checkout's root. After a kill, the
# same command goes on. FOLDER/multitissue.safetensors is the file that ships.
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

other=("$folder"/{simulated,real,hidden} --set "data.fractions=[0.7,0.22,0.08]" --recipe "$here/real.toml" --steps 1500
    --set={network.csd=true,network.blocks=3,loss.exact=0,training.learning_rate=0.004})
train csd-teacher "${other[@]}" --seed 2
train fod-teacher "${other[@]}" --seed 3 --set network.signal=false

pairs pieces distilled relabelled scattered air
every=("$folder"/{simulated,mosaic,scattered,few,real,hidden,denoised,air,distilled,relabelled}
    --recipe "$here/real.toml" --set={loss.distilled=6,loss.density=3,loss.lesion=10})
train student "${every[@]}" --set "data.fractions=[0.15,0.06,0.1,0.03,0.08,0.02,0.04,0.04,0.37,0.11]" \
    --init "$folder/teacher" --steps 11000 --seed 4 --set training.learning_rate=0.002

pairs sorted
last=("$folder/sorted" "${every[@]}" --init "$folder/student" --seed 5 --set={training.learning_rate=0.001,loss.trackable=4}
    --set "data.fractions=[0.2,0.1,0.04,0.05,0.03,0.06,0.01,0.03,0.04,0.37,0.07]")
train smooth "${last[@]}" --steps 1800 --set={data.from_fod=0.15,loss.angle=0.3,loss.missed=0.15,loss.exact=1.5}
train sharp "${last[@]}" --steps 1500 --set={loss.missed=0.45,loss.exact=1.2,loss.distilled_lobes=1.3}
python -m models.average "$folder"/{smooth,sharp} -o "$folder/multitissue.safetensors"
