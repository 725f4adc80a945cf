"""How notes, warnings, errors and figures are printed."""

import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import typer

from pyoptprog.runtime.process import streams_preserved

# What a shell reports for a program that SIGPIPE ended.
_CLOSED_PIPE = 141


@contextmanager
def whole_output() -> Iterator[None]:
    """Wait for a slow reader, end quietly if the reader leaves, and raise any other failure."""
    try:
        with streams_preserved(blocking=True):
            yield
            print(end="", flush=True)
    except OSError as error:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:
                # Otherwise Python would flush again as it exits, and print a traceback.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if isinstance(error, BrokenPipeError):
            raise typer.Exit(_CLOSED_PIPE) from None
        raise


@contextmanager
def plain_messages() -> Iterator[None]:
    """Send the package's notes and any warning to standard error, a line each."""
    log = logging.getLogger("pyoptprog")
    handler, level = logging.StreamHandler(sys.stderr), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def one_line(error: BaseException) -> str:
    """The message of `error`, without line breaks or control characters."""
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    elif isinstance(error, MemoryError):
        text = f"out of memory: use fewer rows or a smaller model. {error}"
    else:
        text = getattr(error, "format_message", error.__str__)()
    # The carets under a mistake in a constraint make no sense on one line, so they are dropped.
    text = "; ".join([re.sub(r"\n.*\n +\^+", "", text), *getattr(error, "__notes__", [])])
    return "".join(filter(str.isprintable, " ".join(text.split())))


def print_figures(figures: Mapping[str, Any], prefix: str = "") -> None:
    """Print `name: value` lines. The figures of a constraint or a target follow its name."""
    for name, value in figures.items():
        if name == "constraints":
            for each in value:
                audit = dict(each)
                constraint = audit.pop("constraint")
                print_figures(audit, f"{constraint!a} ")
        elif isinstance(value, list):
            print_figures({name: ", ".join(map(str, value))} if value else {}, prefix)
        elif not isinstance(value, Mapping):
            print(f"{prefix}{name}: {f'{value:.6g}' if isinstance(value, float) else value}")
        elif len(value) > 1:
            for target, target_figures in value.items():
                print_figures(target_figures, f"{target!a} ")


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {one_line(Warning(message))}", file=sys.stderr)
