"""What `pyoptprog doctor` reports. Julia starts in a child process, where a crash is a finding."""

import json
import platform
import ssl
import sys
from dataclasses import dataclass, field
from importlib.metadata import version

from pyoptprog._version import __version__
from pyoptprog.runtime import threads
from pyoptprog.runtime.errors import SetupError
from pyoptprog.runtime.setup import cache, children, parts, ways
from pyoptprog.runtime.setup.installation import SUPPORTED

# The first imports load libstdc++ and OpenSSL before Julia does, as a user's program would.
_PROBE = """
import json, ssl, sys, sklearn
from pyoptprog import runtime
from pyoptprog.runtime.bridge.calls import installation
from pyoptprog.runtime.bridge.features import why_no_flux
from pyoptprog.runtime.setup.precompile import has_flux

try:
    found = runtime.info()
except runtime.SetupError as error:
    sys.exit(f"ERROR: {error}")
if not found["flux"]:
    found["note"] = why_no_flux()
elif not has_flux(installation()):
    found["note"] = "Flux will be compiled on first use, or by `pyoptprog setup`."
else:
    try:
        runtime.require_flux()
    except runtime.SetupError as error:
        found["problem"] = str(error)
print("\\n" + json.dumps(found))
"""
_WAYS = {
    "own": "own (your Julia project)",
    "registry": "registry (Julia's package server)",
    "mirror": "mirror (the Python index and conda-forge)",
}


@dataclass
class Diagnosis:
    facts: dict[str, str]
    problems: list[str] = field(default_factory=list)
    """What stops pyoptprog from working, each with its remedy."""
    notes: list[str] = field(default_factory=list)
    """Limitations that do not stop pyoptprog from working."""


def diagnose() -> Diagnosis:
    """Examine the installation that the next run would use. This never installs one."""
    diagnosis = Diagnosis(
        {
            "pyoptprog": __version__,
            "Python": f"{platform.python_version()} ({sys.executable})",
            "System": platform.platform(),
            "OpenSSL": ssl.OPENSSL_VERSION,
            **{name: version(name) for name in ("numpy", "scikit-learn", "juliacall")},
            "Cache": str(cache.folder()),
        }
    )
    for check in (threads.count, lambda: _examine_julia(diagnosis)):
        try:
            check()
        except SetupError as error:
            diagnosis.problems.append(str(error))
    if not parts.enabled():
        diagnosis.notes.append("OPTPROG_PRECOMPILE=no makes every run compile. Unset it.")
    return diagnosis


def _examine_julia(diagnosis: Diagnosis) -> None:
    installation = ways.existing()
    if installation is None:
        raise SetupError("Julia is not set up yet. Run `pyoptprog setup`.")
    diagnosis.facts |= {
        "Set-up": _WAYS[installation.way],
        "Julia": f"{installation.julia.version} ({installation.julia.executable})",
        "Project": installation.project,
    }
    if not installation.julia.is_supported:
        diagnosis.notes.append(
            f"pyoptprog has not been tested on Julia {installation.julia.version}. "
            f"If anything fails, use Julia {SUPPORTED}."
        )
    if diagnosis.problems:
        return
    output = children.Child(
        [*children.PYTHON, "-c", _PROBE],
        failure="Julia does not start",
        remedy=f"Delete {cache.folder()} and run `pyoptprog setup`.",
        variables=children.same_imports(),
    ).run()
    found = json.loads(output.splitlines()[-1])
    diagnosis.facts |= {
        "Threads": str(found["threads"]),
        "BLAS": f"{found['blas']}, threads: {found['blas_threads']}",
        "Flux": "installed" if found["flux"] else "not installed",
    }
    diagnosis.problems += filter(None, [found.get("problem")])
    diagnosis.notes += filter(None, [found.get("note")])
