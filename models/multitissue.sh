#!/usr/bin/env bash
# Make the shipped FOD model from nothing:  models/multitissue.sh DMRI_FOLDER FOLDER
#
# DMRI_FOLDER holds the scans that docs/model-card.md names. Run it in the checkout's root. After a kill, the
# same command goes on. FOLDER/multitissue.safetensors is the file that ships. The last stage needs MRtrix3.
set -euo pipefail
data=$1 folder=$2 here=$(dirname "$0")
export MRTRIX_NTHREADS=1 OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

pairs() { python -m models.multitissue_data "$data" "$folder" "$@"; }
train() {
    [ -e "$folder/$1/model.safetensors" ] || neurosphere-fod train "${@:2}" -o "$folder/$1" --threads 1 --device cpu
}

neurosphere-fod simulate --subjects 440 --size 11 -o "$folder/simulated" --threads 1
pairs real mosaic scattered sorted few denoised air
known=("$folder"/{simulated,real,mosaic,scattered,sorted,few,denoised,air})
train pretrained "${known[@]}" --recipe "$here/multitissue.toml" \
    --set "data.fractions=[0.64,0.1,0.05,0.04,0.04,0.03,0.06,0.04]" --steps 5000

both=("$folder"/{simulated,real} --recipe "$here/teacher.toml" --set "data.fractions=[0.75,0.25]")
train signal-teacher "${both[@]}" --seed 1
train fod-teacher "${both[@]}" --seed 2 --set={network.csd=true,network.signal=false}
train simulated-fod-teacher "$folder/simulated" --recipe "$here/teacher.toml" --seed 3 \
    --set={network.csd=true,network.signal=false}

pairs pieces distilled distilled-air relabelled
train student "${known[@]}" "$folder"/{distilled,distilled-air,relabelled} --recipe "$here/multitissue.toml" \
    --set "data.fractions=[0.13,0.05,0.05,0.07,0.08,0.03,0.05,0.02,0.38,0.05,0.09]" --steps 10000 \
    --init "$folder/pretrained" --seed 4 \
    --set={training.learning_rate=0.0025,loss.missed=0.4,loss.oedema=1.5,loss.distilled_lobes=0.25}

pairs wet edges
train ending "${known[@]}" "$folder"/{distilled,distilled-air,relabelled,wet} --recipe "$here/multitissue.toml" \
    --set "data.fractions=[0.09,0.06,0.05,0.07,0.08,0.03,0.05,0.02,0.33,0.05,0.05,0.12]" --steps 2500 \
    --init "$folder/student" --seed 5 --set={training.learning_rate=0.0012,training.decay=0.9} \
    --set={loss.missed=0.25,loss.exact=1.1,loss.oedema=1.5,loss.distilled_lobes=0.15}

[ -e "$folder/multitissue.safetensors" ] || python -m models.confidence "$folder/ending" \
    "$folder/multitissue.safetensors" "$folder"/{simulated,real,mosaic,few,air,pieces,edges}
