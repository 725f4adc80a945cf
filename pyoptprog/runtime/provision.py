"""What `pyoptprog setup` does."""

from pyoptprog.runtime.bridge import calls, features
from pyoptprog.runtime.setup import cache, ways


def set_up(*, flux: bool = False) -> str:
    """Set Julia up, compile everything and check that it loads. Say what is now in use."""
    if not flux:
        return _compile_everything()
    with ways.trying_with_flux() as installation:
        calls.start_from(installation)
        summary = _compile_everything()
        features.require_flux()
    if installation.way == "registry" and ways.choice() == "mirror":
        cache.notify("unset PYOPTPROG_SETUP=mirror, or later runs will not use Flux")
    return summary


def _compile_everything() -> str:
    calls.require_all()
    found = features.info()
    if found["flux"]:
        features.require_flux()
    extent = "with Flux" if found["flux"] else "without Flux"
    return f"Julia {found['julia']} is ready (set-up: {found['way']}, {extent})."
