import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import settings

import pyoptprog
from pyoptprog.runtime.bridge import calls

# A first example may wait for Julia to compile, and a run must be repeatable.
settings.register_profile("project", deadline=None, derandomize=True, database=None)
settings.load_profile("project")


@pytest.fixture(scope="session")
def julia():
    """The plugin's, with every part compiled, so that no child process has to do that."""
    calls.require_all()
    return pyoptprog.runtime


class FreshPython:
    """Runs code in a new interpreter. Keywords set environment variables, and None removes one."""

    def __init__(self, folder):
        self.folder = folder
        self.processes = []

    def start(self, code, **variables):
        script = self.folder / f"fresh_{len(self.processes)}.py"
        script.write_text(textwrap.dedent(code), encoding="utf-8")
        root = str(Path(pyoptprog.__file__).parents[1])
        environment = {**os.environ, "PYTHONPATH": root, **variables}
        process = subprocess.Popen(
            [sys.executable, "-u", "-B", script],
            cwd=self.folder,
            env={name: str(value) for name, value in environment.items() if value is not None},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        self.processes.append(process)
        return process

    def finish(self, process):
        """The standard output of a process, which must succeed."""
        output, self.stderr = process.communicate(timeout=180)
        assert process.returncode == 0, output + self.stderr
        return output.strip()

    def __call__(self, code, **variables):
        return self.finish(self.start(code, **variables))


@pytest.fixture
def fresh_python(tmp_path):
    runner = FreshPython(tmp_path)
    yield runner
    for process in runner.processes:
        with process:
            process.kill()


@pytest.fixture
def x64():
    jax = pytest.importorskip("jax")
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)
