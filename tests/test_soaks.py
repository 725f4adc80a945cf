"""A short, seeded run of each script in `scripts/soak/`.

Two scripts are too slow even when shortened. Other tests break the same work at chosen steps:

- `interrupt_setup.py`: `test_a_killed_setup_is_repaired_by_the_next_run`, in `test_setup.py`.
- `interrupt_training.py`: `test_a_broken_run_resumes_to_the_unbroken_result`, in `test_cli.py`.
"""

import os
import runpy
import sys
from pathlib import Path

import pytest

SOAKS = Path(__file__).parents[1] / "scripts" / "soak"

pytestmark = pytest.mark.usefixtures("julia")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.fixture
def soak(monkeypatch, capsys):
    """Run a script's command line in this process, require success, and return what it printed."""
    monkeypatch.syspath_prepend(SOAKS)

    def run(command):
        script, *arguments = command.split()
        monkeypatch.setattr(sys, "argv", [script, *arguments])
        try:
            runpy.run_path(str(SOAKS / script), run_name="__main__")
        except SystemExit as stop:
            assert not stop.code, capsys.readouterr().out
        return capsys.readouterr().out

    return run


def test_random_programs_agree_with_other_solvers(soak):
    pytest.importorskip("clarabel")
    assert "agrees" in soak("random_programs.py --problems 360")


def test_random_programs_agree_on_the_sparse_route(soak):
    pytest.importorskip("clarabel")
    assert "agrees" in soak("random_programs.py --problems 240 --sparse")
    assert "right" in soak("rounded_limits.py --problems 400 --sparse")


def test_random_cone_programs_agree_with_clarabel(soak):
    pytest.importorskip("clarabel")
    assert "agrees" in soak("random_cones.py --problems 500")


def test_random_rules_with_products_agree_with_clarabel(soak):
    pytest.importorskip("cvxpy")
    assert "agrees" in soak("random_products.py --regions 200 --engines native")


def test_other_units_change_no_verdict(soak):
    pytest.importorskip("clarabel")
    printed = soak("restated_programs.py --problems 1500")
    assert "agrees" in printed and "not found" not in printed


def test_rounded_bounds_stay_feasible(soak):
    pytest.importorskip("clarabel")
    assert "right" in soak("rounded_limits.py --problems 2000")


# Four families of 100 regions have both precisions, each with and without a barrier.
@pytest.mark.parametrize("engine", ["auto", "numpy"])
def test_solutions_in_random_regions_are_within_their_error_bounds(soak, engine):
    assert "within its bound" in soak(f"random_regions.py --regions 400 --engine {engine}")


def test_solutions_in_random_boxes_are_within_their_error_bounds(soak):
    assert "within its bound" in soak("random_regions.py --regions 400 --limits 4 --boxes")


def test_threads_change_no_prediction(soak):
    pytest.importorskip("psutil")
    assert "round 2: 0 of 500" in soak("stress_threads.py --calls 500 --rounds 2")


@posix_only
def test_no_prediction_is_lost_in_a_slow_pipe_and_a_closed_one_is_quiet(soak):
    assert "30,000 predictions" in soak("slow_pipe.py --samples 30000")


def test_a_cluster_that_loses_a_worker_gives_the_serial_results(soak):
    pytest.importorskip("distributed")
    assert "8 of 8 runs" in soak("interrupt_cluster.py --epochs 3")


# In a process of its own, where a stray SIGINT cannot end the test session.
@posix_only
def test_an_interrupt_changes_no_later_result(fresh_python):
    code = f"""
        import runpy, sys

        sys.argv[1:] = "--moments", "0.3"
        runpy.run_path({str(SOAKS / "interrupt_calls.py")!r}, run_name="__main__")
    """
    assert fresh_python(code).count("stopped 1 times") == 5
