"""Time the bridge beside juliacall's own calls, on the same entry points of OptProg.

The bridge avoids four faults of those calls.

- PythonCall.jl's conversions compile in every process, so a first solve takes ten times as long.
  Precompiling them would run Python during precompilation, which its manual forbids.
- juliacall hangs when other threads call, so Julia starts on a thread of its own.
- Julia never frees what it allocates for a thread that enters it. So one relay thread calls for all
  but the main thread and a bounded number of PyTorch's and XLA's.
- With threads, juliacall lets Ctrl-C end the process.

juliacall gets its fastest form: a precompiled Julia package that takes raw Python objects, shares
arrays, converts to known types and releases the GIL. The routes take turns, and repeated
timings give medians. A process hangs if it makes no progress in ten seconds. Linux only, and Python
must have a shared library.

    python scripts/benchmarks/bridge.py [--repeats N]
"""

import argparse
import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np

import pyoptprog as op
from pyoptprog import runtime
from pyoptprog.runtime import threads
from pyoptprog.runtime.bridge import calls, connection, host
from pyoptprog.runtime.setup import depots, precompile, ways

PARTS = ("Float64",), ("Float32", "Reverse")
HANG_SECONDS = 10
# Its workload goes beyond PythonCall.jl's manual, which forbids using Python while precompiling.
DIRECT = """
module Direct
using PythonCall, OptProg
using PythonCall: GIL

const NDARRAY, EMPTY, TARGETS, ANSWER = Ref{Py}(), Ref{Py}(), Dict{String, Any}(), Ref{Any}()
const LOOK, CALLER, NEXT_LOOK, RAISED = Ref{Py}(), Ref{Task}(), Ref(0.0), Ref{Any}(nothing)
const CODES = IdDict(Float64 => "d", Float32 => "f", Int64 => "l", UInt8 => "B", Bool => "?")
const ARRAYS = Dict((code, N) => Array{T, N} for (T, code) in CODES, N in 1:3)

function from_python(object::Py)
    pyis(object, pybuiltins.None) && return nothing
    type = pytype(object)
    pyis(type, pybuiltins.str) && return pyconvert(String, object)
    pyis(type, pybuiltins.bool) && return pytruth(object)
    pyis(type, pybuiltins.int) && return pyconvert(Int, object)
    pyis(type, pybuiltins.float) && return pyconvert(Float64, object)
    if pyis(type, NDARRAY[])
        return shared(ARRAYS[pystr(String, object.dtype.char), pyconvert(Int, object.ndim)], object)
    end
    pyis(type, pybuiltins.dict) || return Any[from_python(item) for item in object]
    return Dict{String, Any}(pystr(String, key) => from_python(object[key]) for key in object)
end

# A `PyArray` is several times as fast to make if all of its parameters are given.
function shared(::Type{Array{T, N}}, object::Py) where {T, N}
    array = PyArray{T, N, false, false, T}(object; copy = false)
    return unsafe_wrap(Array, array.ptr, reverse(size(array)))
end

to_python(value) = Py(value)
to_python(entries::Dict) = pydict(name => to_python(value) for (name, value) in entries)
function to_python(array::Array)
    copy = EMPTY[](reverse(size(array)), CODES[eltype(array)])
    copyto!(shared(typeof(array), copy), array)
    return copy
end

function call(name::Py, arguments::Py)
    path, values = pyconvert(String, name), from_python(arguments)::Vector{Any}
    target = get!(() -> foldl(getglobal, Symbol.(split(path, '.')); init = OptProg), TARGETS, path)
    CALLER[], NEXT_LOOK[], RAISED[] = current_task(), time() + 0.05, nothing
    try
        return to_python(GIL.@unlock invokelatest(target, values...))
    catch exception
        exception isa DimensionMismatch && throw(PyException(pybuiltins.ValueError(exception.msg)))
        throw(something(RAISED[], exception))
    end
end

function should_stop()
    if current_task() === CALLER[] && time() > NEXT_LOOK[]
        GIL.@lock try LOOK[]() catch exception; RAISED[] = exception end
        NEXT_LOOK[] = time() + 0.05
    end
    return RAISED[] !== nothing
end
watch(look::Py) = (LOOK[] = look; OptProg.supervise(@cfunction(should_stop, Bool, ())))

remember(request) = ANSWER[] = OptProg.Calls.solve(request)
recall() = ANSWER[]

function publish(owner::Py)
    NDARRAY[], EMPTY[] = pyimport("numpy" => ("ndarray", "empty"))
    owner.direct, owner.watch = pyfunc(call), pyfunc(watch)
end
__init__() = publish(pyimport("juliacall"))

ccall(:jl_generating_output, Cint, ()) == 1 && OptProg.Workloads.keep() do
    owner = pyimport("types").ModuleType("owner")
    publish(owner)
    pyexec(\"""
        arrays = [numpy.ones((2,) * n, code) for n in (1, 2) for code in "dflB?"]
        for value in *arrays, dict(a=1, b=1.0, c="", d=True, e=None, f=arrays[0]):
            owner.direct("Base.identity", (value,))
        owner.direct("Calls.statuses", ())
        \""", pydict(; owner, numpy = pyimport("numpy")))
    empty!(TARGETS)
    NDARRAY[] = EMPTY[] = PythonCall.PyNULL
end
end
"""
Call = Callable[..., Any]


