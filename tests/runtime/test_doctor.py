from dataclasses import replace

import pytest
import typer
from typer.testing import CliRunner

from pyoptprog.cli import commands
from pyoptprog.runtime.bridge import calls
from pyoptprog.runtime.setup import ways

app = typer.Typer()
app.command()(commands.setup)
app.command()(commands.doctor)

pytestmark = pytest.mark.usefixtures("julia")


def test_setup_reports_the_julia_in_use(julia):
    result = CliRunner().invoke(app, ["setup"])
    assert result.exit_code == 0
    assert result.stdout.startswith(f"Julia {julia.info()['julia']} is ready")


def test_doctor_reports_a_working_installation(fresh_python, julia):
    output = fresh_python(
        "from pyoptprog.cli.commands import doctor; doctor()", PYOPTPROG_THREADS=3
    )
    facts = dict(line.split(maxsplit=1) for line in output.splitlines() if line)
    found = julia.info()
    assert facts["Threads"] == "3"
    assert facts["Julia"].startswith(found["julia"])
    assert facts["Set-up"].startswith(found["way"])
    assert facts["BLAS"].startswith(found["blas"])
    assert facts["Flux"] == ("installed" if found["flux"] else "not installed")
    assert output.endswith("No problems found.")


def test_doctor_installs_nothing(monkeypatch):
    monkeypatch.setattr(ways, "existing", lambda: None)
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 1
    assert "Problem: Julia is not set up yet. Run `pyoptprog setup`." in result.stdout


def test_doctor_says_that_the_users_own_julia_is_untested(monkeypatch):
    installed = calls.installation()
    own = replace(installed, way="own", julia=replace(installed.julia, version="1.11.5"))
    monkeypatch.setattr(ways, "existing", lambda: own)
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 0
    assert "Note: pyoptprog has not been tested on Julia 1.11.5" in result.stdout


def test_doctor_prints_a_path_that_the_code_page_cannot_spell(tmp_path, monkeypatch):
    monkeypatch.setenv("PYOPTPROG_CACHE", str(tmp_path / "Łukasz"))
    monkeypatch.setattr(ways, "existing", lambda: None)
    assert "\\u0141ukasz" in CliRunner(charset="cp1252").invoke(app, ["doctor"]).stdout


@pytest.mark.parametrize(
    ("loader", "remedy"),
    [
        ("libstdc++.so.6: version `GLIBCXX_3.4.32' not found", "LD_PRELOAD set to the libstdc++"),
        ("libcrypto.so.3: version `OPENSSL_3.3.0' not found", "Use a Python with a newer"),
    ],
)
def test_doctor_names_a_library_conflict_that_kills_the_process(
    tmp_path, monkeypatch, loader, remedy
):
    # Julia's loader prints such a message and ends the process.
    message = f"ERROR: Unable to load dependent library\nMessage: /usr/lib/{loader}\n"
    (tmp_path / "sklearn.py").write_text(
        f"import os; os.write(2, {message.encode()!r}); os._exit(1)", encoding="utf-8"
    )
    monkeypatch.syspath_prepend(tmp_path)
    result = CliRunner().invoke(app, ["doctor"])
    (problem,) = [line for line in result.stdout.splitlines() if line.startswith("Problem")]
    assert result.exit_code == 1
    assert loader in problem
    assert remedy in problem
