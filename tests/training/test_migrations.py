"""Recipes as the releases' manuals spelt them. tests/release has their stored files."""

import pytest

from neurosphere.cortex.training import run as cortex
from neurosphere.errors import Notice
from neurosphere.fod.networks.config import GsnoSizes
from neurosphere.fod.training import run as fod
from neurosphere.training.settings import read_tables


def test_an_old_fod_recipe_keeps_its_sizes_unless_it_starts_from_a_model():
    tables = {
        "network": {"kind": "multitissue", "blocks": GsnoSizes().blocks},
        "data": {"shares": [0.7, 0.3]},
    }
    recipe, _ = fod.settle_recipe(tables, None, "recipe")
    assert (recipe.network, recipe.data.fractions) == (GsnoSizes(channels=24, hidden=24), (0.7, 0.3))
    assert fod.settle_recipe(tables, "shipped", "recipe")[0].network == GsnoSizes()


@pytest.mark.parametrize("signal", [True, False])
def test_an_ensembles_recipe_tunes_the_shipped_network_on_the_same_input(signal):
    network = {"kind": "committee", "members": [{"signal": signal}], "softening": 0.005}
    with pytest.warns(Notice, match="network.members, network.softening"):
        recipe, _ = fod.settle_recipe({"network": network}, "shipped", "recipe")
    assert recipe.network == GsnoSizes(signal=signal)


@pytest.mark.parametrize(("written", "changed"), [("kind", "backbone"), ("backbone", "kind")])
def test_a_change_overrides_the_recipe_in_either_spelling(tmp_path, written, changed):
    (tmp_path / "r.toml").write_text(f'[network]\n{written} = "stacked"')
    tables = read_tables(tmp_path / "r.toml", [f"network.{changed}=fodnet"])
    assert fod.settle_recipe(tables, None, "recipe")[0].network.backbone == "fodnet"


def test_the_papers_cortex_recipe_means_what_it_meant(request):
    network = {
        "nside": 64,
        "channels": 64,
        "degrees": [72, 48, 40],
        "atoms": 0,
        "prior": False,
        "smoothing": 0,
    }
    old = {"alignment": {"method": "none"}, "augmentation": {"copies": 0}, "network": network}
    old |= {"split": {"validation": 0.125}, "training": {"steps": 8000}}
    today = read_tables(request.config.rootpath / "pipelines/mindboggle-gsno-64.toml")
    assert cortex.settle_recipe(old, None) == cortex.settle_recipe(today, None)


def test_the_unet_table_is_the_networks():
    recipe = cortex.settle_recipe({"unet": {"start": "none", "widths": [8], "white": False}}, None)
    assert (recipe.training.init, recipe.network.widths, recipe.network.white) == ("none", (8,), False)


@pytest.mark.parametrize("network", [5, {"kind": ["gsno"]}])
def test_a_malformed_old_recipe_is_refused(network):
    with pytest.raises(ValueError, match="recipe: network"):
        fod.settle_recipe({"network": network, "training": {}}, None, "recipe")
