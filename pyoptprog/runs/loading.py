"""From a config to the data of its run."""

from pyoptprog.data.datasets import Dataset, load_dataset
from pyoptprog.runs.config import Config


def load(config: Config) -> Dataset:
    """The training and test samples of `config`."""
    return load_dataset(
        config.data,
        config.seed,
        constrained=config.has_constraints,
        ramps=not config.plain,
        group_copies=not config.splits_copies,
    )
