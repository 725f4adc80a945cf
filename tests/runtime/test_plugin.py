import pytest

RUN = """
import sys, pytest
{before}
status = pytest.main(["-rsE", "-p", "pyoptprog.testing.plugin", {options}"test_sample.py"])
print(int(status), "juliacall" in sys.modules, "numpy" in sys.modules)
"""
WITHOUT_FLUX = """
from pyoptprog.runtime.bridge import features
features.flux_available = lambda: False
features.why_no_flux = lambda: "Flux is absent"
"""
NEEDS_FLUX = "import pytest\n@pytest.mark.flux\ndef test_it(): pass"


@pytest.fixture
def run(fresh_python, tmp_path):
    def run(test, before="", options=""):
        (tmp_path / "test_sample.py").write_text(test)
        code = RUN.format(before=before, options=options)
        return fresh_python(code, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)

    return run


def test_a_run_that_uses_neither_loads_neither_julia_nor_numpy(run):
    assert run("def test_it(): pass").endswith("0 False False")


def test_without_flux_a_marked_test_is_skipped_visibly(run):
    output = run(NEEDS_FLUX, WITHOUT_FLUX)
    assert "1 skipped" in output
    assert "Flux is absent" in output


def test_require_flux_makes_that_a_failure(run):
    output = run(NEEDS_FLUX, WITHOUT_FLUX, '"--require-flux", ')
    assert output.splitlines()[-1].startswith("1 ")
    assert "Flux is absent" in output
