"""The pytest plugin. It imports the runtime only for tests that ask for Julia or Flux."""

from types import ModuleType

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("pyoptprog").addoption(
        "--require-flux",
        action="store_true",
        help="fail tests marked `flux` where Flux is absent, instead of skipping them",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "flux: the test needs Flux, and is skipped without it")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("flux") is None:
        return
    from pyoptprog.runtime.bridge.features import flux_available, require_flux, why_no_flux

    if flux_available():
        require_flux()
        return
    reason = why_no_flux()
    if item.config.getoption("require_flux"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def julia() -> ModuleType:
    """Start Julia, once for the whole run, and give `pyoptprog.runtime`."""
    from pyoptprog import runtime

    runtime.start()
    return runtime
