"""Whatever has a name is matched by it: inputs, targets, labels, known outputs and rows."""

import copy
import io
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

import pyoptprog as op
from pyoptprog import names
from pyoptprog.cli import main
from pyoptprog.linear import HingeClassifier, LeastSquares, MatrixRecovery, TunedLeastSquares

pytestmark = pytest.mark.usefixtures("julia")

SMALL = op.TermSum(20, quadratic_rows=3)
X = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["price", "size"])
Y = pd.DataFrame({"top": 10 + X["price"], "bottom": X["size"] - X["price"]})
LABELS = pd.DataFrame({"late": X["price"] > 0, "lost": X["size"] > 0.5})


def regressor(**options):
    return op.ProgramRegressor(SMALL, epochs=40, random_state=0, **options)


def classifier(**options):
    return op.ProgramClassifier(SMALL, epochs=40, random_state=0, **options)


class Positional(RegressorMixin, BaseEstimator):
    """Ignores the names of columns, as some libraries do."""

    def fit(self, X, y):
        self.inner_ = Ridge().fit(np.asarray(X), y)
        return self

    def predict(self, X):
        return self.inner_.predict(np.asarray(X))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command that must end with `code`, and returns its output or its error."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments, code=0):
        capsys.readouterr()
        assert main(list(arguments)) == code
        return capsys.readouterr()[bool(code)]

    return command


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_an_input_with_the_targets_name_is_kept(table):
    frame = table(X)
    y = 1.1 * frame["price"]
    with warnings.catch_warnings(action="error"):
        assert regressor(encode=True).fit(frame, y).score(frame, y) > 0.98


def test_the_target_itself_is_left_out_with_a_warning():
    with pytest.warns(UserWarning, match="'late' of X is the target itself") as caught:
        model = classifier(encode=True).fit(X.join(LABELS["late"]), LABELS["late"].astype(int))
    assert caught[0].filename == __file__
    assert model.score(X, LABELS["late"]) > 0.9


def test_a_column_that_is_left_out_gives_a_warning():
    with pytest.warns(UserWarning, match="'key'.*identifier") as caught:
        regressor(encode=True).fit(X.assign(key=[f"k{row}" for row in X.index]), Y)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("encode", [False, True])
def test_evaluate_never_reads_an_input_as_the_target(encode, run):
    regressor(encode=encode).fit(X, 2 * X["price"]).save("model.npz")
    X.assign(later=2 * X["price"]).to_csv("new.csv", index=False)
    assert "'price' as an input" in run("evaluate", "model.npz", "new.csv", code=2)
    assert "r2: 0.9" in run("evaluate", "model.npz", "new.csv", "--set", "data.target=later")


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (regressor(), Y),
        (regressor(encode=True), Y),
        (regressor(), Y.set_axis([2024, 2023], axis=1)),
        (classifier(), LABELS),
        (op.ConstrainedRegressor(Positional(), "top >= 0"), Y),
    ],
)
def test_targets_and_inputs_go_by_name(model, y):
    model = clone(model).fit(X, y)
    expected = model.score(X, y)
    assert expected > 0.85
    for table in pd.DataFrame, pl.from_pandas, pa.table:
        assert model.score(table(X.iloc[:, ::-1]), table(y.iloc[:, ::-1])) == expected
    assert model.score(X.assign(other=1).rename(columns=str.upper), y.assign(other=1)) == expected
    with pytest.raises(ValueError, match="y has no column"):
        model.score(X, y.set_axis(["one", "two"], axis=1))
    if hasattr(model, "partial_fit"):
        swapped = copy.deepcopy(model).partial_fit(X.iloc[:, ::-1], y.iloc[:, ::-1])
        np.testing.assert_array_equal(swapped.solve(X).y, model.partial_fit(X, y).solve(X).y)


def test_a_single_target_may_have_another_name():
    model = regressor().fit(X, Y["top"])
    assert model.score(X, Y["top"].rename("actual")) == model.score(X, Y[["bottom", "top"]]) > 0.9


def test_sensitivities_follow_the_columns_as_they_are_passed():
    model = regressor().fit(X, Y)
    found = model.sensitivity(X.assign(other=1).iloc[:3, ::-1])
    np.testing.assert_array_equal(found[..., :0:-1], model.sensitivity(X[:3]))
    assert np.isnan(found[..., 0]).all()


def test_known_outputs_of_unnamed_targets_go_by_their_numbers():
    known = pd.DataFrame({"y1": Y["bottom"], "y0": Y["top"]})
    np.testing.assert_array_equal(regressor().fit(X, Y.to_numpy()).predict(X, known=known), Y)