def connect(route: str) -> Call:
    """Start Julia. "hosted" does that as the bridge does, and then calls through juliacall."""
    if route in ("bridge", "hosted"):
        calls.require(*PARTS)
    if route == "bridge":
        return calls.call
    found, folder = ways.prepare(), os.environ["DIRECT_FOLDER"]
    os.environ.update(host.juliacall_variables(found, threads.count()))
    import juliacall

    paths = ", ".join(f'raw"{path}"' for path in (*depots.load_path(found), folder))
    load = f'include(raw"{folder}/Direct.jl")' if route == "uncompiled" else "import Direct"
    # Not by `seval`, which would first compile itself.
    assert connection.evaluate(f"""
        push!(LOAD_PATH, {paths})
        pushfirst!(DEPOT_PATH, raw"{folder}", raw"{depots.own(found)}")
        import OptProgFloat64, OptProgFloat32Reverse
        {load}
        "loaded"
    """)
    lock = threading.Lock()

    def call(name: str, *arguments: Any) -> Any:
        with lock:
            return juliacall.direct(name, arguments)

    return call


def take(route: str) -> None:
    """Send all of the package's calls by `route`."""
    patch.object(runtime, "call", connect(route)).start()
    patch.object(calls, "require", lambda *parts: None).start()


def solver(terms: int = 10, outputs: int = 3, samples: int = 1) -> Callable[[], op.Solution]:
    program, X = op.TermSum(terms), np.random.default_rng(0).normal(size=(samples, 5))
    return partial(program.solve, program.init(5, outputs, 0), X)


def seconds(action: Callable[[], object], count: int = 1) -> float:
    began = time.perf_counter()
    for _ in range(count):
        action()
    return (time.perf_counter() - began) / count


def warm_calls(route: str) -> str:
    """The rows for which both routes take turns in one process."""
    routes, solve = (connect("bridge"), connect(route)), solver()
    import torch

    from pyoptprog.torch import ProgramLayer

    torch.set_num_threads(1)
    layer, x = ProgramLayer(op.TermSum(50), 20, 10, random_state=0), torch.randn(32, 20)
    with patch.object(runtime, "call", wraps=calls.call) as spy:
        solve()
    request = next(c.args[1] for c in spy.call_args_list if c.args[0] == "Calls.solve")
    np.testing.assert_equal(*(call("Main.Direct.remember", request) for call in routes))

    def fail() -> None:
        with suppress(ValueError):
            runtime.call("Base.reshape", request["x"], 2)

    actions = {
        "`program.solve` of one sample": solve,
        "… its `Calls.solve` alone": lambda: runtime.call("Calls.solve", request),
        "… passing its request in": lambda: runtime.call("Base.isnothing", request),
        "… passing its answer out": lambda: runtime.call("Main.Direct.recall"),
        "A PyTorch layer's step, 32 samples": lambda: layer(x).sum().backward(),
        "A call that raises `ValueError`": fail,
    }

    def batch(action: Callable[[], object], call: Call) -> float:
        with patch.object(runtime, "call", call):
            return seconds(action, 100)

    rows = []
    for name, action in actions.items():
        runs = [[batch(action, call) for call in routes] for _ in range(31)]
        rows.append(row(name, *(f"{t * 1e6:,.0f} µs" for t in np.median(runs, axis=0))))
    return "\n".join(rows)


def first_solve(route: str) -> float:
    solve = solver()
    return seconds(partial(take, route)) + seconds(solve)


def first_question(route: str) -> float:
    """What `runtime.info()` asks, of a Julia that has started."""
    runtime.start()
    if route == "bridge":
        return seconds(lambda: calls.call(".info"))
    code = "string(VERSION), Threads.nthreads()"
    return seconds(lambda: sys.modules["juliacall"].Main.seval(code))


def keep_solving() -> None:
    """Enough solves for Julia to collect garbage. The alarm ends a process that hangs."""
    solve = solver()
    for _ in range(30):
        signal.alarm(HANG_SECONDS)
        seconds(solve, 100)


def four_threads(route: str) -> float:
    take(route)
    solver()()
    # juliacall's manual asks the main thread to yield to Julia while it waits.
    pause = getattr(sys.modules["juliacall"].Main, "yield") if route == "juliacall" else bool
    pause()
    began = time.perf_counter()
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(keep_solving) for _ in range(4)]
        while wait(futures, 0.01).not_done:
            pause()
    assert not any(future.exception() for future in futures)
    return (time.perf_counter() - began) / 12_000


