import gzip
import hashlib
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyoptprog as op
from pyoptprog.data.read import idx

PIXELS = np.arange(24, dtype=np.uint8).reshape(4, 2, 3) * 10
LABELS = np.array([3, 7, 7, 200], np.uint8)


def idx_bytes(array, code=0x08):
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


def test_mnist_is_the_published_data():
    credit = (idx.MNIST / "CREDIT.md").read_text()
    for path in idx.MNIST.glob("*.gz"):
        digest = hashlib.md5(gzip.decompress(path.read_bytes())).hexdigest()
        assert f"`{path.stem}` | `{digest}`" in credit
    X, labels = op.load_mnist("test")
    assert (X.shape, X.dtype, X.min(), X.max()) == ((10_000, 784), np.float32, 0, 1)
    assert labels[:5].tolist() == [7, 2, 1, 0, 4]
    with pytest.raises(ValueError, match="'valid'"):
        op.load_mnist("valid")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("images", "labels", "split"),
    [
        ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "train"),
        ("t10k-images.idx3-ubyte.gz", "t10k-labels.idx1-ubyte.gz", "test"),
        ("emnist-letters-TEST-images-idx3-ubyte", "emnist-letters-TEST-labels-idx1-ubyte", "test"),
        ("images.idx", "labels.idx", "train"),
    ],
)
def test_a_folder_is_read_whatever_its_names(tmp_path, pack, images, labels, split):
    (tmp_path / images).write_bytes(pack(idx_bytes(PIXELS)))
    (tmp_path / labels).write_bytes(pack(idx_bytes(LABELS)))
    (tmp_path / f"._{images}").write_bytes(b"left by macOS")
    X, y = idx.read_labelled(idx.find_files(tmp_path)[split])
    np.testing.assert_allclose(X, PIXELS / 255, rtol=1e-6)
    assert y.tolist() == LABELS.tolist()


def test_the_first_of_several_label_columns_is_the_label(tmp_path):
    files = {"images": tmp_path / "images.idx", "labels": tmp_path / "labels.idx"}
    files["images"].write_bytes(idx_bytes(PIXELS))
    files["labels"].write_bytes(idx_bytes(np.c_[LABELS, [9000] * 4].astype(">i4"), 0x0C))
    assert idx.read_labelled(files)[1].tolist() == LABELS.tolist()
    files["labels"].write_bytes(idx_bytes(np.eye(4, dtype=np.uint8)))
    with pytest.raises(ValueError, match="one integer for each image"):
        idx.read_labelled(files)


def test_a_file_may_lie_beside_its_archive_but_not_beside_another_set(tmp_path):
    for name in ["train-images.idx3-ubyte", "train-images-idx3-ubyte.gz"]:
        (tmp_path / name).touch()
    assert list(idx.find_files(tmp_path)) == ["train"]
    (tmp_path / "other-train-images-idx3-ubyte").touch()
    with pytest.raises(ValueError, match="two files of train images"):
        idx.find_files(tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "truncated"),
        (b"<html>404</html>", "not an IDX file"),
        (idx_bytes(PIXELS)[:-1], "claims 24 bytes .* only 23"),
        (idx_bytes(PIXELS) + b"\0", "holds more"),
        (gzip.compress(idx_bytes(PIXELS), mtime=0)[:-9], "truncated"),
        (idx_bytes(PIXELS[:0]), "no rows"),
        (idx_bytes(PIXELS[:3]), "3 images, but .* 4 labels"),
        (idx_bytes(LABELS), "not images"),
        (idx_bytes(np.full((4, 2), np.nan, ">f4"), 0x0D), "from nan"),
        (struct.pack(">HBB3I", 0, 8, 3, 2**32 - 1, 28, 28), "limits"),
        (struct.pack(">HBB3I", 0, 8, 3, 2_000_000, 28, 28), "only 0"),
    ],
)
def test_a_bad_file_is_refused_without_allocating_its_claim(tmp_path, content, cause):
    files = {"images": tmp_path / "images.idx", "labels": tmp_path / "labels.idx"}
    files["images"].write_bytes(content)
    files["labels"].write_bytes(idx_bytes(LABELS))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"images.idx.*{cause}"):
            idx.read_labelled(files)
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(packed=st.booleans(), data=st.data())
def test_a_mutated_file_gives_its_own_content_or_an_error(tmp_path_factory, packed, data):
    content = bytearray(gzip.compress(idx_bytes(PIXELS), mtime=0) if packed else idx_bytes(PIXELS))
    start = data.draw(st.integers(0, len(content)))
    content[start : start + data.draw(st.integers(0, 60))] = data.draw(st.binary(max_size=4))
    path = tmp_path_factory.getbasetemp() / "mutated.idx"
    path.write_bytes(content)
    try:
        array = idx.read_idx(path)
    except ValueError as error:
        assert "mutated.idx" in str(error)
    else:
        assert np.array_equal(array, PIXELS) if packed else idx_bytes(array, content[2]) == content
