"""The parts in which OptProg's machine code is compiled, each as a Julia package of its own."""

import os
import uuid
from collections.abc import Iterable
from pathlib import Path

Part = tuple[str, ...]
"""A name that Julia's `Workloads` knows, such as `("Float32", "Reverse", "LogSumExp")`."""

_OPTPROG = uuid.UUID("714a8190-85dd-4ac5-b504-d65b9f0e69d3")


def enabled() -> bool:
    return os.environ.get("OPTPROG_PRECOMPILE") != "no"


def package(part: Part) -> str:
    return "OptProg" + "".join(part)


def with_bases(parts: Iterable[Part]) -> list[Part]:
    """The given parts and all that they depend on, with the dependencies first."""
    needed = {part[:length] for part in parts for length in range(1, len(part) + 1)}
    return sorted(needed, key=lambda part: (len(part), part))


def subject(part: Part) -> str:
    if part[0].startswith("Float"):
        what = {1: "the layers and the trainer", 2: "the reverse pass"}.get(len(part), part[-1])
        return f"{what} in {part[0].lower()}"
    return f"the {part[-1].lower()} programs"


def write(part: Part, packages: Path) -> None:
    """Write an empty package, whose precompiled image keeps what the part's workload compiles."""
    name = package(part)
    words = ", ".join(f'"{word}"' for word in part)
    needs = {package(part[:length]): _uuid(part[:length]) for length in range(len(part))}
    (packages / name / "src").mkdir(parents=True, exist_ok=True)
    (packages / name / "Project.toml").write_text(
        f'name = "{name}"\nuuid = "{_uuid(part)}"\n\n[deps]\n'
        + "".join(f'{base} = "{identity}"\n' for base, identity in needs.items())
    )
    body = f"import {', '.join(needs)}\nOptProg.Workloads.compile({words})"
    (packages / name / "src" / f"{name}.jl").write_text(f"module {name}\n{body}\nend\n")


def _uuid(part: Part) -> uuid.UUID:
    return uuid.uuid5(_OPTPROG, package(part)) if part else _OPTPROG
