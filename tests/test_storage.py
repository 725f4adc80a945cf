import io
import json
import tracemalloc
import zipfile
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyoptprog as op
from pyoptprog import storage
from pyoptprog.storage import moved

ARRAYS = {"file": np.arange(6.0).reshape(2, 3), "0.b": np.ones(5, np.float32)}


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    path = tmp_path_factory.mktemp("storage") / "model.npz"
    storage.write(path, "ProgramClassifier", {"classes": np.array(["é", "b"])}, ARRAYS)
    return path.read_bytes()


def test_numpy_alone_opens_a_model_file(content):
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        header = json.loads(archive["header"].tobytes())
        np.testing.assert_array_equal(archive["file"], ARRAYS["file"])
    assert (header["format_version"], header["classes"]) == (7, ["é", "b"])


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, content):
    path = tmp_path / "model.npz"
    path.write_bytes(content)
    with pytest.raises(ValueError, match="[Oo]bject"):
        storage.write(path, "ProgramClassifier", {}, {"A": np.array([{}])})
    assert path.read_bytes() == content
    assert list(tmp_path.iterdir()) == [path]


def test_a_newer_or_foreign_file_is_refused(tmp_path):
    path = tmp_path / "model.npz"
    storage.write(path, "ProgramClassifier", {"format_version": 8}, {})
    with pytest.raises(ValueError, match="version 8.*upgrade"):
        storage.load(path)
    storage.write(path, "Forest", {}, {})
    with pytest.raises(ValueError, match="no model of the kind 'Forest'"):
        storage.load(path)
    np.savez(path, header=np.array([{}]))
    with pytest.raises(ValueError, match="not a pyoptprog model"):
        storage.load(path)


def test_an_array_that_claims_more_than_it_holds_is_not_allocated(tmp_path):
    path = tmp_path / "model.npz"
    with zipfile.ZipFile(path, "w") as archive, archive.open("A.npy", "w") as member:
        claim = {"descr": "<f8", "fortran_order": False, "shape": (10**4, 10**5)}
        np.lib.format.write_array_header_1_0(member, claim)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="A.npy claims a size"):
            storage.read(path)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_a_mutated_file_gives_the_original_or_an_error(tmp_path_factory, content, data):
    mutated = bytearray(content)
    start = data.draw(st.integers(0, len(content)))
    patch = data.draw(st.binary(max_size=4))
    mutated[start : start + data.draw(st.sampled_from([len(patch), 0, len(content)]))] = patch
    path = tmp_path_factory.getbasetemp() / "mutated.npz"
    path.write_bytes(mutated)
    try:
        header, arrays = storage.read(path)
    except ValueError as error:
        assert "mutated.npz" in str(error)
    else:
        assert header["classes"] == ["é", "b"]
        np.testing.assert_equal(arrays, ARRAYS)


@pytest.mark.usefixtures("julia")
def test_a_program_that_is_defined_again_comes_back_as_its_present_class(tmp_path):
    for _ in range(2):

        class Redefined(op.TermSum):
            pass

        model = op.ProgramClassifier(Redefined(3), epochs=1).fit([[0.0], [1.0]], [0, 1])
        model.save(tmp_path / "model.npz")
        assert type(op.load(tmp_path / "model.npz").program) is Redefined


def test_a_module_that_moved_serves_only_pickles():
    """Its stand-in can be imported, so an import that was left behind would go unnoticed."""
    package = Path(op.__file__).parent
    source = "".join(path.read_text(encoding="utf-8") for path in package.rglob("*.py"))
    for name in moved.MOVED:
        assert not (package / f"{name.replace('.', '/')}.py").exists()
        assert f"pyoptprog.{name} " not in source
    with pytest.raises(ModuleNotFoundError):
        import_module("pyoptprog.data.never_existed")
