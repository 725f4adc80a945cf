"""Set-up from Julia's own servers: juliapkg installs what `juliapkg.json` declares."""

import json
import sys
from pathlib import Path

from pyoptprog.runtime import sources
from pyoptprog.runtime.errors import SetupError
from pyoptprog.runtime.setup import cache, children, conda, precompile
from pyoptprog.runtime.setup.installation import Installation, Julia

# juliapkg runs in a child, because it reads its options once and prints to standard output.
_STEP = """
import json, os, sys
result = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
try:
    import juliapkg
    from juliapkg.deps import STATE, find_julia, find_requirements
    json.dump({}, result)
except Exception as error:
    print(type(error).__name__, str(error).partition("\\n")[0][:200], sep=": ", file=result)
    sys.exit(1)
finally:
    result.flush()
"""
_FIND_JULIA = 'find_julia(find_requirements()[0], STATE["install"], upgrade=True)[0]'
# Forced, because juliapkg does not notice a change to OptProg's Project.toml.
_RESOLVE = "juliapkg.resolve(force=True) and [juliapkg.executable(), juliapkg.project()]"


def record_name() -> str:
    """It changes with what any package requires, since all of them share one Julia project."""
    from juliapkg.deps import STATE, deps_files

    files = [*map(Path, sorted(deps_files())), sources.OPTPROG / "Project.toml"]
    requirements = [(file, file.read_bytes()) for file in files]
    return f"registry-{cache.digest(STATE['project'], STATE['override_executable'], requirements)}"


def install() -> Installation:
    from juliapkg.deps import openssl_compat

    cache.notify("installing Julia, PythonCall.jl and Flux (once, several minutes)")
    variables = children.same_imports()
    try:
        _step(_FIND_JULIA, "juliapkg could not get Julia", variables)
    except SetupError as error:
        cache.notify(f"{error} Trying PATH and conda-forge.")
        capped = openssl_compat()[1] is not None
        variables["PYTHON_JULIAPKG_EXE"] = conda.find_julia(11 if capped else 12).executable
    remedy = "Check the network and JULIA_PKG_SERVER, or set PYOPTPROG_SETUP=mirror."
    output = _step(_RESOLVE, "juliapkg could not install the Julia packages", variables, remedy)
    executable, project = json.loads(output)
    installation = Installation("registry", Julia.at(executable), project)
    installation.julia.check_embedding()
    precompile.ensure(installation)
    precompile.ensure(installation, flux=True)
    return installation


def _step(expression: str, failure: str, variables: dict[str, str], remedy: str = "") -> str:
    command = [sys.executable, "-c", _STEP.format(expression)]
    return children.Child(command, failure, remedy, variables, shows_progress=True).run()
