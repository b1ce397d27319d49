#!/usr/bin/env bash
# Make the two shipped models from nothing:  pipelines/shipped.sh MULTI_SHELL_SCAN FOLDER
#
# The scan is MDT's example b1k_b2k (docs/model-card.md). After a kill, the same command goes on.
set -euo pipefail
scan=$1 folder=$2 recipe=$(dirname "$0")/shipped.toml

neurosphere-fod simulate --subjects 1200 -o "$folder/simulated"
neurosphere-fod prepare "$scan" --shell 1000 --directions={30,24,20,16,12} -o "$folder/real"
neurosphere-fod prepare "$scan" --shell 2000 --directions={45,24} -o "$folder/real"

train() {
    [ -e "$folder/$1/model.safetensors" ] ||
        neurosphere-fod train "$folder"/{simulated,real} --recipe "$recipe" -o "$folder/$1" --threads 1 "${@:2}"
}
train small-1 --seed 1
train small-3 --seed 3
train large --steps 20000 --set={network.channels=32,network.hidden=32,network.blocks=4} \
    --set={training.learning_rate=0.003,loss.missed=0.5,'data.shares=[0.9,0.1]'}
train fod-only --seed 2 --set network.signal=false

join() { python "$(dirname "$0")/committee.py" "${@:2}" -o "$folder/$1.safetensors"; }
join scan "$folder"/{small-1,small-3,large}
join from_fod "$folder/fod-only"
echo "scan.safetensors and from_fod.safetensors in $folder belong in neurosphere/fod/networks/weights."
