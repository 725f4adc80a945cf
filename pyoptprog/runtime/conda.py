"""Julia from PATH, or else from conda-forge."""

import re
import shutil
import sys

from pyoptprog.runtime import cache
from pyoptprog.runtime.errors import SetupError
from pyoptprog.runtime.installation import Julia

# In its own process, because rattler's threads and event loop must not outlive the download.
_INSTALL = """
import asyncio, os, sys
import rattler

async def install(specification, prefix):
    records = await rattler.solve(
        [os.environ.get("PYOPTPROG_CONDA_CHANNEL") or "conda-forge"],
        [specification],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, show_progress=False)

asyncio.run(install(*sys.argv[1:]))
os._exit(0)
"""


def find_julia(newest_minor: int = 12) -> Julia:
    """A Julia from 1.10.3 to 1.`newest_minor`. The caller holds the set-up lock."""
    if executable := shutil.which("julia"):
        try:
            julia = Julia.at(executable)
        except SetupError as error:
            cache.notify(f"skipping the Julia on PATH: {error}")
        else:
            version = tuple(map(int, re.findall(r"\d+", julia.version)[:3]))
            if (1, 10, 3) <= version < (1, newest_minor + 1):
                cache.notify(f"using Julia {julia.version} from PATH")
                return julia
            cache.notify(f"skipping the Julia on PATH: version {julia.version} is not supported")
    return _download(newest_minor)


def _download(newest_minor: int) -> Julia:
    # Conda packages hold their own path, so this cannot be built elsewhere and then renamed.
    prefix = cache.folder() / f"julia-1.{newest_minor}"
    complete = prefix / "complete"
    if not complete.exists():
        cache.notify("downloading Julia from conda-forge")
        shutil.rmtree(prefix, ignore_errors=True)
        cache.run(
            [sys.executable, "-c", _INSTALL, f"julia >=1.10.3,<1.{newest_minor + 1}", prefix],
            failure="No Julia is on PATH, and conda-forge did not supply one",
            remedy=f"Put Julia 1.10 to 1.{newest_minor} on PATH, "
            "or set PYOPTPROG_CONDA_CHANNEL to a mirror of conda-forge.",
        )
        complete.touch()
    return Julia.at(prefix / "bin" / "julia")
