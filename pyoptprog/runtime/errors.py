"""The runtime's exceptions."""


class SetupError(RuntimeError):
    """Julia or Flux cannot be used. The message is one line with the cause and a remedy."""


class NoJuliaError(SetupError):
    """No usable Julia is on this machine, and none could be downloaded."""


class JuliaError(RuntimeError):
    """Julia code threw an exception. `PYOPTPROG_DEBUG=1` adds its stack trace to the message."""
