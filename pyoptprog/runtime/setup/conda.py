"""Julia from PATH, or else from conda-forge."""

import shutil

from pyoptprog.runtime.errors import SetupError
from pyoptprog.runtime.setup import cache
from pyoptprog.runtime.setup.children import PYTHON, Child
from pyoptprog.runtime.setup.installation import Julia

_NEWEST = 12
"""The last minor version of Julia 1 that is supported."""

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
    """A Julia of a supported version that runs inside this Python."""
    if executable := shutil.which("julia"):
        try:
            return _usable(executable)
        except SetupError as error:
            cache.notify(f"skipping the Julia on PATH: {error}")
    prefix = cache.folder() / f"julia-1.{_NEWEST}"
    if not (prefix / "bin" / "julia").exists():
        (prefix / "complete").unlink(missing_ok=True)
    if not (prefix / "complete").exists():
        cache.notify("downloading Julia from conda-forge")
        Child(
            [*PYTHON, "-c", _INSTALL, f"julia >=1.10.3,<1.{_NEWEST + 1}", prefix],
            failure="No usable Julia is on PATH, and conda-forge did not supply one",
            remedy=f"Put Julia 1.10 to 1.{_NEWEST} on PATH, "
            "or set PYOPTPROG_CONDA_CHANNEL to a mirror of conda-forge.",
        ).run()
    return _usable(str(prefix / "bin" / "julia"))


def _usable(executable: str) -> Julia:
    julia = Julia.at(executable)
    if not (1, 10, 3) <= julia.release < (1, _NEWEST + 1):
        raise SetupError(f"Julia {julia.version} is not between 1.10.3 and 1.{_NEWEST}.")
    julia.check_embedding()
    return julia
