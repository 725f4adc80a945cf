"""Set-up, against servers on this machine only. The slow compilations are left out."""

import os
import shutil
import socket
import subprocess
import sys
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from pathlib import Path

import pytest

from pyoptprog.runtime import SetupError, provision, sources, threads
from pyoptprog.runtime.bridge import calls, features
from pyoptprog.runtime.setup import conda, mirror, network, precompile, registry, ways
from pyoptprog.runtime.setup.installation import Installation

QUICK_SETUP = """
from pyoptprog.runtime.setup import installation, mirror, precompile, ways
installation._EMBED = precompile._COMPILE = ""
"""


@pytest.fixture
def installed(julia):
    return calls.installation()


@pytest.fixture
def empty_cache(installed, tmp_path, monkeypatch):
    """A machine with Julia on PATH, where nothing has been set up."""
    for name in list(os.environ):
        if name.upper().startswith(("PYTHON_JULIA", "PIP_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.delitem(sys.modules, "juliacall")
    monkeypatch.setenv("PATH", installed.julia.bindir, prepend=os.pathsep)
    monkeypatch.setenv("PYOPTPROG_SETUP", "mirror")
    monkeypatch.setenv("PYOPTPROG_CACHE", str(tmp_path / "cache"))
    (tmp_path / "cache").mkdir()
    return tmp_path / "cache"


@pytest.fixture
def archive(empty_cache, tmp_path):
    name = f"juliacall-{version('juliacall')}"
    (tmp_path / "Project.toml").touch()
    with tarfile.open(empty_cache / f"{name}.tar.gz", "w:gz") as file:
        file.add(tmp_path / "Project.toml", f"{name}/Project.toml")
    return empty_cache / f"{name}.tar.gz"


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.paths.append(self.path)
            self.send_response(self.server.status)
            self.end_headers()

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.paths = 200, []
        server.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def installers(empty_cache, installed, server, monkeypatch):
    """Replaces both installers. The ways in `broken` fail, and `ran` lists every attempt."""

    class Installers:
        ran, broken = [], set()

    def substitute(module, way):
        def install(parts):
            Installers.ran.append(way)
            if way in Installers.broken:
                raise SetupError(f"{way} failed.")
            return Installation(way, installed.julia, installed.project)

        monkeypatch.setattr(module, "install", install)

    substitute(mirror, "mirror")
    substitute(registry, "registry")
    monkeypatch.delenv("PYOPTPROG_SETUP")
    monkeypatch.setenv("JULIA_PKG_SERVER", server.address)
    return Installers


@pytest.mark.parametrize(
    ("status", "broken", "ran", "reason"),
    [
        (200, set(), ["registry"], "nothing blocks"),
        (401, set(), ["registry"], "nothing blocks"),
        (403, set(), ["mirror"], "cannot be reached (Forbidden)"),
        (200, {"registry"}, ["registry", "mirror"], "registry failed"),
    ],
)
def test_auto_checks_once_and_says_why(installers, server, capsys, status, broken, ran, reason):
    server.status, installers.broken = status, broken
    assert ways.prepare().way == ways.prepare().way == ran[-1]
    assert (installers.ran, server.paths) == (ran, ["/registries"])
    assert reason in capsys.readouterr().err


def test_the_check_goes_through_a_proxy(installers, server, monkeypatch):
    monkeypatch.setenv("JULIA_PKG_SERVER", "http://127.0.0.1:9")
    monkeypatch.setenv("http_proxy", server.address)
    assert network.obstacle() is None
    assert server.paths == ["http://127.0.0.1:9/registries"]


def test_the_check_gives_up_on_a_silent_server(installers, monkeypatch):
    monkeypatch.setattr(network, "_PATIENCE_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("JULIA_PKG_SERVER", f"http://127.0.0.1:{silent.getsockname()[1]}")
        assert "cannot be reached" in network.obstacle()


@pytest.fixture
def download_site(empty_cache, tmp_path, monkeypatch):
    """With no Julia on PATH, sets what a child Python does in place of opening an address."""
    monkeypatch.setenv("PATH", str(empty_cache))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.syspath_prepend(tmp_path)

    def answer(statement):
        (tmp_path / "sitecustomize.py").write_text(
            "import io, time, urllib.request\n"
            f"def urlopen(url): {statement}\n"
            "urllib.request.urlopen = urlopen"
        )

    return answer


def test_without_a_julia_the_download_site_is_asked_quietly(download_site, monkeypatch, capfd):
    monkeypatch.delenv("JULIA_PKG_SERVER", raising=False)
    download_site("return io.StringIO('{}')")
    assert network.obstacle() is None
    assert capfd.readouterr() == ("", "")


@pytest.fixture
def apple_silicon(monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    monkeypatch.delenv("PYOPTPROG_CONDA_CHANNEL", raising=False)


def assert_names_the_cause_and_juliaup(cause):
    with pytest.raises(SetupError, match=f"{cause}.*none for Darwin on arm64.*juliaup") as caught:
        ways.prepare()
    assert "PYOPTPROG_CONDA_CHANNEL" not in str(caught.value)
    assert str(caught.value).count("No usable Julia") == 1


@pytest.mark.parametrize(
    ("statement", "patience", "cause"),
    [
        ("raise OSError('certificate verify failed')", 60, "certificate verify failed"),
        ("return io.StringIO('<html>Blocked</html>')", 60, "JSONDecodeError"),
        ("time.sleep(300)", 0.1, "no answer in 0.2 seconds"),
    ],
)
def test_where_conda_forge_has_no_julia_a_blocked_site_is_named(
    download_site, apple_silicon, monkeypatch, statement, patience, cause
):
    monkeypatch.setenv("PYOPTPROG_SETUP", "auto")
    monkeypatch.delenv("JULIA_PKG_SERVER", raising=False)
    monkeypatch.setattr(network, "_PATIENCE_SECONDS", patience)
    download_site(statement)
    assert_names_the_cause_and_juliaup(f"download site cannot be reached.*{cause}")


@pytest.mark.parametrize(("status", "cause"), [(200, "connection reset"), (403, "Forbidden")])
def test_where_conda_forge_has_no_julia_the_first_failure_is_named(
    download_site, apple_silicon, archive, server, monkeypatch, status, cause
):
    server.status = status
    monkeypatch.setenv("PYOPTPROG_SETUP", "auto")
    monkeypatch.setenv("JULIA_PKG_SERVER", server.address)
    download_site("raise OSError('connection reset')")
    assert_names_the_cause_and_juliaup(cause)


def test_the_mirror_way_takes_a_julia_that_the_registry_way_downloaded(
    empty_cache, apple_silicon, installed, monkeypatch
):
    monkeypatch.setenv("PATH", str(empty_cache))
    monkeypatch.setattr("pyoptprog.runtime.setup.installation._EMBED", "")
    official = empty_cache / f"julia-official-{installed.julia.version}" / "bin"
    official.mkdir(parents=True)
    (official / "julia").symlink_to(installed.julia.executable)
    assert conda.find_julia() == installed.julia


def test_moving_to_flux_leaves_the_mirror_in_use_until_it_succeeds(installers, server, monkeypatch):
    failing, started = {"require_all", "require_flux"}, []

    def step(name):
        assert ways.existing().way == "mirror"
        if name in failing:
            failing.remove(name)
            raise SetupError(f"{name} failed.")

    monkeypatch.setattr(calls, "start_from", lambda chosen: started.append(chosen.way))
    monkeypatch.setattr(calls, "require_all", lambda: step("require_all"))
    monkeypatch.setattr(features, "require_flux", lambda: step("require_flux"))
    monkeypatch.setattr(features, "info", lambda: {"flux": True, "julia": "1", "way": started[-1]})
    server.status = 503
    assert ways.prepare().way == "mirror"
    with pytest.raises(SetupError, match="Flux cannot be installed.*JULIA_PKG_SERVER"):
        provision.set_up(flux=True)
    server.status, installers.broken = 200, {"registry"}
    for cause in "registry", "require_all", "require_flux":
        with pytest.raises(SetupError, match=f"{cause} failed"):
            provision.set_up(flux=True)
        assert ways.prepare().way == "mirror"
        installers.broken = set()
    assert "set-up: registry, with Flux" in provision.set_up(flux=True)
    assert ways.prepare().way == "registry"


@pytest.fixture
def offline_registry(empty_cache, installed, monkeypatch):
    """The registry way with the real juliapkg, which downloads nothing, and no compiling."""
    monkeypatch.setenv("PYTHON_JULIAPKG_OFFLINE", "yes")
    monkeypatch.setenv("PYOPTPROG_SETUP", "registry")
    monkeypatch.setenv("JULIA_DEPOT_PATH", f"{empty_cache.parent / 'depot'}{os.pathsep}")
    monkeypatch.setattr(precompile, "_COMPILE", "")
    monkeypatch.setattr(precompile, "_WITH_PKG", "")
    monkeypatch.setattr("pyoptprog.runtime.setup.installation._EMBED", "")


def test_the_registry_way_stands_apart_from_a_clone_and_names_a_conflict(
    offline_registry, empty_cache, installed, tmp_path, monkeypatch
):
    clone, other = tmp_path / "clone" / "pyoptprog", tmp_path / "site" / "other"
    for folder in clone, other:
        folder.mkdir(parents=True)
        (folder / "juliapkg.json").write_text('{"julia": "~1.6"}')
    monkeypatch.chdir(clone.parent)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    monkeypatch.setenv("PYTHON_JULIAPKG_EXE", str(tmp_path / "no-julia"))
    working = ways.prepare()
    assert working.julia == installed.julia
    assert Path(working.project).is_relative_to(empty_cache)
    assert working.variables["JULIA_DEPOT_PATH"].startswith(str(tmp_path / "depot"))

    monkeypatch.syspath_prepend(other.parent)
    with pytest.raises(SetupError, match=r"other.juliapkg\.json.*conflict") as caught:
        ways.prepare()
    assert "network" not in str(caught.value)
    (other / "juliapkg.json").unlink()
    assert ways.existing() == working


def test_julia_runs_from_a_folder_whose_name_is_not_ascii(
    offline_registry, installed, tmp_path, monkeypatch
):
    link = tmp_path / "José Łukasz" / "julia"
    link.parent.mkdir()
    link.symlink_to(installed.julia.executable)
    monkeypatch.setenv("PYTHON_JULIAPKG_EXE", str(link))
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    monkeypatch.setattr(conda, "find_julia", lambda: pytest.fail("it looked elsewhere"))
    assert registry._find_julia() == installed.julia


def test_any_julia_on_the_path_can_name_the_server(empty_cache, server, tmp_path, monkeypatch):
    newer = tmp_path / "julia"
    newer.write_text(f"#!/bin/sh\nprintf {server.address}")
    newer.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PYOPTPROG_CONDA_CHANNEL", f"{server.address}/channel")
    monkeypatch.delenv("JULIA_PKG_SERVER", raising=False)
    assert network.obstacle() is None
    assert server.paths == ["/registries"]


def test_a_record_whose_packages_are_gone_is_set_up_again(archive, monkeypatch):
    monkeypatch.setattr(precompile, "ensure", lambda *arguments: None)
    package = Path(ways.prepare().project).with_name("packages") / "Tables"
    shutil.rmtree(package)
    assert ways.existing() is None
    assert ways.prepare() == ways.existing()
    assert (package / "src" / "Tables.jl").exists()


def test_a_damaged_record_is_set_up_again(installers, empty_cache):
    ways.prepare()
    (record,) = empty_cache.glob("records-*/*.json")
    record.write_text(record.read_text()[:20])
    ways.prepare()
    assert installers.ran == ["registry", "registry"]


def test_a_record_of_an_unsupported_julia_is_set_up_again(installers, installed):
    earlier = replace(installed, way="mirror", julia=replace(installed.julia, version="1.11.5"))
    earlier.save(mirror.record_name())
    assert ways.prepare().julia == installed.julia
    assert installers.ran == ["registry"]


def test_an_unsupported_julia_on_the_path_is_passed_over_and_named(
    empty_cache, apple_silicon, tmp_path, monkeypatch
):
    (tmp_path / "julia").write_text("#!/bin/sh\nprintf '1.11.5\\0bin\\0julia\\0libjulia'")
    (tmp_path / "julia").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SetupError, match=r"^Julia 1.11.5 in bin is not 1.10 .* or 1.12.*juliaup"):
        conda.find_julia()


def test_a_record_of_the_first_format_opens(empty_cache, monkeypatch):
    sample = Path(__file__).parents[1] / "formats" / "installation-1.json"
    (empty_cache / "records-1").mkdir()
    (empty_cache / "records-1" / "sample.json").write_bytes(sample.read_bytes())
    monkeypatch.setattr(os.path, "exists", lambda path: True)
    assert Installation.recorded("sample").julia.release == (1, 12, 5)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("PYOPTPROG_SETUP", "miror", "auto, registry or mirror, not 'miror'"),
        ("PYTHON_JULIACALL_EXE", "julia", "Set both"),
        ("PYOPTPROG_CACHE", str(Path(__file__, "cache")), "PYOPTPROG_CACHE to a writable folder"),
    ],
)
def test_a_bad_setting_is_named(empty_cache, monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(SetupError, match=message):
        ways.prepare()


def test_thread_count(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    for chosen, share, count in [("", "", 8), ("", "2", 2), ("", "64", 8), ("3", "1", 3)]:
        monkeypatch.setenv("PYOPTPROG_THREADS", chosen)
        monkeypatch.setenv("OMP_NUM_THREADS", share)
        assert threads.count() == count
    monkeypatch.setenv("PYOPTPROG_THREADS", "0")
    with pytest.raises(SetupError, match="PYOPTPROG_THREADS"):
        threads.count()


def test_without_julia_or_conda_forge_one_line_says_what_to_supply(
    empty_cache, server, monkeypatch
):
    server.status = 404
    monkeypatch.setenv("PATH", str(empty_cache))
    monkeypatch.setenv("PYOPTPROG_CONDA_CHANNEL", f"{server.address}/channel")
    with pytest.raises(SetupError) as caught:
        ways.prepare()
    assert server.paths
    assert "Put Julia 1.10 (from 1.10.3) or 1.12 on PATH" in str(caught.value)
    assert "\n" not in str(caught.value)


def test_a_julia_that_clashes_with_pythons_libraries_is_passed_over(
    empty_cache, server, monkeypatch, capsys
):
    crash = 'raise SystemExit("libssl.so.3: version `OPENSSL_3.2.0\' not found")'
    monkeypatch.setattr("pyoptprog.runtime.setup.installation._EMBED", crash)
    server.status = 404
    monkeypatch.setenv("PYOPTPROG_CONDA_CHANNEL", f"{server.address}/channel")
    with pytest.raises(SetupError, match="conda-forge did not supply one"):
        conda.find_julia()
    assert "Python loaded an OpenSSL that is older" in capsys.readouterr().err


def test_without_the_python_index_one_line_says_what_to_supply(archive, server, monkeypatch):
    archive.unlink()
    server.status = 404
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.setenv("PIP_INDEX_URL", server.address)
    with pytest.raises(SetupError) as caught:
        ways.prepare()
    assert server.paths == ["/juliacall/"]
    assert f"copy that file to {archive}" in str(caught.value)
    assert "\n" not in str(caught.value)


def test_a_truncated_download_is_named(archive):
    archive.write_bytes(archive.read_bytes()[:50])
    with pytest.raises(SetupError, match="is damaged"):
        ways.prepare()


def test_of_two_first_runs_one_sets_up_and_the_other_waits(archive, fresh_python, tmp_path):
    hold = """
import pathlib, time
assemble = mirror._assemble
def held(*arguments):
    print("installing")
    while not pathlib.Path("go").exists():
        time.sleep(0.01)
    assemble(*arguments)
mirror._assemble = held
print(ways.prepare().project)
"""
    first = fresh_python.start(QUICK_SETUP + hold)
    assert first.stdout.readline() == "installing\n"
    second = fresh_python.start(QUICK_SETUP + hold)
    assert "waiting for another process" in second.stderr.readline()
    (tmp_path / "go").touch()
    assert fresh_python.finish(first) == fresh_python.finish(second)
    assert "compiling" not in fresh_python.stderr


@pytest.mark.parametrize("step", ["shutil.copytree", "pathlib.Path.touch", "os.fsync"])
def test_a_killed_setup_is_repaired_by_the_next_run(archive, fresh_python, step):
    stall = f"""
import os, pathlib, shutil, time
def stall(*arguments):
    print("stalled")
    time.sleep(300)
{step} = stall
ways.prepare()
"""
    victim = fresh_python.start(QUICK_SETUP + stall)
    assert victim.stdout.readline() == "stalled\n"
    victim.kill()
    victim.wait()
    assert ways.existing() is None
    fresh_python(QUICK_SETUP + "ways.prepare()")
    packages = Path(ways.existing().project).with_name("packages")
    expected = {"PythonCall", *(folder.name for folder in sources.STANDINS.iterdir())}
    assert {project.parent.name for project in packages.glob("*/Project.toml")} == expected


def test_the_standins_do_what_pythoncall_needs(installed):
    tests = Path(__file__).with_name("standins.jl")
    command = [installed.julia.executable, "--startup-file=no", "--compile=min", tests]
    subprocess.run([*command, sources.STANDINS], check=True)
