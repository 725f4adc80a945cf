"""The bridge to Julia: set-up, start, calls and errors. Importing it does not start Julia."""

from pyoptprog.runtime.calls import call, start
from pyoptprog.runtime.errors import JuliaError, SetupError
from pyoptprog.runtime.features import flux_available, info, require_flux

__all__ = ["JuliaError", "SetupError", "call", "flux_available", "info", "require_flux", "start"]
