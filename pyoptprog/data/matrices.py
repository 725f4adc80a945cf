# TEMPORARY: until the estimators use `Samples`.
from pyoptprog.data.samples import Samples as Encoded  # noqa: F401
