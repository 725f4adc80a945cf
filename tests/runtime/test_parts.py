"""Which code is compiled, when, and where it is kept. The compiler itself is left out."""

import os
import sys
import time
from dataclasses import replace

import numpy as np
import pytest

import pyoptprog as op
from pyoptprog.runtime import SetupError
from pyoptprog.runtime.bridge import calls
from pyoptprog.runtime.setup import depots, jobs, precompile
from pyoptprog.runtime.setup.children import Child

REVERSE = ("Float32", "Reverse")


@pytest.fixture
def compiled(julia, tmp_path, monkeypatch):
    """In an empty cache, calls `ensure` or the like and gives the packages that it compiles."""
    installation, ran = replace(calls.installation(), way="own"), []
    monkeypatch.setenv("PYOPTPROG_CACHE", str(tmp_path))

    def run(steps):
        ran.extend(step.name.removeprefix("OptProg") for step in steps)
        for step in steps:
            step.finish()

    def compiled(*parts, with_=precompile.ensure):
        ran.clear()
        compiled.result = with_(installation, parts)
        return ran

    monkeypatch.setattr(jobs, "run", run)
    compiled.depot = lambda: depots.own(installation)
    return compiled


def test_each_part_is_compiled_once_after_what_it_builds_on(compiled):
    assert compiled(("Float32",)) == ["", "Float32", "Bridge"]
    assert compiled(REVERSE, ("Logic",)) == ["Logic", "Float32Reverse"]
    assert compiled(REVERSE, ("Logic",)) == []


def test_what_was_built_on_a_package_goes_with_it(compiled):
    compiled(REVERSE, ("Logic",))
    (stamp,) = compiled.depot().glob("compiled/OptProgFloat32-*")
    stamp.unlink()
    assert compiled(("Float32",), ("Logic",)) == ["Float32"]
    assert compiled(REVERSE) == ["Float32Reverse"]


def test_each_kind_of_processor_compiles_once(compiled, monkeypatch):
    for kind, expected in [("wide", ["", "Bridge"]), ("narrow", ["", "Bridge"]), ("wide", [])]:
        monkeypatch.setattr(depots, "processor", lambda kind=kind: kind)
        assert compiled() == expected


def test_each_forced_width_compiles_once(compiled, monkeypatch):
    for bits, expected in [("", ["", "Bridge"]), ("128", ["", "Bridge"]), ("", []), ("128", [])]:
        monkeypatch.setenv("PYOPTPROG_REGISTER_BITS", bits)
        assert compiled() == expected
    monkeypatch.setenv("PYOPTPROG_REGISTER_BITS", "avx2")
    with pytest.raises(SetupError, match="must be 128, 256 or 512"):
        compiled()


def test_a_portable_target_stands_for_the_processor(monkeypatch):
    monkeypatch.setenv("JULIA_CPU_TARGET", "native")
    own = depots.processor()
    monkeypatch.setenv("JULIA_CPU_TARGET", "haswell")
    assert own and depots.processor() == "haswell" != own


def test_a_read_only_cache_gives_what_it_has_on_any_processor(compiled, monkeypatch, capsys):
    compiled(("Float32",))
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    monkeypatch.setattr(depots, "processor", lambda: "another")
    assert compiled(("Float32",), REVERSE, with_=precompile.available) == []
    assert compiled.result == ["OptProgFloat32"]
    assert "read-only" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("program", "dtype", "parts"),
    [
        (op.TermSum(3), np.float32, {("Float32",)}),
        (op.LogSumExp(3), np.float32, {(*REVERSE, "LogSumExp")}),
        (
            op.Stack([op.Dense(), op.TermSum(3, constraints="y0 <= 1")], [2]),
            np.float64,
            {("Float64", "Reverse", "DenseLayer"), ("Float64", "Reverse", "Constrained")},
        ),
    ],
)
def test_a_fit_asks_for_its_own_parts_and_does_not_time_them(
    julia, monkeypatch, program, dtype, parts
):
    asked, clock, offset = set(), time.perf_counter, [0]

    def require(*wanted):
        offset[0] += 1e6 * len(set(wanted) - asked)
        asked.update(wanted)

    monkeypatch.setattr(calls, "require", require)
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + offset[0])
    model = op.ProgramRegressor(program, epochs=1).fit(np.eye(4, dtype=dtype), np.arange(4) / 9)
    assert asked == parts
    assert {part for part in parts if part[1:]} <= set(map(tuple, julia.call("Workloads.parts")))
    assert model.history_[0]["seconds"] < 1e6


def python_job(name, code, after=""):
    return jobs.Job(name, name, Child([sys.executable, "-c", code], f"{name} failed", "."), after)


def test_jobs_run_side_by_side_and_in_order(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)
    waits = "import os, time\nwhile not os.path.exists('b'): time.sleep(0.01)\nopen('a', 'w')"
    jobs.run(
        [
            python_job("a", waits),
            python_job("c", "open('a')", after="a"),
            python_job("b", "open('b', 'w')", after="done already"),
        ]
    )
    steps = [f"pyoptprog: step {place} of 3: {name}" for place, name in enumerate("abc", 1)]
    assert capsys.readouterr().err.splitlines() == steps


def test_a_failed_job_stops_the_rest(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    endless = python_job("a", "import time; time.sleep(9999)")
    with pytest.raises(SetupError, match=r"b failed \(the cause\)"):
        jobs.run([endless, python_job("b", "raise SystemExit('the cause')")])
