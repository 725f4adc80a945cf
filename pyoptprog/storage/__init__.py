"""Everything that is stored: model files, checkpoints, pickles, configs and experiments' results.

Whatever an earlier release stored is migrated here, as it is read. No other package knows of any
version but the present one.
"""

from pyoptprog.files import StrPath
from pyoptprog.storage.archive import FORMAT_VERSION, Arrays, write
from pyoptprog.storage.loading import UnsupportedError, UntrustedCodeError, load
from pyoptprog.storage.models import read, read_checkpoint
from pyoptprog.storage.pickles import (
    migrate_estimator,
    migrate_reduced_problem,
    migrate_solution,
    migrate_theory,
)

__all__ = [
    "FORMAT_VERSION",
    "Arrays",
    "StrPath",
    "UnsupportedError",
    "UntrustedCodeError",
    "load",
    "migrate_estimator",
    "migrate_reduced_problem",
    "migrate_solution",
    "migrate_theory",
    "read",
    "read_checkpoint",
    "write",
]
