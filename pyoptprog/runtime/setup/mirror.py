"""Set-up without Julia's servers: PythonCall.jl from the Python index, with stand-ins."""

import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from pyoptprog.runtime import sources
from pyoptprog.runtime.errors import SetupError
from pyoptprog.runtime.setup import cache, conda, precompile
from pyoptprog.runtime.setup.children import PYTHON, Child
from pyoptprog.runtime.setup.installation import Installation
from pyoptprog.runtime.setup.parts import Part


def _standins() -> list[Path]:
    return sorted(project.parent for project in sources.STANDINS.glob("*/Project.toml"))


def record_name() -> str:
    contents = [file.read_bytes() for package in _standins() for file in sources.files(package)]
    return f"mirror-{version('juliacall')}-{cache.digest(contents)}"


def install(parts: Iterable[Part]) -> Installation:
    """Install from the mirrors. Every step can be repeated, so the next run repairs a kill."""
    home = cache.folder() / record_name()
    project, packages = home / "project", home / "packages"
    names = ["PythonCall", *(package.name for package in _standins())]
    needs = [str(packages / name / "Project.toml") for name in names]
    if all(map(os.path.exists, needs)):
        julia = conda.find_julia()
    else:
        archive = cache.folder() / f"juliacall-{version('juliacall')}.tar.gz"
        with _downloading(archive):
            julia = conda.find_julia()
        _assemble(archive, packages)
    project.mkdir(exist_ok=True)
    (project / "Project.toml").touch()
    variables = {
        "JULIA_LOAD_PATH": os.pathsep.join(["@", str(packages), "@stdlib"]),
        # The empty entry stands for the depots that ship with Julia.
        "JULIA_DEPOT_PATH": os.pathsep.join([str(home / "depot"), ""]),
    }
    installation = Installation("mirror", julia, str(project), variables, needs)
    precompile.ensure(installation, parts)
    return installation


def _assemble(archive: Path, packages: Path) -> None:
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
    shutil.rmtree(packages, ignore_errors=True)
    staging.rename(packages)


@contextmanager
def _downloading(archive: Path) -> Iterator[None]:
    """Fetch juliacall's source distribution during the block, unless it is there."""
    if archive.exists():
        yield
        return
    cache.notify("downloading PythonCall.jl, in juliacall's source distribution")
    with tempfile.TemporaryDirectory(prefix="download-", dir=cache.folder()) as download:
        pip = [*PYTHON, "-m", "pip", "download", "--no-input", "--no-deps", f"--dest={download}"]
        child = Child(
            [*pip, "--no-binary=juliacall", f"juliacall=={version('juliacall')}"],
            failure="pip could not download juliacall's source distribution",
            remedy=f"Point pip at an index that has it, or copy that file to {archive}.",
        )
        with child.started():
            yield
            child.result()
        Path(download, archive.name).rename(archive)
