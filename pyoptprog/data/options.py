"""The options that say how a table is read: the `[data]` section of a config."""

import codecs
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

Task = Literal["classification", "regression"]


def _as_names(value: Any) -> list[Any]:
    items = value if isinstance(value, list) else [value]
    return [str(item) if isinstance(item, int | float) else item for item in items]


Names = Annotated[list[str], BeforeValidator(_as_names)]


class Section(BaseModel):
    """A part of a config. Unknown keys and values of another type are refused."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, frozen=True)


class DataOptions(Section):
    """Where the data is, how its files are written, and what its columns mean."""

    source: str | None = None
    test: str | None = None
    test_fraction: float = Field(default=0.2, ge=0, lt=1)
    dtype: Literal["float32", "float64"] | None = None

    target: Names = []
    task: Task | None = None
    ignore: Names = []
    categorical: Names = []
    ordered: dict[str, Names] = {}
    missing: Names = []

    encoding: str = "utf-8"
    separator: str | None = Field(default=None, pattern=r"^[\t !#-~]$")
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    skip_rows: int = Field(default=0, ge=0)
    skip_footer: int | None = Field(default=None, ge=0)
    sheet: Annotated[str, BeforeValidator(str)] | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
            return codecs.lookup(name).name
        except LookupError as error:
            raise ValueError(f"{name!r} is not a text encoding") from error
