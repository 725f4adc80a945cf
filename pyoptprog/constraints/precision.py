# TEMPORARY: until tests/test_qp_precision.py imports `rounding_errors`.
from pyoptprog.constraints.rounding_errors import HALF, SINGLE, rounded  # noqa: F401
from pyoptprog.constraints.rounding_errors import BoundErrors as LimitErrors  # noqa: F401
