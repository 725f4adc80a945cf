"""Starting Julia leaves the process as it was, and no output is lost."""

import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest

import pyoptprog as op

pytestmark = [
    pytest.mark.usefixtures("julia"),
    pytest.mark.skipif(sys.platform != "linux", reason="reads the state as Linux keeps it"),
]

COMPARE = """
import ctypes, fcntl, json, locale, os, signal, sys, termios
import numpy as np
import pyoptprog as op

libc = ctypes.CDLL(None)
# Julia's collector and threads need these.
JULIAS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGUSR2}

def handler(number):
    action = (ctypes.c_void_p * 32)()
    libc.sigaction(number, None, action)
    return action[0]

def state():
    return {
        "flags": [fcntl.fcntl(stream, fcntl.F_GETFL) for stream in range(3)],
        "inherited": [os.get_inheritable(stream) for stream in range(3)],
        "files": [os.fstat(stream).st_ino for stream in range(3)],
        "terminal": repr([termios.tcgetattr(stream) for stream in range(3) if os.isatty(stream)]),
        "handlers": {number.name: handler(number) for number in set(signal.Signals) - JULIAS},
        "blocked": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
        "locale": locale.setlocale(locale.LC_ALL),
        "rounding": ctypes.CDLL("libm.so.6").fegetround(),
        "subnormal": float(np.float32(1e-38) / np.float32(100)),
        "folder": os.getcwd(),
    }

before = state()
op.ProgramRegressor(epochs=1).fit(np.eye(4), np.arange(4)).predict(np.eye(4))
with open(sys.argv[1], "w") as file:
    json.dump([before, state()], file)
"""


@pytest.mark.parametrize("kind", ["pipes", "files", "terminal"])
def test_the_process_is_as_it_was_after_a_fit(kind, tmp_path):
    controller, terminal = os.openpty()
    with open(controller), open(terminal), open(tmp_path / "log", "w+") as file:
        stream = {"pipes": subprocess.PIPE, "files": file, "terminal": terminal}[kind]
        command = [sys.executable, "-c", COMPARE, tmp_path / "state.json"]
        subprocess.run(command, stdin=stream, stdout=stream, stderr=stream, check=True, timeout=180)
    before, after = json.loads((tmp_path / "state.json").read_text())
    assert after == before
    assert before["subnormal"] > 0 and (before["terminal"] != "[]") == (kind == "terminal")


ROWS = 30_000


@pytest.fixture
def predicting(tmp_path):
    """`pyoptprog predict`, with several times the output that a pipe holds."""
    X = np.random.default_rng(0).normal(size=(ROWS, 2))
    op.ProgramRegressor(epochs=1).fit(X[:50], X[:50, 0]).save(tmp_path / "model.npz")
    np.savetxt(tmp_path / "new.csv", X, delimiter=",", header="a,b", comments="")
    command = [sys.executable, "-m", "pyoptprog", "predict", "model.npz", "new.csv"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        yield process
        process.kill()


def test_every_prediction_passes_through_a_slow_pipe(predicting):
    predicting.stdout.readline()
    time.sleep(0.5)
    assert len(predicting.stdout.readlines()) == ROWS
    assert predicting.wait() == 0


def test_a_pipe_that_closes_early_ends_the_command_quietly(predicting):
    predicting.stdout.readline()
    predicting.stdout.close()
    assert (predicting.stderr.read(), predicting.wait()) == (b"", 141)
