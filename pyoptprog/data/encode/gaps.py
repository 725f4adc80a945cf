"""The cells that encoding a table could not take at face value, and the notes that report them."""

from dataclasses import dataclass, field

from pyoptprog.names import listed


@dataclass
class Gaps:
    """The empty and unfamiliar cells of a table, by column name.

    `empty` counts the empty cells, and `newly_empty` those in columns that had none in training.
    `unseen` lists the categories that training did not see, and `unordered` those that a column's
    order lacks. `far` counts the numbers that lie far outside the training range.
    """

    empty: dict[str, int] = field(default_factory=dict)
    newly_empty: dict[str, int] = field(default_factory=dict)
    unseen: dict[str, list[str]] = field(default_factory=dict)
    unordered: dict[str, list[str]] = field(default_factory=dict)
    far: dict[str, int] = field(default_factory=dict)

    def count_empty(self, name: str, count: int, expected: bool) -> None:
        """Record a column's empty cells, which are `expected` if training had some too."""
        if count:
            self.empty[name] = int(count)
        if count and not expected:
            self.newly_empty[name] = int(count)

    def notes(self, where: str) -> list[str]:
        """Sentences that report all gaps. `where` names the samples, as in "the test rows"."""
        notes = self._unfamiliar_values(where)
        if self.empty:
            notes.append(f"Empty cells filled in {where}: {_by_column(self.empty)}.")
        return notes

    def surprises(self, where: str) -> list[str]:
        """Sentences that report only the cells that are unlike any in training."""
        notes = self._unfamiliar_values(where)
        if self.newly_empty:
            notes.append(
                f"Empty cells in {where}, where training had none, count as an average value: "
                f"{_by_column(self.newly_empty)}."
            )
        return notes

    def _unfamiliar_values(self, where: str) -> list[str]:
        notes = [
            f"Column {name!r} has unseen categories in {where}, which count as the average "
            f"category: {listed(values)}."
            for name, values in self.unseen.items()
        ]
        notes += [
            f"Column {name!r} has categories outside its order in {where}, which count as empty "
            f"cells: {listed(values)}."
            for name, values in self.unordered.items()
        ]
        if self.far:
            notes.append(
                f"Values in {where} lie far outside the training range, and their predictions "
                f"extrapolate: {_by_column(self.far)}."
            )
        return notes


def _by_column(counts: dict[str, int]) -> str:
    texts = [f"{count:,} in {name!r}" for name, count in counts.items()]
    more = f" and {len(texts) - 8:,} more columns" if len(texts) > 8 else ""
    return ", ".join(texts[:8]) + more
