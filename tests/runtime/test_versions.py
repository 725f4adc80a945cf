"""Which versions of Julia set-up asks for, and where it keeps those that it downloads."""

import hashlib
import json
import os
import platform
import tarfile
import tomllib
from pathlib import Path

import pytest
import rattler
from juliapkg import install_julia
from juliapkg.compat import Compat, Version

import pyoptprog
from pyoptprog.runtime import sources
from pyoptprog.runtime.bridge import calls
from pyoptprog.runtime.setup import conda, registry
from pyoptprog.runtime.setup.installation import Julia, evaluate


@pytest.mark.parametrize(
    ("version", "supported"),
    [
        ("1.9.4", False),
        ("1.10.2", False),
        ("1.10.3", True),
        ("1.10.11", True),
        ("1.11.0", False),
        ("1.11.9", False),
        ("1.12.0", True),
        ("1.12.5", True),
        ("1.13.0", False),
    ],
)
def test_every_list_of_supported_versions_agrees(version, supported):
    declared = json.loads(Path(pyoptprog.__file__).with_name("juliapkg.json").read_bytes())
    project = tomllib.loads((sources.OPTPROG / "Project.toml").read_text(encoding="utf-8"))
    for compat in declared["julia"], project["compat"]["julia"]:
        assert (Version.parse(version) in Compat.parse(compat)) == supported
    assert Julia(version, "", "", "").is_supported == supported
    # The earliest releases of rattler that are allowed lack this class.
    if hasattr(rattler, "VersionSpec"):
        assert rattler.VersionSpec(conda._VERSIONS).matches(rattler.Version(version)) == supported


def release(folder, version):
    """Pack a stand-in for Julia, which only says its version, and describe it as the site would."""
    executable = folder / f"julia-{version}" / "bin" / "julia"
    executable.parent.mkdir(parents=True)
    executable.write_text(f"#!/bin/sh\necho julia version {version}")
    executable.chmod(0o755)
    archive = folder / f"{version}.tar.gz"
    with tarfile.open(archive, "w:gz") as file:
        file.add(executable.parents[1], f"julia-{version}")
    description = {
        "version": version,
        "url": archive.as_uri(),
        "sha256": hashlib.sha256(archive.read_bytes()).hexdigest(),
        "size": archive.stat().st_size,
        "os": install_julia.get_os(),
        "arch": install_julia.get_arch(),
        "triplet": f"{platform.machine()}-linux-gnu",
    }
    return {"stable": True, "files": [description]}


@pytest.mark.skipif(os.name != "posix", reason="the stand-in for Julia is a shell script")
def test_pythons_that_need_different_julias_each_keep_theirs(tmp_path, monkeypatch):
    site, cache, project = tmp_path / "site", tmp_path / "cache", tmp_path / "project"
    listing = {version: release(site, version) for version in ("1.10.9", "1.11.7", "1.12.5")}
    (site / "versions.json").write_text(json.dumps(listing))
    cache.mkdir()
    # What juliapkg by itself has downloaded for this Python, and other packages may use.
    earlier = project / "pyjuliapkg" / "install"
    earlier.parent.mkdir(parents=True)
    (site / "julia-1.11.7").rename(earlier)
    for name in "PYTHON_JULIAPKG_EXE", "PYTHON_JULIAPKG_OFFLINE":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PYTHON_JULIAPKG_PROJECT", str(project))
    monkeypatch.setenv("PATH", str(cache))
    monkeypatch.syspath_prepend(site)

    def find(openssl):
        (site / "sitecustomize.py").write_text(
            f"import ssl, juliapkg.install_julia\nssl.OPENSSL_VERSION_INFO = {openssl}\n"
            f"juliapkg.install_julia._julia_versions_url = {(site / 'versions.json').as_uri()!r}"
        )
        child = registry._resolver(["find", cache], "no Julia", {"PYTHONDONTWRITEBYTECODE": "1"})
        return Path(child.run().splitlines()[-1])

    newer, older = find((3, 5, 0)), find((3, 0, 0))
    assert newer.read_text().endswith("1.12.5")
    assert older.read_text().endswith("1.10.9")
    assert (earlier / "bin" / "julia").read_text().endswith("1.11.7")
    (site / "versions.json").unlink()
    assert (find((3, 5, 0)), find((3, 0, 0))) == (newer, older)
    assert sorted(cache.iterdir()) == [older.parents[1], newer.parents[1]]


def test_a_workload_runs_on_a_julia_that_lacks_the_private_names():
    source = (sources.OPTPROG / "src" / "bridge" / "keep.jl").read_text(encoding="utf-8")
    renamed = source.replace("newly_inferred", "absent")
    assert renamed != source
    code = f"{renamed}\nprint(keep(+, 1, 2))"
    assert evaluate(calls.installation().julia.executable, code) == "3"
