"""Set-up without Julia's servers: PythonCall.jl from the Python index, with stand-ins."""

import os
import shutil
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

from pyoptprog.runtime import sources
from pyoptprog.runtime.errors import SetupError
from pyoptprog.runtime.setup import cache, conda, precompile
from pyoptprog.runtime.setup.children import Child
from pyoptprog.runtime.setup.installation import Installation

# Importing PythonCall.jl outside Python would make it look for an interpreter.
_COMPILE = """
package = Base.identify_package("PythonCall")
Base.isprecompiled(package) || Base.compilecache(package)
"""


def _standins() -> list[Path]:
    return sorted(project.parent for project in sources.STANDINS.glob("*/Project.toml"))


def record_name() -> str:
    contents = [file.read_bytes() for package in _standins() for file in sources.files(package)]
    return f"mirror-{version('juliacall')}-{cache.digest(contents)}"


def install() -> Installation:
    """Every step can be repeated, so a run that was killed is repaired by the next."""
    julia = conda.find_julia()
    home = cache.folder() / record_name()
    project, packages = home / "project", home / "packages"
    if not packages.exists():
        _assemble(packages)
    project.mkdir(exist_ok=True)
    (project / "Project.toml").touch()
    variables = {
        "JULIA_LOAD_PATH": os.pathsep.join(["@", str(packages), "@stdlib"]),
        # The empty entry stands for the depots that ship with Julia.
        "JULIA_DEPOT_PATH": os.pathsep.join([str(home / "depot"), ""]),
    }
    installation = Installation("mirror", julia, str(project), variables)
    cache.notify(f"compiling PythonCall.jl with Julia {julia.version} (once, about a minute)")
    with installation.script(
        _COMPILE,
        failure="PythonCall.jl did not compile",
        remedy=f"Delete {home} and run `pyoptprog setup`.",
    ).alongside():
        precompile.ensure(installation)
    return installation


def _assemble(packages: Path) -> None:
    archive = _source_archive()
    staging = packages.with_name("staging")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        with tarfile.open(archive) as source:
            source.extractall(staging, filter="data")
    except (tarfile.TarError, EOFError) as error:
        raise SetupError(f"{archive} is damaged ({error}). Delete it and try again.") from error
    (staging / archive.name.removesuffix(".tar.gz")).rename(staging / "PythonCall")
    for package in _standins():
        shutil.copytree(package, staging / package.name)
    staging.rename(packages)


def _source_archive() -> Path:
    release = version("juliacall")
    archive = cache.folder() / f"juliacall-{release}.tar.gz"
    if not archive.exists():
        cache.notify("downloading PythonCall.jl, in juliacall's source distribution")
        with tempfile.TemporaryDirectory(prefix="download-", dir=cache.folder()) as download:
            pip = [sys.executable, "-m", "pip", "download", "--no-input", "--no-deps"]
            Child(
                [*pip, "--no-binary=juliacall", f"--dest={download}", f"juliacall=={release}"],
                failure="pip could not download juliacall's source distribution",
                remedy=f"Point pip at an index that has it, or copy that file to {archive}.",
            ).run()
            Path(download, archive.name).rename(archive)
    return archive
