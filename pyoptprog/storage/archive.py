"""The container of a model file: NumPy arrays and one JSON header in a zip archive, no pickle."""

import json
import math
import os
import zipfile
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from pyoptprog._version import __version__
from pyoptprog.files import StrPath, atomic_write

FORMAT_VERSION = 7
MAX_FILE_BYTES = 16 * 2**30

Arrays = dict[str, np.ndarray]
Header = dict[str, Any]

_HEADER = "header"
_MEMBERS = "archive_members"
# Deflate cannot shrink data more than 1032-fold.
_MOST_GROWTH = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}


def write(path: StrPath, kind: str, header: Mapping[str, Any], arrays: Arrays) -> None:
    """Store `arrays` and the JSON values of `header` as a model of class `kind`."""
    fields = {"format_version": FORMAT_VERSION, "pyoptprog": __version__, "kind": kind, **header}
    # A damaged directory can hide members, and no checksum covers it.
    fields[_MEMBERS] = sorted(arrays)
    text = json.dumps(fields, default=_as_json)
    members = {_HEADER: np.frombuffer(text.encode(), np.uint8), **arrays}
    # Unlike np.savez this refuses objects in every NumPy, and equal models give equal bytes.
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in members.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, np.asarray(array), allow_pickle=False)


def read(path: StrPath) -> tuple[Header, Arrays]:
    """Return the header and the arrays of a model file, as its release stored them."""
    with open(path, "rb") as file:
        try:
            arrays = _read_arrays(file)
            header = json.loads(arrays.pop(_HEADER).tobytes())
            version = int(header["format_version"])
            if lost := set(header.pop(_MEMBERS, ())) - arrays.keys():
                raise KeyError(min(lost))
        except MemoryError:
            raise
        except Exception as error:
            # zipfile, zlib, NumPy and json report damage by a dozen types of exception.
            raise damaged(path, error) from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}: upgrade pyoptprog"
        )
    return header, arrays


def damaged(path: StrPath, error: Exception) -> ValueError:
    cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
    return ValueError(f"{path} is truncated, damaged or not a pyoptprog model file: {cause}")


def _as_json(value: Any) -> Any:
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
