"""Join FOD models that were trained on the same pairs into one, which gives their mean.

python pipelines/committee.py MODEL... -o FILE [--softening 0.005]
"""

import argparse
from pathlib import Path

from neurosphere.fod.networks.config import Ensemble
from neurosphere.fod.networks.gsno import EnsembleNetwork
from neurosphere.fod.networks.store import TrainedModel, load_model, save_model

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("models", type=Path, nargs="+")
parser.add_argument("-o", "--output", type=Path, required=True)
parser.add_argument("--softening", type=float, default=0.005)
options = parser.parse_args()

models = [load_model(path) for path in options.models]
sizes = Ensemble(
    kind="committee", members=[each.architecture for each in models], softening=options.softening
)
network = EnsembleNetwork([each.network for each in models], options.softening)
coverage = models[0].coverage
runs = [run for each in models for run in each.training]
save_model(options.output, TrainedModel(network, sizes, coverage, runs))
