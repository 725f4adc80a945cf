"""How much data the readers accept. Each cap is checked before the memory is allocated."""

from pathlib import Path

MAX_FILE_BYTES = 8 * 2**30
MAX_VALUES = 2**31
MAX_COLUMNS = 100_000
MAX_CATEGORIES = 10_000
# Each cell of a sheet becomes a Python object.
MAX_SHEET_CELLS = 10**8


def check_bytes(path: Path, size: int) -> None:
    """Refuse a file that is, or unpacks to, `size` bytes, if that is too many."""
    if size > MAX_FILE_BYTES:
        raise ValueError(
            f"{path} takes {size / 2**30:,.1f} GiB unpacked, "
            f"and the limit is {MAX_FILE_BYTES // 2**30} GiB"
        )


def check_shape(what: str, rows: int, columns: int, stored: int | None = None) -> None:
    """Refuse a table of this shape if it is too large. A sparse row holds `stored` values."""
    if columns > MAX_COLUMNS or rows * (stored or columns) > MAX_VALUES:
        raise ValueError(
            f"{what} has {rows:,} rows of {columns:,} columns, and the limits are "
            f"{MAX_COLUMNS:,} columns and {MAX_VALUES:,} values: use fewer rows or columns"
        )