@pytest.mark.parametrize(
    "model", [LeastSquares(), TunedLeastSquares(), HingeClassifier(), MatrixRecovery()], ids=repr
)
def test_linear_models_match_columns_and_refuse_reordered_rows(model):
    y = LABELS["late"].astype(int)
    model = clone(model).fit(X, y)
    np.testing.assert_allclose(model.predict(X.iloc[:, ::-1]), model.predict(X))
    for method in model.fit, model.score:
        with pytest.raises(ValueError, match="index of y .* in another order"):
            method(X, y[::-1])


def test_a_series_of_penalties_goes_by_name():
    named = LeastSquares(l1=pd.Series({"size": 0, "price": 100})).fit(X, Y["bottom"])
    assert named.coef_[0] == 0 and named.coef_[1] > 0.5


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (regressor(), Y),
        (regressor(encode=True), Y),
        (classifier(), LABELS),
        (op.ConstrainedRegressor(Ridge()), Y),
    ],
)
def test_rows_whose_labels_are_in_another_order_are_refused(model, y):
    model = clone(model).fit(X, y)
    weights = pd.Series(1.0, X.index)
    for name in {"fit", "partial_fit", "score"} & {*dir(model)}:
        with pytest.raises(ValueError, match=r"y\.loc\[X\.index\]"):
            getattr(model, name)(X, y[::-1])
        with pytest.raises(ValueError, match="index of sample_weight"):
            getattr(model, name)(X, y, sample_weight=weights[::-1])
    for name in {"predict", "solve"} & {*dir(model)} if y is Y else ():
        with pytest.raises(ValueError, match="index of known"):
            getattr(model, name)(X, known=Y[["top"]][::-1])


@given(st.lists(st.integers(0, 5), min_size=1, max_size=5), st.randoms())
def test_only_the_same_labels_in_another_order_are_refused(labels, random):
    shuffled = random.sample(labels, len(labels))
    first, second = pd.Series(0, labels), pd.Series(0, pd.Index(shuffled, dtype="Int64"))
    names.check_row_order(X=first, y=pd.Series(0, [label + 1 for label in shuffled]))
    if shuffled == labels:
        names.check_row_order(X=first, y=second)
    else:
        with pytest.raises(ValueError, match="another order"):
            names.check_row_order(X=first, y=second)


@pytest.mark.parametrize(
    ("model", "y"),
    [(regressor(), Y), (regressor(encode=True), Y), (classifier(encode=True), LABELS.astype(int))],
)
def test_the_command_line_matches_targets_by_name(model, y, run):
    clone(model).fit(X, y).save("model.npz")
    X.join(y).assign(renamed=y.iloc[:, 0]).to_csv("new.csv", index=False)
    first, second = y.columns
    files = "model.npz", "new.csv"
    plain = pd.read_csv(io.StringIO(run("predict", *files)))
    for name in first, "renamed":
        option = "--set", f'data.target=["{second}","{name}"]'
        found = pd.read_csv(io.StringIO(run("predict", *files, *option)))
        np.testing.assert_array_equal(found[[name, second]], plain.iloc[:, :2])
        assert run("evaluate", *files, *option).replace(name, first) == run("evaluate", *files)
    assert "one column for each" in run("predict", *files, "--set", f"data.target={second}", code=2)


def test_known_cells_are_kept_in_an_infeasible_row(run):
    program = op.TermSum(5, constraints="top >= 0")
    op.ProgramRegressor(program, epochs=2, encode=True).fit(X, Y).save("model.npz")
    X[:2].assign(top=[-3.5, 9.5]).to_csv("new.csv", index=False)
    found = pd.read_csv(io.StringIO(run("predict", "model.npz", "new.csv", "--known")))
    assert found["top"].tolist() == [-3.5, 9.5]
    assert found["converged"].tolist() == found["bottom"].notna().tolist() == [False, True]


@pytest.mark.parametrize("model", [regressor(), op.ConstrainedRegressor(Ridge())], ids=type)
def test_nullable_targets_are_scored_where_they_are_filled(model):
    y = Y.astype("Float64")
    y.iloc[:9, 0] = pd.NA
    top, bottom = (model := clone(model).fit(X, y)).predict(X).T
    expected = (r2_score(Y["top"][9:], top[9:]) + r2_score(Y["bottom"], bottom)) / 2
    assert model.score(X, y) == pytest.approx(expected)


def test_nullable_labels_are_scored_where_they_are_known():
    y = LABELS.astype("boolean")
    y.iloc[:30, 0] = y.iloc[:10, 1] = pd.NA
    right = (model := classifier().fit(X, y)).predict(X) == ~LABELS
    right.iloc[:30, 0] = True
    assert model.score(X, ~y) == pytest.approx(right[10:].all(axis=1).mean())
    single = LABELS["late"].astype("boolean")
    assert classifier().fit(X, single).score(X, single) > 0.9
