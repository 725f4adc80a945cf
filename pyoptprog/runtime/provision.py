"""What `pyoptprog setup` does."""

import os

from pyoptprog.runtime.bridge import calls, features
from pyoptprog.runtime.setup import cache, ways


def set_up(*, flux: bool = False) -> str:
    """Set Julia up, compile everything and check that it loads. Say what is now in use."""
    if flux and ways.prepare_with_flux().way == "registry" and ways.choice() == "mirror":
        cache.notify("unset PYOPTPROG_SETUP=mirror, or later runs will not use Flux")
        os.environ["PYOPTPROG_SETUP"] = "registry"
    calls.require_all()
    found = features.info()
    if flux or found["flux"]:
        features.require_flux()
    extent = "with Flux" if found["flux"] else "without Flux"
    return f"Julia {found['julia']} is ready (set-up: {found['way']}, {extent})."
