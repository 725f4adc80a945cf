"""Known causes of a failure to load Julia, recognised from what the loader printed."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from pyoptprog.runtime.errors import SetupError

_TRACE = re.compile(r"^Stacktrace:\n(?: .*\n?)*", re.MULTILINE)
_CAUSES = {
    r"(GLIBCXX|CXXABI)_[\d.]+\W+not found": (
        "Python loaded a C++ library (libstdc++) that is older than Julia's. Start Python with "
        "LD_PRELOAD set to the libstdc++.so.6 that came with Julia, or update the one that "
        "Python uses (in conda, the package libstdcxx-ng)."
    ),
    r"OPENSSL_[\d.]+\W+not found": (
        "Python loaded an OpenSSL that is older than Julia's. Use a Python with a newer one, such "
        "as conda-forge's, or an official build of Julia 1.10, or start Python with "
        "LD_PRELOAD set to the libcrypto.so.3 and libssl.so.3 that came with Julia."
    ),
    r"Package PythonCall not found": (
        "Add PythonCall.jl, at juliacall's version, to the project in PYTHON_JULIACALL_PROJECT, or "
        "unset that variable and PYTHON_JULIACALL_EXE."
    ),
    r"empty intersection|entries.* are not unique|Unsatisfiable requirements": (
        "Two installed Python packages ask for Julia packages that conflict, each in its "
        "juliapkg.json. Remove or upgrade one, or give pyoptprog an environment of its own."
    ),
    r"Read-only file system": (
        "Set PYOPTPROG_CACHE to a writable folder. For a read-only one, run `pyoptprog setup` "
        "beforehand, with a JULIA_CPU_TARGET that every machine supports."
    ),
    r"No space left on device": "Free some disk space, or set PYOPTPROG_CACHE to another disk.",
}


def explain(failure: str, output: str, remedy: str = "Run `pyoptprog doctor`.") -> SetupError:
    """One line with the cause and a remedy. The error's note has the rest of `output`."""
    lines = [line.strip() for line in output.strip().splitlines()] or ["no message"]
    reason = next((line for line in lines if line.startswith("ERROR")), lines[-1])
    for pattern, known in _CAUSES.items():
        if matching := [line for line in lines if re.search(pattern, line)]:
            reason, remedy = matching[0], known
            break
    error = SetupError(f"{failure} ({reason}). {remedy}".rstrip())
    if len(lines) > 1:
        error.add_note(output if os.environ.get("PYOPTPROG_DEBUG") else _TRACE.sub("", output))
    return error


@contextmanager
def following(*causes: str) -> Iterator[None]:
    """Run a fallback. If it fails too, its message begins with the `causes` that led to it."""
    try:
        yield
    except SetupError as error:
        error.args = (" ".join([*causes, str(error)]),)
        raise
