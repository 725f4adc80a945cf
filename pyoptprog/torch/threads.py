"""Lending PyTorch's threads to Julia, so that the two do not compete for the cores."""

import ctypes
import threading

import torch

from pyoptprog.engines.julia.requests import Named

# A library's symbols include those of what it links to, so this finds PyTorch's own runtime.
_LAUNCH = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
_ADDRESS = ctypes.cast(_LAUNCH or 0, ctypes.c_void_p).value


def lent() -> Named | None:
    """A request's "openmp": the address of `GOMP_parallel`, and the size of this thread's team."""
    # Each thread has a team of its own, and other threads reach Julia through a relay.
    if _ADDRESS and threading.current_thread() is threading.main_thread():
        return {"launch": _ADDRESS, "threads": torch.get_num_threads()}
    return None
