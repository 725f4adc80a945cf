"""Set-up from Julia's own servers: juliapkg installs what `juliapkg.json` declares."""

import json
import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from pyoptprog.runtime import sources
from pyoptprog.runtime.errors import SetupError
from pyoptprog.runtime.setup import cache, children, conda, jobs, precompile, remedies, resolver
from pyoptprog.runtime.setup.children import Child
from pyoptprog.runtime.setup.installation import Installation, Julia, evaluate
from pyoptprog.runtime.setup.parts import Part

_NETWORK = "Check the network and JULIA_PKG_SERVER, or set PYOPTPROG_SETUP=mirror."


def record_name() -> str:
    """A name that changes with any package's requirements, since all share one Julia project."""
    from juliapkg.deps import STATE, deps_files

    files = [*map(Path, sorted(deps_files())), sources.OPTPROG / "Project.toml"]
    requirements = [(file, file.read_bytes()) for file in files]
    chosen = _chosen_project(), STATE["override_executable"], os.environ.get("JULIA_DEPOT_PATH")
    return f"registry-{cache.digest(chosen, requirements)}"


def install(parts: Iterable[Part]) -> Installation:
    """Install into a new project for these requirements, so a conflict breaks no working one."""
    home = cache.folder() / record_name()
    julia = _find_julia()
    project = Path(_chosen_project() or home / "project")
    home.mkdir(exist_ok=True)
    # Named here, so that the packages are found under another user's HOME too.
    depots = evaluate(julia.executable, f"join(stdout, DEPOT_PATH, '{os.pathsep}')")
    # The empty entry adds those that ship with Julia, which have its library compiled.
    variables = {"JULIA_DEPOT_PATH": (depots or str(home / "depot")) + os.pathsep}
    installation = Installation("registry", julia, str(project), variables)
    listing = home / "needs.json"
    standin = "" if _chosen_project() else _standin(home)
    step = ["install", julia.executable, str(project), str(listing), str(standin)]
    child = _resolver(step, "juliapkg could not install the Julia packages", variables)
    job = jobs.Job("", "installing PythonCall.jl and Flux from Julia's registry", child)
    precompile.ensure(installation, parts, installing=job)
    return replace(installation, needs=json.loads(listing.read_bytes()))


def _chosen_project() -> str | None:
    from juliapkg.deps import STATE

    return STATE["project"] if STATE["project_is_shared"] else None


def _find_julia() -> Julia:
    cache.notify("looking for Julia, and downloading it if need be")
    # Outside the `try`, since another Julia would not resolve a conflict of requirements.
    _resolver(["check"], "juliapkg could not combine the requirements").run()
    try:
        printed = _resolver(["find", cache.folder()], "juliapkg could not get Julia").run()
        return Julia.usable_at(printed.splitlines()[-1])
    except SetupError as error:
        cause = str(error).removesuffix(_NETWORK).strip()
        cache.notify(f"{cause} Trying PATH and conda-forge.")
        with remedies.following(cause):
            return conda.find_julia()


def _standin(home: Path) -> Path:
    """A copy of the mirror's CondaPkg, with a version that PythonCall.jl accepts."""
    copy = shutil.copytree(sources.STANDINS / "CondaPkg", home / "CondaPkg", dirs_exist_ok=True)
    project = copy / "Project.toml"
    project.write_text(project.read_text().replace('"0.0.0"', '"0.2.999"'))
    return copy


def _resolver(
    arguments: Sequence[str | Path], failure: str, variables: dict[str, str] | None = None
) -> Child:
    # juliapkg reads Julia's output and writes its TOML files in Python's default encoding.
    command = [*children.PYTHON, "-Xutf8", resolver.__file__, *arguments]
    return Child(command, failure, _NETWORK, children.same_imports() | (variables or {}))
