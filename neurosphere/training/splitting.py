"""Which subjects train, validate and test."""

from collections.abc import Iterable

import numpy as np

from neurosphere.io.files import listing
from neurosphere.training.settings import Split


def split_subjects(subjects: Iterable[str], split: Split) -> dict[str, list[str]]:
    """Give the sorted names under ``train``, ``validation`` and ``test``; no subject is under two."""
    everyone = sorted(set(subjects))
    wanted = {"test": split.test, "validation": split.validation}
    groups = {part: sorted(set(names)) for part, names in wanted.items() if isinstance(names, tuple)}
    named = [name for names in groups.values() for name in names]
    if unknown := sorted(set(named) - set(everyone)):
        raise ValueError(f"the split names {listing(unknown)}, but the data has only {listing(everyone)}.")
    if twice := sorted({name for name in named if named.count(name) > 1}):
        raise ValueError(f"the split names {listing(twice)} for both validation and test.")
    free = [
        str(name) for name in np.random.default_rng(split.seed).permutation(everyone) if name not in named
    ]
    for part, amount in wanted.items():
        if not isinstance(amount, tuple):
            count = int(amount if amount >= 1 else amount * len(everyone) + 1e-9)
            groups[part], free = sorted(free[:count]), free[count:]
    if not free:
        raise ValueError(
            f"the split holds out all {len(everyone)} subject(s); lower split.validation or split.test."
        )
    return {"train": sorted(free), "validation": groups["validation"], "test": groups["test"]}
