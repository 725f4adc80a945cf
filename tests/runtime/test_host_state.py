"""Starting Julia leaves the process as it was."""

import json
import os
import subprocess
import sys

import pytest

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