def first_in_thread(route: str) -> str:
    with ThreadPoolExecutor(1) as pool:
        pool.submit(first_solve, route).result()
    for _ in range(4):
        keep_solving()
    return "works"


def memory_kept(route: str) -> float:
    """The growth of resident memory, in bytes, for each thread that calls once and ends."""
    take(route)
    pages = []
    for _ in range(6):
        for _ in range(500):
            with ThreadPoolExecutor(1) as pool:
                pool.submit(runtime.call, "Base.isnothing", None).result()
        runtime.call("Base.GC.gc")
        pages.append(int(Path("/proc/self/statm").read_text().split()[1]))
    return float(np.median(np.diff(pages))) * os.sysconf("SC_PAGESIZE") / 500


def longest_pause(route: str) -> float:
    """Of a Python thread that sleeps 1 ms at a time, while another is in a long call."""
    take(route)
    solve, done, pauses = solver(2000, 50, 2000), threading.Event(), []
    solve()

    def tick() -> None:
        while not done.is_set():
            pauses.append(seconds(lambda: time.sleep(0.001)))

    threading.Thread(target=tick).start()
    solve()
    done.set()
    return max(pauses)


def interrupt(route: str) -> float:
    take(route)
    solver(2000, 50, 100)()
    if route == "watched":
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        sys.modules["juliacall"].watch(ctypes.pythonapi.PyErr_CheckSignals)
    solve, delays = solver(2000, 50, 100_000), []
    for delay in np.linspace(0.2, 0.25, 10):
        signal.alarm(HANG_SECONDS)
        due = time.perf_counter() + delay
        threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            solve()
            raise AssertionError("the solve ended before Ctrl-C stopped it")
        except KeyboardInterrupt:
            delays.append(time.perf_counter() - due)
    return median(delays)


# Each row's name, its unit, its measurement, and the route that juliacall takes.
ROWS = [
    ("Starting Julia and a first solve", "s", first_solve, "juliacall"),
    ("… with juliacall's package not precompiled", "s", first_solve, "uncompiled"),
    ("A first `info()`, or `seval`", "ms", first_question, "juliacall"),
    ("A solve from one of four threads", "µs", four_threads, "juliacall"),
    ("… with Julia on the bridge's thread", "µs", four_threads, "hosted"),
    ("… and the memory kept for a thread that ends", "kB", memory_kept, "hosted"),
    ("A first call from a thread that ends", "", first_in_thread, "juliacall"),
    ("Another thread's longest pause in a call", "ms", longest_pause, "juliacall"),
    ("Ctrl-C to `KeyboardInterrupt`", "ms", interrupt, "juliacall"),
    ("… with SIGINT restored, and a hook", "ms", interrupt, "watched"),
]


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def in_child(measure: Callable[[str], object], route: str) -> str:
    """What a new process measures, or how it fails."""
    command = [sys.executable, __file__, "--child", measure.__name__, route]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=600)
    if ended.returncode == 1:
        raise RuntimeError(ended.stderr)
    if ended.returncode == -signal.SIGALRM:
        return "hangs at exit" if ended.stdout else "hangs"
    return "process dies" if ended.returncode else ended.stdout.strip()


def cell(outcomes: list[str], unit: str) -> str:
    """The median, unless an outcome is a word."""
    if words := [outcome for outcome in outcomes if outcome[0].isalpha()]:
        return " or ".join(sorted(set(words)))
    value = median(map(float, outcomes)) * {"s": 1, "ms": 1e3, "µs": 1e6, "kB": 1e-3}[unit]
    return f"{value:,.{int(value < 10)}f} {unit}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--repeats", type=int, default=3, help="of the first solve")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(globals()[options.child[0]](options.child[1]), flush=True)
        signal.alarm(HANG_SECONDS)
        return
    precompile.ensure(ways.prepare(PARTS), PARTS)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "Direct.jl").write_text(DIRECT)
        os.environ.update(DIRECT_FOLDER=folder, JULIA_PYTHONCALL_EXE=sys.executable)
        # This compiles `Direct`.
        in_child(first_solve, "juliacall")
        print("| | bridge | juliacall |\n|---|---|---|")
        print(in_child(warm_calls, "hosted"), flush=True)
        ours: dict[object, str] = {}
        for name, unit, measure, route in ROWS:
            routes = [route] if measure in ours else ["bridge", route]
            repeats = options.repeats if (measure, route) == (first_solve, "juliacall") else 1
            runs = [[in_child(measure, each) for each in routes] for _ in range(repeats)]
            cells = [cell(list(outcomes), unit) for outcomes in zip(*runs, strict=True)]
            print(row(name, ours.setdefault(measure, cells[0]), cells[-1]), flush=True)


if __name__ == "__main__":
    main()
