"""Average the weights of FOD models that were tuned from one model.

python -m models.average MODEL ... -o FILE
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch

from neurosphere.fod.networks.store import load_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()
    first, *others = models = [load_model(path) for path in options.models]
    states = [model.network.state_dict() for model in models]
    first.network.load_state_dict(
        {name: torch.stack([each[name] for each in states]).mean(0) for name in states[0]}
    )
    replace(first, training=(*first.training, *(each.training[-1] for each in others))).save(options.output)


if __name__ == "__main__":
    main()
