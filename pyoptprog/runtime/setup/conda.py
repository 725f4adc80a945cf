"""Julia from PATH, or else from conda-forge."""

import shutil
import sys

from pyoptprog.runtime.errors import SetupError
from pyoptprog.runtime.setup import cache
from pyoptprog.runtime.setup.children import Child
from pyoptprog.runtime.setup.installation import Julia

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


def find_julia(newest_minor: int = 12) -> Julia:
    """A Julia from 1.10.3 to 1.`newest_minor` that runs inside this Python."""
    if executable := shutil.which("julia"):
        try:
            return _usable(executable, newest_minor)
        except SetupError as error:
            cache.notify(f"skipping the Julia on PATH: {error}")
    prefix = cache.folder() / f"julia-1.{newest_minor}"
    if not (prefix / "complete").exists():
        cache.notify("downloading Julia from conda-forge")
        Child(
            [sys.executable, "-c", _INSTALL, f"julia >=1.10.3,<1.{newest_minor + 1}", prefix],
            failure="No usable Julia is on PATH, and conda-forge did not supply one",
            remedy=f"Put Julia 1.10 to 1.{newest_minor} on PATH, "
            "or set PYOPTPROG_CONDA_CHANNEL to a mirror of conda-forge.",
        ).run()
    return _usable(str(prefix / "bin" / "julia"), newest_minor)


def _usable(executable: str, newest_minor: int) -> Julia:
    julia = Julia.at(executable)
    if not (1, 10, 3) <= julia.release < (1, newest_minor + 1):
        raise SetupError(f"Julia {julia.version} is not between 1.10.3 and 1.{newest_minor}.")
    julia.check_embedding()
    return julia
