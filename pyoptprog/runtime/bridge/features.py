"""What the running Julia offers."""

import functools
from typing import Any

from pyoptprog.runtime.bridge import calls
from pyoptprog.runtime.errors import JuliaError, SetupError


def flux_available() -> bool:
    """Whether Flux is installed. This does not load it."""
    return calls.call(".flux_available")


def why_no_flux() -> str:
    """One line that says why Flux is absent, and how to install it."""
    installation = calls.installation()
    if installation.way == "own":
        return (
            f"Flux is not installed in your Julia project, {installation.project}. "
            'Add it there with `Pkg.add("Flux")`.'
        )
    return (
        "Flux is not installed, because Julia was set up without its package server. "
        "Where that server can be reached, run `pyoptprog setup --flux`."
    )


@functools.cache
def require_flux() -> None:
    """Load Flux, and with it OptProg's extension, or raise `SetupError`."""
    from pyoptprog.runtime.setup import precompile, remedies

    if not flux_available():
        raise SetupError(why_no_flux())
    precompile.ensure(calls.installation(), flux=True)
    try:
        calls.call(".load_flux")
    except (JuliaError, ValueError) as cause:
        raise remedies.explain("Flux did not load", f"ERROR: {cause}") from cause


def info() -> dict[str, Any]:
    """The set-up method, Julia's version and paths, threads, BLAS, and whether it has Flux."""
    installation = calls.installation()
    return {
        "way": installation.way,
        "executable": installation.julia.executable,
        "project": installation.project,
        **calls.call(".info"),
        "flux": flux_available(),
    }
