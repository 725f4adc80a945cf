"""Model files: NumPy arrays and one JSON header in a zip archive, with no pickle."""

import json
import math
import os
import secrets
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from pyoptprog._version import __version__

FORMAT_VERSION = 4
MAX_FILE_BYTES = 16 * 2**30

StrPath = str | os.PathLike[str]
Arrays = dict[str, np.ndarray]

_HEADER = "header"
_MEMBERS = "archive_members"
# Deflate cannot shrink data more than 1032-fold.
_MOST_GROWTH = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
_MODULES = {
    "PolicyClassifier": "estimators.policy",
    "ProgramClassifier": "estimators.classifier",
    "ProgramRegressor": "estimators.regressor",
    "Theory": "logic",
}
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    KeyError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
)


class UntrustedCodeError(ValueError):
    """The file holds Julia source, and the caller has not agreed to run it."""


class UnsupportedError(ValueError):
    """The model is sound, but the NumPy engine cannot do what is asked."""


@contextmanager
def atomic_write(path: StrPath) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only once it is whole and on disk."""
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {path.parent} does not exist")
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        # The caller knows the file by its final name.
        if error.strerror and error.filename in (None, str(partial)):
            raise type(error)(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write(path: StrPath, kind: str, header: Mapping[str, Any], arrays: Arrays) -> None:
    """Store `arrays` and the JSON values of `header` as a model of class `kind`."""
    fields = {"format_version": FORMAT_VERSION, "pyoptprog": __version__, "kind": kind, **header}
    # A damaged directory can hide members, and no checksum covers it.
    fields[_MEMBERS] = sorted(arrays)
    text = json.dumps(fields, default=_plain)
    members = {_HEADER: np.frombuffer(text.encode(), np.uint8), **arrays}
    # Unlike np.savez this refuses objects in every NumPy, and equal models give equal bytes.
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in members.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, np.asarray(array), allow_pickle=False)


def read(path: StrPath) -> tuple[dict[str, Any], Arrays]:
    """Return the header and the arrays of a model file."""
    with open(path, "rb") as file:
        try:
            arrays = _read_arrays(file)
            header = json.loads(arrays.pop(_HEADER).tobytes())
            version = int(header["format_version"])
            if lost := set(header.pop(_MEMBERS, ())) - arrays.keys():
                raise KeyError(min(lost))
        except _DAMAGE as error:
            raise _damaged(path, error) from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}: upgrade pyoptprog"
        )
    return header, arrays


def load(path: StrPath, *, allow_code: bool = False, engine: str = "julia") -> Any:
    """Open a model written by its `save` method.

    A model with a `FluxProgram` holds Julia source that runs when the model is used. Such a
    file opens only with `allow_code=True`: pass that only for files that you trust.

    With `engine="numpy"` the model predicts and solves without Julia, and cannot train or give
    derivatives. A model that this engine does not cover is refused here.
    """
    if engine not in ("julia", "numpy"):
        raise ValueError(f"engine must be 'julia' or 'numpy', not {engine!r}")
    header, arrays = read(path)
    try:
        kind = header["kind"]
        if kind not in _MODULES:
            raise ValueError(f"this release has no model of the kind {kind!r}")
        if engine == "numpy" and kind not in ("ProgramClassifier", "ProgramRegressor"):
            raise UnsupportedError(f"only Julia runs a {kind}: load it without the NumPy engine")
        model_class = getattr(import_module(f"pyoptprog.{_MODULES[kind]}"), kind)
        options = {"on_numpy": True} if engine == "numpy" else {}
        return model_class._restore(header, arrays, allow_code=allow_code, **options)
    except (UnsupportedError, UntrustedCodeError):
        raise
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise _damaged(path, error) from error


def _damaged(path: StrPath, error: Exception) -> ValueError:
    cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
    return ValueError(f"{path} is truncated, damaged or not a pyoptprog model file: {cause}")


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(f"a model file cannot hold {value!r}: use numbers, text and lists")


def _read_arrays(file: IO[bytes]) -> Arrays:
    """Read each member once its claimed size is known to fit, so no claim is ever allocated."""
    size = os.fstat(file.fileno()).st_size
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if sum(member.file_size for member in members) > MAX_FILE_BYTES:
            raise ValueError(f"its arrays exceed the limit of {MAX_FILE_BYTES // 2**30} GiB")
        for member in members:
            if member.compress_type not in _MOST_GROWTH:
                raise ValueError(f"{member.filename} is compressed by an unknown method")
            with archive.open(member) as stream:
                np.lib.format.read_magic(stream)
                shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
                claimed = stream.tell() + math.prod(shape) * dtype.itemsize
            if claimed != member.file_size or claimed > _MOST_GROWTH[member.compress_type] * size:
                raise ValueError(f"{member.filename} claims a size that it does not hold")
            # Opened again, since a seek can switch the archive's checksum off.
            with archive.open(member) as stream:
                array = np.lib.format.read_array(stream, allow_pickle=False)
            arrays[member.filename.removesuffix(".npy")] = array
    return arrays
