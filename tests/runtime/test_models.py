"""Real models across signals, threads and processes."""

import os
import pickle
import signal
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_digits

import pyoptprog as op

pytestmark = pytest.mark.usefixtures("julia")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and fork")

PRELUDE = """
import os, pickle, signal, sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import numpy as np
from sklearn.base import clone
import pyoptprog as op
from pyoptprog import runtime

model, X, labels, expected = pickle.loads(Path("fitted.pickle").read_bytes())

def refit(*ignored):
    return clone(model).fit(X, labels).predict_proba(X)
"""


@pytest.fixture(scope="module")
def fitted():
    X, labels = load_digits(return_X_y=True)
    X, labels = X[:256] / 16, labels[:256]
    # Large enough for a team of threads.
    program = op.TermSum(64, "q", quadratic_rows=4)
    options = {"epochs": 10, "learning_rate": 0.02, "schedule": "constant", "random_state": 0}
    # Calibration would hold rows out for a share of the epochs, of which the tests set several.
    model = op.ProgramClassifier(program, calibrate=False, **options).fit(X, labels)
    return model, X, labels, model.predict_proba(X)


@pytest.fixture
def script(fitted, tmp_path):
    (tmp_path / "fitted.pickle").write_bytes(pickle.dumps(fitted))
    return lambda code: PRELUDE + textwrap.dedent(code)


@posix_only
def test_ctrl_c_during_fit_keeps_the_last_finished_step(
    fresh_python, script, fitted, tmp_path, monkeypatch
):
    code = """
        import threading, time

        def announce():
            while len(getattr(endless, "history_", [])) < 2:
                time.sleep(0.01)
            print("training")

        signal.signal(signal.SIGINT, signal.default_int_handler)
        endless = clone(model).set_params(epochs=10**6)
        threading.Thread(target=announce, daemon=True).start()
        try:
            endless.fit(X, labels)
        except KeyboardInterrupt:
            endless.save("interrupted.npz")
            print(int(endless.model_.state.count("steps")))
    """
    process = fresh_python.start(script(code), PYOPTPROG_THREADS=2)
    assert process.stdout.readline() == "training\n"
    process.send_signal(signal.SIGINT)
    steps = int(fresh_python.finish(process))

    model, X, labels, _ = fitted
    interrupted = op.load(tmp_path / "interrupted.npz")
    batches = len(X) // model.settings_["batch_size"]
    # The signal may fall between an epoch's last step and its record.
    assert 0 <= steps - batches * len(interrupted.history_) <= batches

    def rates(settings, epoch, count):
        return np.full(min(count, steps - epoch * count), settings["learning_rate"])

    monkeypatch.setattr("pyoptprog.training.epochs.learning_rates", rates)
    unbroken = clone(model).set_params(epochs=-(-steps // batches)).fit(X, labels)
    for kept, record in zip(interrupted.history_, unbroken.history_, strict=False):
        assert kept["loss"] == record["loss"]
    for name, array in unbroken.params_.items():
        np.testing.assert_array_equal(interrupted.params_[name], array)


def test_threads_fit_and_predict_at_once(fitted):
    model, X, labels, expected = fitted

    def work(index):
        own = clone(model).fit(X, labels) if index % 2 else model
        np.testing.assert_array_equal(own.predict_proba(X), expected)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(16)))


@posix_only
def test_a_pickle_works_from_threads_and_not_after_a_fork(fresh_python, script):
    code = """
        assert "juliacall" not in sys.modules
        with ThreadPoolExecutor(2) as pool:
            for result in [*pool.map(model.predict_proba, [X, X]), *pool.map(refit, range(2))]:
                np.testing.assert_array_equal(result, expected)
        if os.fork() == 0:
            try:
                model.predict(X)
            except runtime.SetupError as error:
                print(error)
            sys.exit()
        assert os.wait()[1] == 0
        np.testing.assert_array_equal(refit(), expected)
    """
    assert "'spawn'" in fresh_python(script(code), PYOPTPROG_THREADS=2)


def test_grid_search_in_worker_processes_matches_one_process(fresh_python, script):
    code = """
        from sklearn.model_selection import GridSearchCV

        for jobs in (1, 2):
            grid = {"program__terms": [4, 32]}
            search = GridSearchCV(model, grid, cv=2, n_jobs=jobs, error_score="raise")
            print(search.fit(X, labels).cv_results_["mean_test_score"].tolist())
    """
    serial, parallel = fresh_python(script(code)).splitlines()
    assert serial == parallel


