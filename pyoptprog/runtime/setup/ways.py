"""Choosing one of the three ways to set Julia up."""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import ModuleType

from pyoptprog.runtime.errors import NoJuliaError, SetupError
from pyoptprog.runtime.setup import cache, mirror, registry, remedies
from pyoptprog.runtime.setup.installation import Installation, Julia
from pyoptprog.runtime.setup.parts import Part

_WAYS = {"auto": (registry, mirror), "registry": (registry,), "mirror": (mirror,)}


def choice() -> str:
    chosen = os.environ.get("PYOPTPROG_SETUP") or "auto"
    if chosen not in _WAYS:
        raise SetupError(f"PYOPTPROG_SETUP must be auto, registry or mirror, not {chosen!r}.")
    return chosen


def existing() -> Installation | None:
    """The environment to start from, if there is one. This writes nothing."""
    records = (Installation.recorded(way.record_name()) for way in _WAYS[choice()])
    return _own() or next(filter(None, records), None)


def prepare(parts: Collection[Part] = ()) -> Installation:
    """The environment to start from, which one process sets up while any others wait.

    A new set-up compiles `parts` in parallel with its other steps.
    """
    if found := existing():
        return found
    with cache.locked("setup"):
        if found := existing():
            return found
        return _choose(parts) if choice() == "auto" else _install(_WAYS[choice()][0], parts)


@contextmanager
def trying_with_flux() -> Iterator[Installation]:
    """Give the user's own environment, or else the registry's, which is installed if need be.

    A new one is recorded only once the block has succeeded. Until then, and after any failure,
    other runs start from the mirror install.
    """
    from pyoptprog.runtime.setup import network

    if found := _own() or Installation.recorded(registry.record_name()):
        yield found
        return
    with cache.locked("setup"):
        if obstacle := network.obstacle():
            raise SetupError(
                f"Flux cannot be installed: {obstacle}. Set JULIA_PKG_SERVER or HTTPS_PROXY. "
                "Everything that does not need Flux works without it."
            )
        found = Installation.recorded(registry.record_name()) or registry.install(())
        yield found
        found.save(registry.record_name())


def _own() -> Installation | None:
    """The user's own Julia environment, which is used as it is and never edited."""
    if juliacall := sys.modules.get("juliacall"):
        if "lib" not in juliacall.CONFIG:
            raise SetupError(
                "juliacall is imported but did not start Julia. If Julia started this Python, "
                "use the Julia package OptProg directly."
            )
        executable, project = juliacall.CONFIG["exepath"], juliacall.CONFIG["project"]
    else:
        executable, project = _option("exe"), _option("project")
    if not executable and not project:
        return None
    if not executable or not project:
        raise SetupError("Set both PYTHON_JULIACALL_EXE and PYTHON_JULIACALL_PROJECT, or neither.")
    if not os.path.exists(project):
        raise SetupError(f"PYTHON_JULIACALL_PROJECT is {project}, which does not exist.")
    return Installation("own", Julia.at(executable), os.path.abspath(project))


def _option(name: str) -> str | None:
    """One of juliacall's options, from `python -X` or from the environment."""
    return sys._xoptions.get(f"juliacall-{name}") or os.getenv(f"PYTHON_JULIACALL_{name.upper()}")


def _choose(parts: Collection[Part]) -> Installation:
    from pyoptprog.runtime.setup import network

    obstacle = network.obstacle()
    if obstacle is None:
        cache.notify("setting up from Julia's registry, since nothing blocks Julia's servers")
        try:
            return _install(registry, parts)
        except NoJuliaError:
            # The mirror way would only look in the same places again.
            raise
        except SetupError as error:
            obstacle = str(error).rstrip(".")
    cache.notify(f"{obstacle}. Setting up from mirrors instead, without Flux.")
    with remedies.following(f"{obstacle}. Setting up from mirrors failed too:"):
        return _install(mirror, parts)


def _install(way: ModuleType, parts: Collection[Part]) -> Installation:
    # The record is written last, so a run that fails or is killed changes nothing that is in use.
    installation = way.install(parts)
    installation.save(way.record_name())
    return installation
