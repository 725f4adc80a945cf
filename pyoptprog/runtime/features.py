"""What the running Julia offers."""

from typing import Any

from pyoptprog.runtime import calls
from pyoptprog.runtime.errors import SetupError


def flux_available() -> bool:
    """Whether Flux is installed. This does not load it."""
    return calls.call(".flux_available")


def require_flux() -> None:
    """Load Flux, and with it OptProg's extension, or raise `SetupError`."""
    if not flux_available():
        raise SetupError("Flux is not installed. Run `pyoptprog setup --flux`.")
    calls.call(".load_flux")


def info() -> dict[str, Any]:
    """Versions, threads, BLAS and the way in use."""
    return {"way": calls.start().way, **calls.call(".info")}
