"""Which network a recipe asks for, and where it starts."""

from pathlib import Path

import pytest

from neurosphere.cortex.networks.store import choose_model
from neurosphere.cortex.training.run import settle_recipe


@pytest.mark.parametrize(
    "tables", [{}, {"training": {"steps": 5}}, {"augmentation": {"warp": 1}}, {"unet": {}}]
)
def test_any_recipe_that_names_no_other_network_trains_the_shipped_one(tables):
    recipe = settle_recipe(tables, "mine.toml")
    assert (recipe.network, recipe.training.init) == (choose_model(None, None, "cpu").network.sizes, "aparc")


@pytest.mark.parametrize("network", [{"backbone": "gsno"}, {"registration": "none"}, {"nside": 16}])
def test_a_network_that_cannot_take_the_shipped_weights_starts_from_scratch(network):
    assert settle_recipe({"network": network}, None).training.init == "none"
    with pytest.raises(ValueError, match=f"network.{next(iter(network))} is"):
        settle_recipe({"network": network}, None, "shipped")


def test_sizes_that_are_not_set_are_the_starting_models():
    stored = Path(__file__).parents[2] / "release/stored/version-2/cortex.safetensors"
    network = settle_recipe({"network": {"prior": False}}, None, str(stored)).network
    assert (network.widths, network.prior) == ((4, 4), False)


def test_one_backbone_takes_no_size_of_the_other():
    with pytest.raises(ValueError, match="widths: there is no such setting"):
        settle_recipe({"network": {"backbone": "gsno", "widths": [8]}}, None)
