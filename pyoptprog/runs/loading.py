"""From a config to the data of its run."""

from pyoptprog.data.datasets import Dataset, load_dataset
from pyoptprog.data.encoding import TableEncoding
from pyoptprog.runs.config import Config


def load(
    config: Config, *, whole_rows: bool = False, encoding: TableEncoding | None = None
) -> Dataset:
    """The training and test rows of `config`. The other arguments are those of `load_dataset`."""
    return load_dataset(
        config.data,
        config.seed,
        constrained=config.has_constraints,
        whole_rows=whole_rows,
        plain=config.plain,
        splits_copies=config.splits_copies,
        encoding=encoding,
    )
