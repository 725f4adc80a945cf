import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
REQUIREMENTS = """
import json, juliapkg.deps
from pyoptprog.runtime import sources

julia, packages = juliapkg.deps.find_requirements()
paths = {package.name: package.path for package in packages}
assert {"Flux", "PythonCall"} <= set(paths)
assert juliapkg.deps.Version.parse("1.10.4") in julia
assert juliapkg.deps.Version.parse("1.11.5") not in julia
assert juliapkg.deps.Version.parse("1.13.0") not in julia
assert sources.OPTPROG.samefile(paths["OptProg"])
print(sources.OPTPROG)
"""


def test_juliapkg_finds_optprog_in_a_checkout(fresh_python):
    found = fresh_python(REQUIREMENTS, PYTHONPATH=ROOT).splitlines()[-1]
    assert Path(found).samefile(ROOT / "julia")


def test_the_wheel_holds_the_julia_code_where_juliapkg_finds_it(fresh_python, tmp_path):
    pytest.importorskip("hatchling")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = wheel.namelist()
        wheel.extractall(site)
    assert len(names) == len(set(names))
    code = [*ROOT.glob("julia/*/**/*.jl"), *ROOT.glob("pyoptprog/**/*.jl")]
    for file in (file.relative_to(ROOT) for file in code):
        expected = file.as_posix().replace("julia/", "pyoptprog/julia/", 1)
        assert (expected in names) == (file.parts[1] != "test"), file
    found = fresh_python(REQUIREMENTS, PYTHONPATH=site).splitlines()[-1]
    assert Path(found).samefile(site / "pyoptprog" / "julia")