@pytest.mark.parametrize("order", ["import torch; refit()", "refit(); import torch"])
def test_torch_is_imported_before_or_after(fresh_python, script, order):
    pytest.importorskip("torch")
    code = f"""
        {order}
        X = (torch.from_numpy(X) @ torch.eye(64, dtype=torch.float64)).numpy()
        np.testing.assert_array_equal(refit(), expected)
    """
    fresh_python(script(code), PYOPTPROG_THREADS=2)
    assert fresh_python.stderr == ""


@pytest.mark.skipif(os.environ.get("OPTPROG_PRECOMPILE") == "no", reason="precompiling is off")
@pytest.mark.parametrize("threads", [1, 2])
def test_a_new_process_compiles_nothing_of_optprog(fresh_python, script, threads):
    code = """
        from scipy.sparse import csr_array
        from pyoptprog.linear import LeastSquares
        from pyoptprog.logic import Theory
        from pyoptprog.programs.passes import LayerEps, Passes
        from pyoptprog.quadratic.passes import QuadraticPasses

        programs = [
            model.program,
            op.TermSum(8, quadratic_rows=2, hidden=150),
            op.LogSumExp(8),
            op.UnrolledDescent(8, 2, 0.1),
            op.CoordinateCycling(8, 2),
            op.QuadraticProgram(8),
            op.Stack([op.Dense(), op.TermSum(8, "logistic", hidden=1)], [4]),
        ]
        runtime.start()
        print("started", file=sys.stderr)
        for family in op.TermSum, op.LogSumExp:
            curved = family(8, constraints="y0**2 + y1**2 <= 1 + x0**2")
            op.ProgramRegressor(curved, epochs=2).fit(X, X[:, :2] / 9).sensitivity(X)
        for program in programs:
            for inputs in (X, X.astype(np.float32), csr_array(X)):
                for kind in (op.ProgramClassifier, op.ProgramRegressor):
                    model = kind(program, epochs=2, validation_fraction=0.1).fit(inputs, labels)
                    model.predict(inputs[:1])
                solution = program.solve(model.params_, inputs)
                program.backward(model.params_, inputs, solution, solution.y)
            arrays = [X, *(np.ascontiguousarray(array) for array in model.params_.values())]
            passes = Passes(program, model.params_, X.shape[1], X.dtype, None, None)
            states = [np.empty((len(X), width)) for width in passes.widths[True]]
            solution = passes.forward(arrays, states, LayerEps(*[2.0**-52] * 3))
            grads = list(map(np.empty_like, arrays))
            saved = [*arrays, solution.converged, *states]
            passes.backward(saved, solution.y, [1] * len(grads), grads)
        for inputs in (X, X.astype(np.float32)):
            limited = op.ProgramRegressor(op.LogSumExp(8, constraints="y0 <= 9 + x0"), epochs=1)
            limited.fit(inputs, labels).sensitivity(inputs[:2])
        op.ProgramRegressor(epochs=1, optimizer="line_search").fit(X, labels)
        LeastSquares().fit(X, labels).predict(X)
        Theory(steps=1).fit([("p", "a", "b"), ("p", "b", "c")])
        for P, A, smoothing, cones in [
            (np.eye(20), np.tri(20), 0, ()),
            (np.ones((20, 20)), np.tri(20), 0, ()),
            (np.eye(20), np.tri(20), 0.1, ()),
            (np.eye(20), np.tri(20), 0, (4, 1)),
            (np.zeros((200, 200)), np.eye(200), 0, ()),
        ]:
            arrays = [P, np.ones((64, len(P))), A, -np.ones(len(P)), np.ones(len(P))]
            op.solve_qp(*arrays, smoothing=smoothing)
            passes = QuadraticPasses(float(smoothing), (2.0**-52,) * 5, 2.0**-23, (64,), cones)
            found = passes.forward(arrays)
            passes.backward([*arrays, found["state"]], found["y"], [True] * 5)
    """
    fresh_python(script(code), PYOPTPROG_THREADS=threads, PYTHON_JULIACALL_TRACE_COMPILE="stderr")
    start, work = fresh_python.stderr.split("started\n")
    assert "precompile(" in start
    assert [line for line in work.splitlines() if "OptProg" in line] == []
