"""What compiled code depends on in this machine."""

import os
import platform
from contextlib import suppress


def kind() -> str:
    """The target that Julia is told to compile for, or else this processor's instructions."""
    if (target := os.environ.get("JULIA_CPU_TARGET", "native")) != "native":
        return target
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith(("flags", "Features")):
                return line
    return platform.machine() + platform.processor()
