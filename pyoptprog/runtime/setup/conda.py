"""A Julia that is on this machine, or else one from conda-forge."""

import os
import platform
import shutil

from pyoptprog.runtime.errors import NoJuliaError, SetupError
from pyoptprog.runtime.setup import cache, remedies, resolver
from pyoptprog.runtime.setup.children import PYTHON, Child
from pyoptprog.runtime.setup.installation import SUPPORTED, Julia

_VERSIONS = ">=1.10.3,<1.11|>=1.12,<1.13"
_JULIAUP = (
    f"Put Julia {SUPPORTED} on PATH, for example with Julia's installer, juliaup "
    "(`juliaup add 1.10`, then `juliaup default 1.10`)"
)

# In its own process, because rattler's threads must not outlive the download. It takes its own
# lock, because it goes on writing if its parent is killed. Conda packages hold their own path, so
# the folder cannot be built elsewhere and then renamed.
_INSTALL = """
import asyncio, os, pathlib, shutil, sys
import filelock, rattler

async def install(specification, prefix):
    records = await rattler.solve(
        [os.environ.get("PYOPTPROG_CONDA_CHANNEL") or "conda-forge"],
        [specification],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, show_progress=False)

specification, prefix = sys.argv[1:]
complete = pathlib.Path(prefix, "complete")
with filelock.FileLock(prefix + ".lock"):
    if not complete.exists():
        shutil.rmtree(prefix, ignore_errors=True)
        asyncio.run(install(specification, prefix))
        complete.touch()
os._exit(0)
"""


def find_julia() -> Julia:
    """A Julia of a supported version that runs inside this Python, or else `NoJuliaError`."""
    rejections = []
    for executable in _local_executables():
        try:
            return Julia.usable_at(executable)
        except SetupError as error:
            cache.notify(f"skipping {executable}: {error}")
            rejections.append(str(error))
    with remedies.following(*rejections):
        try:
            return Julia.usable_at(_download())
        except SetupError as error:
            raise NoJuliaError(error) from error


def _local_executables() -> list[str]:
    """The Julia on PATH, and those that juliapkg downloaded for the registry way."""
    downloaded = [prefix / "bin" for prefix in resolver.downloaded(cache.folder())]
    found = (shutil.which("julia", path=folder) for folder in (None, *downloaded))
    return list(filter(None, found))


def _download() -> str:
    """The executable of conda-forge's Julia, which is downloaded unless it is in the cache."""
    prefix = cache.folder() / "julia-1.12"
    executable = prefix / "bin" / "julia"
    if not executable.exists():
        (prefix / "complete").unlink(missing_ok=True)
    if (prefix / "complete").exists():
        return str(executable)
    # conda-forge builds Julia only for Linux and macOS on x86-64. Windows calls that AMD64.
    if platform.machine() != "x86_64" and not os.environ.get("PYOPTPROG_CONDA_CHANNEL"):
        raise SetupError(
            "No usable Julia is on PATH, and conda-forge has none for "
            f"{platform.system()} on {platform.machine()}. {_JULIAUP}."
        )
    cache.notify("downloading Julia from conda-forge")
    Child(
        [*PYTHON, "-c", _INSTALL, f"julia {_VERSIONS}", prefix],
        failure="No usable Julia is on PATH, and conda-forge did not supply one",
        remedy=f"{_JULIAUP}, or set PYOPTPROG_CONDA_CHANNEL to a mirror of conda-forge.",
    ).run()
    return str(executable)
