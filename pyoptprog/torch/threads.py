"""Lending PyTorch's threads to Julia, so that the two do not compete for the cores."""

import ctypes
import threading

import torch

from pyoptprog.engines.julia.requests import OpenMP

# A library's symbols include those of what it links to, so this finds PyTorch's own runtime.
_LAUNCH = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
_ADDRESS = ctypes.cast(_LAUNCH or 0, ctypes.c_void_p).value


def lent() -> OpenMP | None:
    # Each thread has a team of its own, and other threads reach Julia through a relay.
    if _ADDRESS and threading.current_thread() is threading.main_thread():
        return OpenMP(_ADDRESS, torch.get_num_threads())
    return None
