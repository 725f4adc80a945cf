"""Rows with equal inputs are held out together, unless new data would repeat them."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor

import pyoptprog as op
from pyoptprog.data import splits
from pyoptprog.data.datasets import load_dataset
from pyoptprog.data.encode.matrices import expanded
from pyoptprog.data.options import DataOptions
from pyoptprog.data.splits import folds, hold_out
from pyoptprog.linear import TunedLeastSquares
from pyoptprog.runs.config import parse_config, read_values
from pyoptprog.runs.models import load_data
from pyoptprog.training import trainer, trials

pytestmark = pytest.mark.usefixtures("julia")

SMALL = op.TermSum(20, quadratic_rows=3)


def tripled(columns=8):
    """130 rows of noise, each three times, in no order, and which of the 130 each row is."""
    rng = np.random.default_rng(0)
    source = rng.permutation(390) % 130
    return rng.normal(size=(130, columns))[source], rng.integers(2, size=130)[source], source


@given(arrays(float, (12, 3), elements=st.sampled_from([0.0, -0.0, 1.0, -1.0, 0.1])))
def test_every_form_of_a_table_has_the_originals_that_comparison_finds(X):
    X = np.vstack([X, X[:3], 5 + np.eye(3)])
    equal = (X[:, None] == X).all(axis=2)
    expected = np.where(equal.sum(axis=1) ** 2 > len(X), np.arange(len(X)), equal.argmax(axis=1))
    for form in np.asfortranarray, np.float32, sparse.coo_array, pd.DataFrame:
        np.testing.assert_array_equal(splits.originals_in(form(X)), expected)


def test_text_lists_and_empty_cells_can_be_copies():
    frame = pd.DataFrame({"a": ["x", None, "x", None], "b": [[1], [2], [1], [2]], "c": np.nan})
    assert splits.originals_in(frame).tolist() == [0, 1, 0, 1]


def test_copies_of_coin_flips_give_no_confidence():
    X, y, _ = tripled()
    model = op.ProgramClassifier(encode=True, random_state=0).fit(X, y)
    fresh = np.random.default_rng(1).normal(size=(500, 8))
    # The 130 rows alone give about 0.6, and copies on both sides of the split about 0.9.
    assert model.predict_proba(fresh).max(axis=1).mean() < 0.7


@pytest.mark.parametrize(
    "model",
    [
        op.ProgramClassifier(SMALL),
        op.ProgramClassifier(SMALL, encode=True),
        op.ProgramRegressor(SMALL, validation_fraction=0.2),
    ],
    ids=["calibration", "trials", "validation"],
)
def test_no_held_out_row_has_a_copy_in_training(model, monkeypatch):
    run_epochs, shares = trainer.run_epochs, []

    def checked(model, data, validation, *options):
        if validation:
            X = expanded(data.X)
            training = {row.tobytes() for row in X[np.setdiff1d(data.rows, validation.rows)]}
            assert training.isdisjoint(row.tobytes() for row in X[validation.rows])
            shares.append(len(validation.rows) / len(data.rows))
        run_epochs(model, data, validation, *options)

    for module in trainer, trials:
        monkeypatch.setattr(module, "run_epochs", checked)
    model.set_params(epochs=3, random_state=0).fit(*tripled(2)[:2])
    assert shares and set(shares) <= {0.1, 0.2}


@pytest.mark.parametrize("options", [{}, {"encode": True}, {"validation_fraction": 0.2}], ids=str)
def test_a_truth_table_is_learned_whole_and_with_confidence(options):
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (60, 1))
    y = X[:, 0] != X[:, 1]
    model = op.ProgramClassifier(SMALL, random_state=0, **options).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X[:4])[:, 1], y[:4], atol=0.1)


def test_a_table_of_one_input_is_fitted():
    y = np.arange(240) % 4 == 0
    model = op.ProgramClassifier(SMALL, validation_fraction=0.2, patience=5, random_state=0)
    assert model.fit(np.ones((240, 2)), y).predict_proba([[1, 1]])[0, 1] == pytest.approx(
        0.25, abs=0.05
    )


def test_cross_validated_residuals_do_not_see_copies():
    X, y, _ = tripled()
    model = op.ConstrainedRegressor(KNeighborsRegressor(1)).fit(pd.DataFrame(X), y)
    # The nearest other row is a coin flip of its own, which differs half of the time.
    assert model.covariance_[0, 0] == pytest.approx(0.5, abs=0.12)


def test_penalties_are_not_tuned_on_copies():
    X, y, _ = tripled(100)
    assert 2 * TunedLeastSquares().fit(X, y).validation_loss_ > 0.9 * y.var()


@pytest.mark.parametrize("shuffle", [False, True])
def test_folds_without_copies_are_scikit_learns(shuffle):
    X = np.arange(23.0)[:, None]
    expected = KFold(5, shuffle=shuffle, random_state=0 if shuffle else None).split(X)
    np.testing.assert_equal(folds(X, 5, shuffle), list(expected))


def split(frame, folder):
    frame.to_csv(folder / "table.csv", index=False)
    data = load_dataset(DataOptions(source=str(folder / "table.csv")), 0)
    # The header is line 1.
    return data.train.places - 2, data.test.places - 2


def test_the_command_line_tests_on_no_copy_even_with_its_own_identifier(tmp_path):
    X, y, source = tripled(2)
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(key=[f"k{n}" for n in range(390)], y=y)
    kept, held = split(frame, tmp_path)
    assert len(held) == 78 and set(source[kept]).isdisjoint(source[held])


def test_the_command_line_keeps_its_split_without_copies_and_for_few_inputs(tmp_path):
    y = np.arange(300) % 2
    for inputs in np.arange(300), [f"town {n % 30}" for n in range(300)]:
        found = split(pd.DataFrame({"x": inputs, "y": y}), tmp_path)
        np.testing.assert_equal(found, hold_out(y, "classification", 0.2, 0))


def test_a_class_that_only_copies_have_keeps_a_training_row(tmp_path):
    x = np.tile(np.arange(40), 2)
    y = ["common"] * 40 + [f"rare {n}" for n in range(30)] + ["common"] * 10
    kept, held = split(pd.DataFrame({"x": x, "y": y}), tmp_path)
    assert {y[row] for row in kept} == set(y) and set(x[kept]).isdisjoint(x[held])


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """What a release that split copies apart predicted, from the files that it left."""
    shutil.copytree(Path(__file__).parent / "formats", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("copies-3.json").read_text())


@pytest.mark.parametrize("version", [2, 3])
def test_each_version_of_a_config_keeps_its_test_rows(stored, version):
    held = load_data(parse_config(read_values(Path(f"copies-{version}.toml")))).test.places - 2
    one_by_one = hold_out(pd.read_csv("copies.csv")["visits"].to_numpy(), "classification", 0.2, 0)
    assert np.array_equal(held, one_by_one[1]) == (version == 2)
    # The file has each row twice in succession.
    assert np.isin(held ^ 1, held).all() == (version == 3)


def test_a_stored_checkpoint_keeps_its_split_and_its_columns(stored, monkeypatch):
    # A checkpoint of format 3 digests its encoded table, and this one was encoded with C's `atan`.
    # With AVX-512, NumPy has one of its own, which rounds differently.
    monkeypatch.setattr(np, "arctan", np.vectorize(math.atan, otypes=[float]))
    table = pd.read_csv("copies.csv")
    options = {"epochs": 4, "validation_fraction": 0.25, "encode": True, "random_state": 0}
    model = op.ProgramRegressor(op.TermSum(3), **options)
    model.fit(table, 2 * table["a"], checkpoint="copies-checkpoint-3.npz")
    np.testing.assert_allclose(model.predict(table[:4]), stored["fit"], atol=1e-6)
