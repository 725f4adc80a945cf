"""What `pyoptprog setup` does."""

import os

from pyoptprog.runtime.bridge import features
from pyoptprog.runtime.setup import cache, ways


def set_up(*, flux: bool = False) -> str:
    """Set Julia up and check that it starts. Return one line on what is now in use."""
    if flux:
        if ways.prepare_with_flux().way == "registry" and ways.choice() == "mirror":
            cache.notify("unset PYOPTPROG_SETUP=mirror, or later runs will not use Flux")
            os.environ["PYOPTPROG_SETUP"] = "registry"
        features.require_flux()
    found = features.info()
    extent = "with Flux" if found["flux"] else "without Flux"
    return f"Julia {found['julia']} is ready (set-up: {found['way']}, {extent})."
