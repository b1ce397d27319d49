#!/usr/bin/env bash
# Make the two shipped parcellation models:  pipelines/cortex.sh HCP39 FOLDER
#
# HCP39 holds manifest.tsv, which names the aparc labels (docs/cortex-model-card.md).
set -euo pipefail
data=$(realpath "$1") folder=$2 recipe=$(dirname "$0")/cortex.toml
mkdir -p "$folder"

for atlas in ${3:-aparc aparc.a2009s}; do
    awk -F '\t' -v OFS='\t' -v data="$data/" -v atlas="$atlas" \
        'NR > 1 { $4 = $2 "." atlas ".annot"; for (i = 3; i <= 6; i++) $i = data $i } 1' \
        "$data/manifest.tsv" >"$folder/$atlas.tsv"
    [ -e "$folder/$atlas/model.safetensors" ] ||
        neurosphere-cortex train "$folder/$atlas.tsv" --atlas "$atlas" --recipe "$recipe" -o "$folder/$atlas" --threads 1
done
echo "Each model.safetensors in $folder belongs in neurosphere/cortex/networks/weights, under its folder's name."
