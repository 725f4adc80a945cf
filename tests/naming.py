import re


def steady_repr(value):
    """A test's id without addresses, so that it is the same in every process."""
    return re.sub(r" at 0x\w+", "", repr(value))
