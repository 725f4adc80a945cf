"""The bridge to Julia: set-up, start, calls and errors. Importing it does not start Julia."""

from pyoptprog.runtime.bridge.calls import call, start
from pyoptprog.runtime.bridge.features import flux_available, info, require_flux
from pyoptprog.runtime.errors import JuliaError, SetupError

__all__ = ["JuliaError", "SetupError", "call", "flux_available", "info", "require_flux", "start"]
