"""Time pyoptprog beside other implementations of its programs, and beside the reference network.

Each library runs in a process of its own, one at a time, and the repeats are interleaved. A figure
is the median, with the range in brackets. It fails if any solver misses the common tolerance on any
row. It needs the extra `pyoptprog[benchmark]`.
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

from contenders import planes, trials
from contenders.work import Work

import pyoptprog as op

MODULES = {
    "pyoptprog": "ours",
    "one thread": "ours",
    "release": "ours",
    "ProgramLayer": "our_torch_layer",
    "jax.solve": "our_jax_layer",
    "JAX": "with_jax",
    "PyTorch": "with_torch",
    "JAX, CG": "with_jax_conjugate",
    "PyTorch, CG": "with_torch_conjugate",
    "network": "with_torch",
    "Optimistix": "with_optimistix",
    "cvxpylayers": "with_cvxpylayers",
}
EPOCHS, COMMON_ACCURACY = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20), 0.985
HELD_TO_AVX2 = {
    "PYOPTPROG_REGISTER_BITS": "256",
    "JULIA_CPU_TARGET": "haswell",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}
Entry = tuple[str, Work]
options = argparse.Namespace()


@functools.cache
def process(contender: str) -> ProcessPoolExecutor:
    setting = ("PYOPTPROG_THREADS", "1") if contender == "one thread" else ("PYOPTPROG_DEBUG", "")
    pool = ProcessPoolExecutor(1, get_context("spawn"), set_variable, setting)
    if contender == "release":
        # A new process takes over this one's path.
        sys.path.insert(0, str(options.release))
        source = pool.submit(trials.source).result()
        del sys.path[0]
        if not source.is_relative_to(options.release):
            sys.exit(f"{options.release} is no checkout of pyoptprog")
    return pool


def set_variable(name: str, value: str) -> None:
    os.environ[name] = value


def run(trial: Callable[..., Any], contender: str, *arguments: Any) -> Any:
    return process(contender).submit(trial, MODULES[contender], *arguments).result()


def spread(values: Sequence[float]) -> str:
    return f"{median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def race(
    title: str,
    entries: Sequence[Entry],
    trial: Any = trials.fit,
    *arguments: Any,
    unit: str = "micros",
) -> None:
    """Print each entry's microseconds per sample or seconds, and the ratio to the first entry's."""
    rounds = [[run(trial, *entry, *arguments) for entry in entries] for _ in range(options.repeats)]
    print(f"\n{title}")
    for place, (contender, _) in enumerate(entries):
        times = [results[place][unit] for results in rounds]
        ratios = [results[place][unit] / results[0][unit] for results in rounds]
        line = f"  {contender:<12} {spread(times):<28} {unit}  ratio {spread(ratios):<24}"
        accuracy = rounds[0][place].get("accuracy")
        print(line + (f" accuracy {accuracy:.2%}" if accuracy else ""), flush=True)


def field(work: Work) -> list[Entry]:
    peers = [(name, work) for name in ("pyoptprog", "JAX", "PyTorch")]
    return [*peers, ("network", replace(work, model="network"))]


def training() -> None:
    race("Training the headline model on MNIST", field(Work()), trials.fit, True)
    race("The same on dense inputs", field(Work(source="dense mnist")), trials.fit, True)


def clusters(classes: int, rows: int = 5120, inputs: int = 100) -> Work:
    return Work(rows=rows, inputs=inputs, classes=classes, source="clusters")


def shapes() -> None:
    narrow = field(clusters(3, 60_000, 20))[:-1]
    race("Training on 20 columns and 3 outputs", narrow, trials.fit, True)
    for work in clusters(160, 12_800), clusters(1000):
        entries = [(name, work) for name in ("pyoptprog", "JAX, CG", "PyTorch, CG")]
        race(f"Training with {work.classes:,} outputs", entries, trials.fit, True)


def layers() -> None:
    work = Work(plain=True)
    for ours, peer in ("ProgramLayer", "PyTorch"), ("jax.solve", "JAX"):
        race(f"A layer in a plain {peer} loop", [(ours, work), (peer, work)], trials.fit, True)


def release() -> None:
    """Against the checkout that `--release` names, if it does."""
    if not options.release:
        return
    small = [Work(model, rows=12_800) for model in ("log-sum-exp", "descent", "cycling", "stack")]
    for work in Work(), Work(source="dense mnist"), *small:
        entries = [("pyoptprog", work), ("release", work)]
        race(f"Training {work.model} on {work.source}", entries)
    entries = [("pyoptprog", Work()), ("release", Work())]
    for rows in 10_000, 1:
        race(f"Predicting {rows:,} at once", entries, trials.predict, rows)


def libraries() -> None:
    small = {"Optimistix": Work(rows=12_800), "cvxpylayers": Work(rows=128, epochs=1)}
    for name, work in small.items():
        if find_spec(name.lower()):
            race(f"Training on {work.rows:,} rows", [("pyoptprog", work), (name, work)])


def prediction() -> None:
    race("Predicting 10,000 rows", [*field(Work()), ("JAX, CG", Work())], trials.predict, 10_000)
    race("Predicting one row", field(Work()), trials.predict, 1)


def threads() -> None:
    for work in Work(epochs=5), Work(rows=2000, batch=1):
        race(f"Threads, at batch {work.batch}", [("pyoptprog", work), ("one thread", work)])


def programs() -> None:
    for model in ("log-sum-exp", "descent", "cycling", "stack"):
        work = Work(model, rows=12_800)
        race(f"Training {model}", [("pyoptprog", work), ("JAX", work)], trials.fit, True)


def scaling() -> None:
    digits, words = Work(rows=6000), Work(rows=6400, epochs=1, inputs=10_000, source="words")
    print("\nTen times the size: ratio of the whole fit's time")
    for title, base, name in (
        ("rows", digits, "rows"),
        ("terms", digits, "terms"),
        ("inputs", digits, "inputs"),
        ("outputs", clusters(100), "classes"),
        ("sparse columns", words, "inputs"),
    ):
        larger = replace(base, **{name: 10 * getattr(base, name)})
        seconds = [
            [run(trials.fit, "pyoptprog", work)["seconds"] for work in (base, larger)]
            for _ in range(options.repeats)
        ]
        print(f"  {title:<15} {spread([large / small for small, large in seconds])}", flush=True)


def memory() -> None:
    """Linux only, where a process can reset the record of its peak."""
    print("\nMemory that a fit adds to the data's, in MB")
    for work in (
        *(Work(rows=rows, epochs=2) for rows in (30_000, 300_000)),
        *(Work("descent", 12_800, 1, batch, steps=1000) for batch in (128, 1280)),
        Work("descent", 12_800, 1, 128, steps=10_000),
    ):
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            added = fresh.submit(trials.added_memory, work).result()
        steps = f", {work.steps:,} steps" if work.model == "descent" else ""
        print(f"  {work.model}, {work.rows:,} rows, batch {work.batch}{steps}: {added:.0f}")


def piecewise() -> None:
    print("\nTen calls, by their numbers of problems, planes and outputs, in µs for each problem")
    for peer, *size in planes.cases():
        submit = process("pyoptprog").submit
        rounds = [submit(planes.compare, peer, *size).result() for _ in range(options.repeats)]
        ours, theirs = ([result[side] for result in rounds] for side in ("ours", "peer"))
        print(
            f"  {peer:<19} {size} {spread(theirs)}  pyoptprog {spread(ours)}  "
            f"ratio {spread([result['peer'] / result['ours'] for result in rounds])}  "
            f"objectives within {rounds[0]['difference']:.1e}"
        )


def startup() -> None:
    code = "import sys, numpy, pyoptprog\n"
    code += "pyoptprog.load(sys.argv[1]).predict(numpy.ones((1, 784), 'f'))"
    with tempfile.TemporaryDirectory() as folder:
        path, seconds = Path(folder, "model.npz"), []
        op.ProgramClassifier(epochs=1).fit(*Work(rows=128).data()).save(path)
        for _ in range(options.repeats):
            began = time.perf_counter()
            subprocess.run([sys.executable, "-c", code, path], check=True)
            seconds.append(time.perf_counter() - began)
    print(f"\nA new process that loads a model and predicts: {spread(seconds)} s")


def curve() -> None:
    from matplotlib.figure import Figure

    axes = Figure((6.4, 3.6), layout="constrained").add_subplot()
    print(f"\nTest accuracy after whole fits of {EPOCHS} epochs, until {COMMON_ACCURACY:.1%}")
    shortest = []
    for name, model in ("pyoptprog", "headline"), ("network", "network"):
        fits = []
        for epochs in EPOCHS:
            fits.append(
                run(trials.fit, name, work := Work(model, epochs=epochs, regularised=True), True)
            )
            if fits[-1]["accuracy"] >= COMMON_ACCURACY:
                break
        else:
            sys.exit(f"{name} did not reach that")
        print(f"  {name:<12}", *(f"{f['accuracy']:.2%} in {f['seconds']:.1f} s " for f in fits))
        shortest.append((name, work))
        label = "784-800-10 network, PyTorch" if name == "network" else f"program, {name}"
        axes.plot(
            [f["seconds"] for f in fits], [100 * f["accuracy"] for f in fits], "o-", label=label
        )
    axes.set(xscale="log", xlabel="seconds of training", ylabel="test accuracy on MNIST, %")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(which="both", color="0.92")
    axes.legend()
    axes.figure.savefig(options.plot, metadata={"Date": None, "Creator": None})  # type: ignore[union-attr]
    lengths = ", ".join(str(work.epochs) for _, work in shortest)
    race(
        f"The shortest fits that reach {COMMON_ACCURACY:.1%}: {lengths} epochs",
        shortest,
        unit="seconds",
    )


PARTS = (
    training,
    shapes,
    layers,
    release,
    libraries,
    prediction,
    threads,
    programs,
    scaling,
    memory,
    piecewise,
    startup,
    curve,
)


def main() -> None:
    parts = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--plot", default="accuracy.svg", help="the file that `curve` writes")
    parser.add_argument(
        "--release", type=lambda path: Path(path).resolve(), help="a checkout of another version"
    )
    parser.add_argument("--avx2", action="store_true", help="hold every library to AVX2")
    parser.parse_args(namespace=options)
    if not set(options.parts) <= set(parts):
        parser.error(f"choose from {', '.join(parts)}")
    # These pin BLAS to older kernels, which would slow the peers.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    os.environ.update(HELD_TO_AVX2 if options.avx2 else {})
    for contender in ("pyoptprog", "JAX", "PyTorch"):
        print(run(trials.describe, contender))
    for name in options.parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
