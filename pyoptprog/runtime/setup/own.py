"""The user's own Julia environment, which is used as it is and never edited."""

import os
import sys

from pyoptprog.runtime.errors import SetupError
from pyoptprog.runtime.setup.installation import Installation, Julia


def find() -> Installation | None:
    if juliacall := sys.modules.get("juliacall"):
        if "lib" not in juliacall.CONFIG:
            raise SetupError(
                "juliacall is imported but did not start Julia. If Julia started this Python, "
                "use the Julia package OptProg directly."
            )
        executable, project = juliacall.CONFIG["exepath"], juliacall.CONFIG["project"]
    else:
        executable, project = _option("exe"), _option("project")
    if not executable and not project:
        return None
    if not executable or not project:
        raise SetupError("Set both PYTHON_JULIACALL_EXE and PYTHON_JULIACALL_PROJECT, or neither.")
    if not os.path.exists(project):
        raise SetupError(f"PYTHON_JULIACALL_PROJECT is {project}, which does not exist.")
    return Installation("own", Julia.at(executable), os.path.abspath(project))


def _option(name: str) -> str | None:
    """One of juliacall's options, from `python -X` or from the environment."""
    return sys._xoptions.get(f"juliacall-{name}") or os.getenv(f"PYTHON_JULIACALL_{name.upper()}")
