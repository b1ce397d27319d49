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
train scan
train from_fod --set network.signal=false --steps 8000
echo "Each model.safetensors in $folder belongs in neurosphere/fod/weights, under its folder's name."
