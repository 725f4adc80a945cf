"""Choosing one of the three ways to set Julia up."""

from pyoptprog.runtime import cache, mirror
from pyoptprog.runtime.installation import Installation


def prepare() -> Installation:
    name = mirror.record_name()
    if found := Installation.recorded(name):
        return found
    with cache.locked("setup"):
        if not (found := Installation.recorded(name)):
            found = mirror.install()
            found.save(name)
    return found
