"""How many threads Julia gets."""

import os

from pyoptprog.runtime.errors import SetupError


def count() -> int:
    """PYOPTPROG_THREADS, or else the cores that this process may use."""
    if chosen := os.environ.get("PYOPTPROG_THREADS"):
        if not chosen.isdecimal() or not 1 <= int(chosen) <= 1024:
            raise SetupError(f"PYOPTPROG_THREADS must be a number from 1 to 1024, not {chosen!r}.")
        return int(chosen)
    # joblib counts affinity and a container's quota as well as the hardware.
    from joblib import cpu_count

    # joblib and Dask tell each worker its share of the machine in this variable.
    share = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return min(cpu_count(), int(share)) if share.isdecimal() and int(share) else cpu_count()
