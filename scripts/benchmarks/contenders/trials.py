"""One timing of one contender, in the process that belongs to it. Times are per sample, in µs."""

import functools
import time
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from contenders.work import Work


def _new(contender: str, work: Work) -> Any:
    return import_module(f"contenders.{contender}").Model(work)


@functools.cache
def _warm(contender: str, work: Work) -> Any:
    """A model after one epoch, which also compiles whatever the timed fits need."""
    model = _new(contender, work)
    model.fit(*work.data())
    return model


def fit(contender: str, work: Work, score: bool = False) -> dict[str, float]:
    _warm(contender, replace(work, epochs=1))
    model, data = _new(contender, work), work.data()
    began = time.perf_counter()
    model.fit(*data)
    seconds = time.perf_counter() - began
    result = {"seconds": seconds, "micros": 1e6 * seconds / work.rows / work.epochs}
    if score:
        X, labels = work.data("test")
        result["accuracy"] = float((model.predict(X) == labels).mean())
    return result


def predict(contender: str, work: Work, rows: int) -> dict[str, float]:
    """The best of as many tries for each contender. A peer tries blocks of several sizes."""
    model, X = _warm(contender, replace(work, epochs=1)), work.data("test")[0]
    times = []
    for size in (250, 1000, 10_000) if rows > 1 else (1000,):
        model.rows_at_once = size
        model.predict(X[:rows])
        starts = [start % len(X) for start in range(0, min(3 * len(X), 1000 * rows), rows)]
        began = time.perf_counter()
        for start in starts:
            model.predict(X[start : start + rows])
        times.append((time.perf_counter() - began) / len(starts) / rows)
    return {"micros": 1e6 * min(times)}


def source() -> Path:
    """Where this process has the package from."""
    return Path(str(import_module("pyoptprog").__file__))


def describe(contender: str) -> str:
    """The BLAS kernels in use."""
    from threadpoolctl import threadpool_info

    import_module(f"contenders.{contender}")
    if contender == "ours":
        from pyoptprog import runtime

        info, bits = runtime.info(), runtime.call("register_bits")
        return f"Julia {info['julia']}, {info['threads']} threads, own {bits}-bit kernels"
    if contender == "with_torch":
        import torch

        blas = "MKL" if torch.backends.mkl.is_available() else "OpenBLAS"
        return f"PyTorch {torch.__version__}, {torch.backends.cpu.get_cpu_capability()}, {blas}"
    pools = {f"{p['internal_api']} {p.get('architecture')}" for p in threadpool_info()}
    return f"JAX {import_module('jax').__version__}, XLA's kernels and {', '.join(sorted(pools))}"


def added_memory(work: Work) -> float:
    """How far a fit raises the resident memory, in MB."""
    _warm("ours", replace(work, rows=128, epochs=1, batch=1, steps=1))
    model, data = _new("ours", work), work.data()
    Path("/proc/self/clear_refs").write_text("5")
    before = _peak_memory()
    model.fit(*data)
    return _peak_memory() - before


def _peak_memory() -> float:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000
