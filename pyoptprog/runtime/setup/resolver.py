"""The steps that juliapkg takes for the registry way.

They run as a script, because juliapkg keeps its options in globals and prints to standard output.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

_OURS = {"Flux", "OpenSSL_jll", "OptProg", "PythonCall"}
_CONDAPKG = "992eb4ea-22a4-4c89-a5bb-47a3300528ab"
_LIST = """
import Pkg
folders = [package.source for package in values(Pkg.dependencies())]
join(stdout, filter(ispath, [folders; joinpath(DEPOT_PATH[1], "artifacts")]), '\\0')
"""


def check() -> None:
    from juliapkg import deps

    deps.find_requirements()


def downloaded(cache: Path) -> list[Path]:
    """The folders of the Julias that `find` has downloaded, the later minor versions first."""
    return sorted(cache.glob("julia-official*"), reverse=True)


def find(cache: str) -> None:
    """Print the Julia to use, which is downloaded into `cache` if this machine has none that fits.

    juliapkg empties the folder that it installs into, and another Python environment may be using
    the Julia there. So it installs into a new folder, which is then named for its version.
    """
    from juliapkg import deps

    compat = deps.find_requirements()[0]
    # The first is where juliapkg by itself downloads Julia for this Python.
    for prefix in Path(deps.STATE["install"]), *downloaded(Path(cache)):
        version = deps.julia_version(shutil.which("julia", path=prefix / "bin"))
        if version is not None and version in compat:
            print(deps.find_julia(compat, str(prefix))[0])
            return
    with tempfile.TemporaryDirectory(prefix="download-", dir=cache) as staging:
        prefix = Path(staging, "julia")
        executable, version = deps.find_julia(compat, str(prefix), install=True)
        if prefix.exists():
            home = Path(cache, f"julia-official-{version}")
            # If that exists, it does not run, or the loop above would have taken it.
            shutil.rmtree(home, ignore_errors=True)
            prefix.rename(home)
            executable = home / Path(executable).relative_to(prefix)
    print(executable)


def install(julia: str, project: str, listing: str, condapkg: str) -> None:
    """Install every requirement into `project`, compile none, and list where they are.

    PythonCall.jl imports CondaPkg, and never calls it inside Python. The real one is slow to
    compile and loads Pkg, which from Julia 1.12 on cannot share a process with an older OpenSSL.
    So the stand-in at `condapkg` serves, unless another package might want the real one.
    """
    from juliapkg import deps

    compat, packages = deps.find_requirements()
    limit = deps.openssl_compat()[1]
    clashes = bool(limit and deps.julia_version(julia) not in deps.Compat.parse(limit))
    if clashes:
        packages = [package for package in packages if package.name != "OpenSSL_jll"]
    if condapkg and (clashes or {package.name for package in packages} <= _OURS):
        packages.append(deps.PkgSpec("CondaPkg", _CONDAPKG, dev=True, path=condapkg))
    run = deps.run_script

    def without_compiling(script: list[str], **options: Any) -> Any:
        return run([line for line in script if line != "Pkg.precompile()"], **options)

    # juliapkg has no option to skip compiling or to change the requirements.
    deps.run_script, deps.find_requirements = without_compiling, lambda: (compat, packages)
    os.environ["JULIA_PKG_PRECOMPILE_AUTO"] = "0"
    meta = os.path.join(project, "pyjuliapkg", "meta.json")
    deps.STATE.update(override_executable=julia, project=project, meta=meta)
    deps.resolve(force=True)
    found = run([_LIST], capture_output=True, encoding="utf-8").stdout.split("\0")
    manifests = map(str, Path(project).glob("*Manifest*.toml"))
    Path(listing).write_text(json.dumps([*manifests, *filter(None, found)]))


if __name__ == "__main__":
    try:
        globals()[sys.argv[1]](*sys.argv[2:])
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {' '.join(str(error).split())[:600]}")
