"""The names by which rules and messages refer to targets and inputs."""

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from pyoptprog.names import fold, listed


@dataclass(frozen=True)
class Columns:
    """The targets or the inputs. Without `names`, a column is called `prefix` and its position."""

    prefix: str
    count: int | None
    names: tuple[str, ...] | None = None

    @classmethod
    def from_json(cls, prefix: str, stored: Sequence[str] | int | None) -> "Columns":
        """From the columns' names, or else their number."""
        if isinstance(stored, Sequence):
            return cls(prefix, len(stored), tuple(stored))
        return cls(prefix, stored)

    def name(self, place: int) -> str:
        return self.names[place] if self.names else f"{self.prefix}{place}"

    def find_exact(self, name: str) -> list[int]:
        return [place for place in self.find_folded(name) if self.name(place) == name]

    def find_folded(self, name: str) -> list[int]:
        """The columns that have this name but for letter case, spaces and Unicode form."""
        return self._places.get(fold(name), [])

    def find_numbered(self, name: str) -> list[int]:
        """The column that a name such as `x3` stands for, if there is one."""
        found = re.fullmatch(f"{self.prefix}(0|[1-9][0-9]{{0,9}})", name)
        return [int(found[1])] if found and int(found[1]) < (self.count or math.inf) else []

    def find_matching(self, pattern: str) -> list[tuple[int, tuple[str, ...]]]:
        """The columns whose folded names match `pattern`, each with what its wildcards stand for.

        `*` stands for any text, and `?` for one character.
        """
        fixed = [re.escape(part).replace(r"\?", "(.)") for part in fold(pattern).split("*")]
        # Taking the first place that fits for each middle part loses no match, and cannot explode.
        middle = "".join(f"(?>(.*?){part})" for part in fixed[1:-1])
        expression = re.compile(fixed[0] + middle + (f"(.*){fixed[-1]}" if fixed[1:] else ""))
        matches = (expression.fullmatch(fold(self.name(at))) for at in range(self.count or 0))
        return [(place, match.groups()) for place, match in enumerate(matches) if match]

    @functools.cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names or ()):
            places.setdefault(fold(name), []).append(place)
        return places

    def __str__(self) -> str:
        if self.names or self.count == 1:
            return listed(self.names or [self.name(0)])
        last = f"to {self.name(self.count - 1)}" if self.count else "and so on"
        return f"{self.name(0)} {last}"


def quoted(name: str) -> str:
    """`name` as a rule must spell it."""
    return name if name.isidentifier() else f"`{name.replace('`', '``')}`"
