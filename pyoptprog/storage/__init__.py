"""Everything that is stored: model files, checkpoints, pickles, configs and experiments' results.

Whatever an earlier release stored is migrated here, as it is read. No other package knows of any
version but the present one.
"""

from pyoptprog.files import StrPath as StrPath
from pyoptprog.storage.archive import FORMAT_VERSION as FORMAT_VERSION
from pyoptprog.storage.archive import Arrays as Arrays
from pyoptprog.storage.archive import write as write
from pyoptprog.storage.models import UnsupportedError as UnsupportedError
from pyoptprog.storage.models import UntrustedCodeError as UntrustedCodeError
from pyoptprog.storage.models import check_engine as check_engine
from pyoptprog.storage.models import load as load
from pyoptprog.storage.models import read as read
from pyoptprog.storage.models import read_checkpoint as read_checkpoint
from pyoptprog.storage.pickles import check_pickle_version as check_pickle_version
from pyoptprog.storage.pickles import migrate_constrained_regressor as migrate_constrained_regressor
from pyoptprog.storage.pickles import migrate_estimator as migrate_estimator
from pyoptprog.storage.pickles import migrate_reduced_problem as migrate_reduced_problem
from pyoptprog.storage.pickles import migrate_solution as migrate_solution
from pyoptprog.storage.pickles import migrate_theory as migrate_theory
