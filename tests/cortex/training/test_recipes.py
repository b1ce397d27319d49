"""Which network a recipe asks for. Those of the first release must keep theirs."""

import shutil
from pathlib import Path

import pytest

from neurosphere.cortex.networks.config import Recipe, UNetRecipe
from neurosphere.cortex.training.run import settle_recipe


@pytest.mark.parametrize(
    ("tables", "source", "kind"),
    [
        ({}, None, UNetRecipe),
        ({"training": {"steps": 5}, "augmentation": {"warp": 1}}, None, UNetRecipe),
        ({"unet": {}}, "mine.toml", UNetRecipe),
        ({"training": {"steps": 5}}, "mine.toml", Recipe),
        ({"network": {"channels": 8}}, None, Recipe),
        ({"alignment": {"method": "rigid"}}, None, Recipe),
        ({"augmentation": {"copies": 0}}, None, Recipe),
    ],
)
def test_the_tables_decide(tables, source, kind):
    assert type(settle_recipe(tables, source)) is kind


def test_a_run_that_the_first_release_began_without_a_recipe_stays_a_gsno(tmp_path):
    assert type(settle_recipe({}, None, tmp_path)) is UNetRecipe
    stored = Path(__file__).parents[2] / "release/stored/version-1/cortex-checkpoint.safetensors"
    shutil.copy(stored, tmp_path / "checkpoint.safetensors")
    assert type(settle_recipe({}, None, tmp_path)) is Recipe


def test_sizes_that_are_not_set_are_the_starting_models():
    stored = Path(__file__).parents[2] / "release/stored/version-2/cortex.safetensors"
    unet = settle_recipe({"unet": {"start": str(stored), "blocks": 2}}, None).unet
    assert (unet.widths, unet.blocks) == ((4, 4), 2)


def test_the_two_kinds_do_not_mix():
    with pytest.raises(ValueError, match="network: there is no such setting"):
        settle_recipe({"unet": {}, "network": {}}, None)
