"""IDX files, the format of MNIST and of the image sets made in its likeness."""

import gzip
import math
import re
import struct
import zlib
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from pyoptprog.data import size_caps

MNIST = Path(__file__).parents[1] / "mnist"

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAX_DIMENSIONS = 8
_PIECE_BYTES = 2**24


def load_mnist(split: str = "train") -> tuple[np.ndarray, np.ndarray]:
    """Return MNIST's `"train"` or `"test"` images and their labels.

    Each image is a row of 784 float32 values in [0, 1]. The data ships with the package.
    """
    if split not in ("train", "test"):
        raise ValueError(f'split must be "train" or "test", not {split!r}')
    images, labels = read_labelled(find_files(MNIST)[split])
    return images.reshape(len(images), -1), labels


def source_path(source: str) -> Path:
    """The file or folder that a config's `data.source` or `data.test` names."""
    return MNIST if source == "mnist" else Path(source)


def holds_images(source: str) -> bool:
    """Whether `source` names IDX files, and not a table."""
    path = source_path(source)
    if not path.exists():
        raise FileNotFoundError(
            f"{source} does not exist: give mnist, a folder of IDX files, or a table"
        )
    return path.is_dir() or bool(re.search(r"[-.]idx\d?(-\w+)?(\.gz)?$", path.name.lower()))


def files_to_test(source: str) -> dict[str, Path]:
    """The IDX files to predict or to test on: a folder's test files, if it has any."""
    found = find_files(source_path(source))
    return found.get("test") or found["train"]


def find_files(folder: Path) -> dict[str, dict[str, Path]]:
    """Sort a folder's IDX files into "train" and "test", then into "images" and "labels".

    A single file in place of the folder counts as training images.
    """
    if not folder.is_dir():
        return {"train": {"images": folder}}
    found: dict[str, dict[str, Path]] = {}
    for path in sorted(folder.iterdir()):
        name = path.name.lower()
        if name.startswith(".") or not re.search(r"[-.]idx", name) or not path.is_file():
            continue
        split = "test" if re.search("t10k|test", name) and "train" not in name else "train"
        role = "labels" if re.search("label|idx1", name) else "images"
        first = found.setdefault(split, {}).setdefault(role, path)
        if _unpacked_name(first) != _unpacked_name(path):
            raise ValueError(
                f"{folder} has two files of {split} {role}, {first.name} and {path.name}: "
                "keep one data set in a folder"
            )
    if not found:
        raise ValueError(f"{folder} has no IDX files, such as train-images-idx3-ubyte.gz")
    for files in found.values():
        if "images" not in files:
            raise ValueError(f"{files['labels']} has no file of images beside it")
    return found


def read_labelled(files: dict[str, Path]) -> tuple[np.ndarray, np.ndarray]:
    """Read the images and labels of one split of `find_files`."""
    if "labels" not in files:
        raise ValueError(f"{files['images']} has no labels: give a folder that holds both files")
    labels = read_idx(files["labels"])
    # QMNIST follows each label with facts about its writer. One-hot labels must not pass for that.
    if labels.ndim == 2 and not ((labels >= 0).all() and (labels.sum(axis=1) == 1).all()):
        labels = labels[:, 0]
    if labels.size != len(labels) or labels.dtype.kind == "f":
        raise ValueError(
            f"{files['labels']} must hold one integer for each image, "
            f"not {labels.dtype.name} values of shape {labels.shape}"
        )
    images = read_images(files["images"])
    if len(images) != len(labels):
        raise ValueError(
            f"{files['images']} has {len(images):,} images, "
            f"but {files['labels']} has {len(labels):,} labels"
        )
    return images, labels.ravel().astype(np.int64)


def read_images(path: Path) -> np.ndarray:
    """Read images as float32 in [0, 1]: integers are divided by 255, and floats are kept."""
    pixels = read_idx(path)
    if pixels.ndim < 2:
        raise ValueError(f"{path} holds a list of numbers, such as labels, and not images")
    brightest = 1 if pixels.dtype.kind == "f" else 255
    if not 0 <= pixels.min() <= pixels.max() <= brightest:
        raise ValueError(
            f"{path} has {pixels.dtype.name} pixels from {pixels.min()} to {pixels.max()}, "
            f"and they must lie between 0 and {brightest}"
        )
    return np.divide(pixels, brightest, dtype=np.float32)


def read_idx(path: Path) -> np.ndarray:
    """Read one IDX file, gzipped or not."""
    with path.open("rb") as file:
        # Browsers unpack a download and keep its name, so the name does not tell.
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        try:
            return _read_array(path, stream)
        except (EOFError, gzip.BadGzipFile, struct.error, zlib.error) as error:
            raise ValueError(f"{path} is truncated or damaged: {error}") from error


def _read_array(path: Path, stream: BufferedIOBase) -> np.ndarray:
    zeros, code, dimensions = struct.unpack(">HBB", stream.read(4))
    if zeros or code not in _TYPES or not 1 <= dimensions <= _MAX_DIMENSIONS:
        raise ValueError(f"{path} is not an IDX file: it does not start with an IDX header")
    shape = struct.unpack(f">{dimensions}I", stream.read(4 * dimensions))
    if 0 in shape:
        raise ValueError(f"{path} has no rows or no values: its shape is {shape}")
    size_caps.check_shape(f"{path}, by its header,", shape[0], math.prod(shape[1:]))
    claimed = math.prod(shape) * np.dtype(_TYPES[code]).itemsize
    size_caps.check_bytes(path, claimed)
    # Memory grows with what the file holds, not with what its header claims.
    content = bytearray()
    while len(content) <= claimed and (piece := stream.read(_PIECE_BYTES)):
        content += piece
    if len(content) != claimed:
        held = f"only {len(content):,}" if len(content) < claimed else "more"
        raise ValueError(
            f"{path} is truncated or damaged: its header claims {claimed:,} bytes "
            f"of shape {shape}, and it holds {held}"
        )
    return np.frombuffer(content, _TYPES[code]).reshape(shape)


def _unpacked_name(path: Path) -> str:
    return path.name.lower().removesuffix(".gz").replace(".idx", "-idx")
