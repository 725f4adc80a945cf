"""Monotone predictions: by construction, through everything that follows training, or refused."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint
from sklearn.base import clone

import pyoptprog as op
from pyoptprog.testing import check_feasible, check_monotone

pytestmark = [
    pytest.mark.usefixtures("julia"),
    pytest.mark.filterwarnings("ignore:.*(break the constraints|far outside|did not converge)"),
]

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 3))
# The first column's true effect goes both ways, so only the rule can make a fit monotone in it.
WAVE = np.sin(3 * X[:, 0]) + X[:, 1] + 0.1 * RNG.normal(size=120)
PAIR = np.column_stack([WAVE, X[:, 2] - WAVE])
GRADES = pd.CategoricalDtype(["poor", "fair", "never seen", "good"], ordered=True)
TABLE = pd.DataFrame(
    {
        "age": np.where(np.arange(120) % 9 == 0, np.nan, 40 + 10 * X[:, 0]),
        "income": np.r_[np.exp(X[1:, 1]), 1e6],
        "grade": pd.Categorical(RNG.choice(["poor", "fair", "good", None], 120), dtype=GRADES),
        "owner": X[:, 2] > 0,
        "day": pd.to_datetime("2024-01-01") + pd.to_timedelta(RNG.integers(0, 400, 120), "D"),
        "town": RNG.choice(["a", "b", "c"], 120),
    }
)
SIGNS = {"age": 1, "income": -1, "grade": -1, "owner": 1, "day": -1}


def small(constraints=None, **options):
    return op.TermSum(12, quadratic_rows=3, constraints=constraints, **options)


def regressor(program=None, **options):
    options = {"monotonic_cst": [1, 0, 0], "epochs": 15, "random_state": 0} | options
    return op.ProgramRegressor(program or small(), **options)


def along_first_column(predict):
    """The predictions for ten samples, as the first column rises. It uses nothing of the check."""
    values = np.r_[-1e3, -30, np.linspace(-3, 3, 61), 30, 1e3]
    return np.array([predict(np.column_stack([np.full(10, v), X[:10, 1:]])) for v in values])


TASKS = {
    "squared": (op.ProgramRegressor, {}, lambda y: y),
    "two targets": (op.ProgramRegressor, {"loss": "absolute_error"}, lambda y: np.c_[y, -y]),
    "poisson": (op.ProgramRegressor, {"loss": "poisson"}, np.exp),
    "quantiles": (op.ProgramRegressor, {"loss": "quantile", "quantile": [0.2, 0.5, 0.9]}, abs),
    "classes": (op.ProgramClassifier, {}, lambda y: y > np.median(y)),
    "labels": (op.ProgramClassifier, {}, lambda y: np.c_[y > 0, y < 0.5].astype(int)),
}


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 2**16),
    task=st.sampled_from(list(TASKS)),
    signs=st.lists(st.sampled_from([-1, 0, 1]), min_size=1, max_size=4).filter(any),
    terms=st.integers(3, 80),
    quadratic_rows=st.integers(0, 4),
    activation=st.sampled_from(["q", "logistic"]),
    encode=st.booleans(),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_random_models_never_move_against_their_signs(
    seed, task, signs, terms, quadratic_rows, activation, encode, dtype
):
    rng = np.random.default_rng(seed)
    standard = rng.standard_t(2, size=(60, len(signs)))
    inputs = (standard * 10.0 ** rng.integers(-3, 4, len(signs))).astype(dtype)
    kind, options, targets = TASKS[task]
    y = targets(np.sin(2 * standard) @ rng.normal(size=len(signs)))
    program = op.TermSum(terms, activation, quadratic_rows)
    model = kind(program, monotonic_cst=signs, encode=encode, trials=False, **options)
    model.set_params(epochs=8, learning_rate=0.05, random_state=seed).fit(inputs, y)
    check_monotone(model, inputs[:8], reach=1e6)


def test_single_precision_inputs_keep_the_order_as_closely():
    model = regressor().fit(X.astype(np.float32), WAVE)
    predicted = along_first_column(lambda inputs: model.predict(inputs.astype(np.float32)))
    assert np.diff(predicted, axis=0).min() > -1e-7
    assert model.solve(X.astype(np.float32)).error_bound.max() < 1e-7


def test_the_free_model_is_not_monotone_and_the_check_says_where():
    free = regressor(monotonic_cst=None, epochs=100).fit(X, WAVE)
    assert np.diff(along_first_column(free.predict), axis=0).min() < -0.01
    with pytest.raises(AssertionError, match=r"row \d+ falls from .* as 'x0' rises from"):
        check_monotone(free, X, monotonic_cst={0: 1})
    with pytest.raises(AssertionError, match="rises from"):
        check_monotone(free.program_, free.params_, X, monotonic_cst=[0, -1, 0])
    with pytest.raises(ValueError, match="no column is monotone"):
        check_monotone(free, X)


@pytest.mark.parametrize("engine", ["native", pytest.param("flux", marks=pytest.mark.flux)])
def test_training_keeps_the_signs_and_still_learns(engine):
    rising = np.column_stack([np.tanh(2 * X[:, 0]) - X[:, 1] ** 2, WAVE])
    model = regressor(epochs=60, learning_rate=0.03, engine=engine, tol=1e-9).fit(X, rising)
    assert np.diff(along_first_column(model.predict), axis=0).min() > -1e-7
    assert np.corrcoef(model.predict(X)[:, 0], rising[:, 0])[0, 1] > 0.9
    A, B = model.params_["A"], model.params_["B"]
    assert (A * B[:, [0]] <= 0).all() and (np.count_nonzero(A, axis=1) <= 1).all()
    check_monotone(model.program_, model.params_, X[:5], monotonic_cst=[1, 0, 0])


@pytest.mark.parametrize("sign", [1, -1])
def test_the_sign_is_that_of_the_second_class(sign):
    labels = np.where(sign * (X[:, 0] + 0.5 * np.sin(5 * X[:, 0])) > 0, "yes", "no")
    model = op.ProgramClassifier(small(), monotonic_cst={0: sign}, random_state=0).fit(X, labels)
    chances = along_first_column(model.predict_proba)[..., 1]
    assert np.diff(sign * chances, axis=0).min() > -1e-7 and model.score(X, labels) > 0.85


@pytest.mark.parametrize("ramps", [True, False])
@pytest.mark.parametrize("task", ["squared", "quantiles", "classes"])
def test_a_raw_table_is_monotone_through_its_encoding_on_both_engines(task, ramps, tmp_path):
    kind, options, targets = TASKS[task]
    model = kind(small(), monotonic_cst=SIGNS, encode=True, ramps=ramps, epochs=10, **options)
    model.set_params(random_state=0).fit(TABLE, targets(WAVE))
    assert model.monotonic_cst_ == SIGNS
    model.save(tmp_path / "model.npz")
    on_numpy = op.load(tmp_path / "model.npz", engine="numpy")
    assert on_numpy.monotonic_cst == SIGNS
    for each in model, on_numpy, model.partial_fit(TABLE, targets(-WAVE)):
        check_monotone(each, TABLE.iloc[-12:])


def test_a_trend_does_not_jump_back_on_the_way_to_an_outlier():
    x = np.r_[np.linspace(0, 10, 99), 1000]
    model = regressor(monotonic_cst=[1], encode=True, trials=False).fit(x[:, None], x.clip(0, 10))
    assert np.diff(model.predict(np.linspace(-2000, 2000, 4001)[:, None])).min() > -1e-6


def test_an_ordered_category_keeps_its_order_and_other_cells_are_outside_it():
    effect = TABLE["grade"].map({"poor": 0.0, "fair": 2.0, "good": 1.0}).astype(float).fillna(-3)
    model = regressor(monotonic_cst={"grade": 1}, encode=True, epochs=60, trials=False)
    model.fit(TABLE[["grade"]], effect)
    *ordered, empty = model.predict(pd.DataFrame({"grade": [*GRADES.categories, None]}))
    assert np.diff(ordered).min() > -1e-7 and ordered[1] > 1 and empty < -2
    with pytest.warns(UserWarning, match="outside its order.*'superb'"):
        assert model.predict(pd.DataFrame({"grade": ["superb"]})) == pytest.approx(empty)
    grades = pl.Series([None if pd.isna(grade) else grade for grade in TABLE["grade"]])
    frame = pl.DataFrame({"grade": grades.cast(pl.Enum([*GRADES.categories]))})
    assert clone(model).fit(frame, effect.to_numpy()).table_.columns == model.table_.columns


def test_every_way_to_name_a_column_gives_one_model(tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    forms = [[1, 0, -1], np.array([1.0, 0, -1]), {"c": -1, " A": 1}, {0: 1, np.int64(2): -1}]
    forms.append(pd.Series({"c": -1, "a": 1, "b": 0}))
    models = [regressor(monotonic_cst=form, epochs=2).fit(frame, WAVE) for form in forms]
    for model in models:
        model.save(tmp_path / "model.npz")
        refitted = clone(op.load(tmp_path / "model.npz")).fit(frame, WAVE)
        assert refitted.monotonic_cst_ == {"a": 1, "c": -1}
        assert np.array_equal(refitted.predict(frame), models[0].predict(frame))
    check_monotone(models[0], frame[["c", "b", "a"]].iloc[:5])
    free, zeros = (regressor(monotonic_cst=form).fit(X, WAVE) for form in (None, [0, 0, 0]))
    assert np.array_equal(free.predict(X), zeros.predict(X))


def test_wide_sparse_inputs_keep_their_signs():
    wide = sparse.random_array((300, 5000), density=0.002, rng=0, format="csr")
    signs = np.resize([1, -1, 0], 5000)
    model = regressor(monotonic_cst=signs, epochs=4).fit(wide, RNG.normal(size=300))
    products = model.params_["A"] * model.params_["B"] * signs
    assert products.max() <= 0 and (model.params_["B"][:, signs != 0] == 0).any()


def test_partial_fit_keeps_the_order_and_cannot_change_it():
    model = pickle.loads(pickle.dumps(regressor().partial_fit(X, WAVE)))
    for _ in range(30):
        model.partial_fit(X, -5 * X[:, 0])
    check_monotone(model, X[:10])
    for other in None, [-1, 0, 0]:
        with pytest.raises(ValueError, match="partial_fit cannot change it"):
            model.set_params(monotonic_cst=other).partial_fit(X, WAVE)


def test_a_checkpoint_belongs_to_its_signs(tmp_path):
    path = tmp_path / "checkpoint.npz"
    first = regressor(epochs=2).fit(X, WAVE, checkpoint=path).predict(X)
    assert np.array_equal(regressor(epochs=2).fit(X, WAVE, checkpoint=path).predict(X), first)
    with pytest.raises(ValueError, match="other monotonic_cst"):
        regressor(epochs=2, monotonic_cst=None).fit(X, WAVE, checkpoint=path)


@pytest.mark.parametrize("barrier", [0, 0.01])
@pytest.mark.parametrize(
    "rules",
    [
        Bounds([-1, 0], [0.5, np.inf]),
        ["y0 <= 0.5 * x0 + x1 * x2", "-2 * y1 <= 1 - x0 / 4"],
        ["(1 + x1 * x1) * y0 <= 1", "y1 == 3 * x0 - x2"],
        op.InputConstraint([[1, 0], [0, 1]], [[-1, 0, 0], [0, 1, 0]], -1, 1),
    ],
)
def test_limits_on_single_targets_keep_the_guarantee(rules, barrier):
    model = regressor(small(rules, barrier=barrier), epochs=4).fit(X, PAIR)
    check_feasible(model, X)
    check_monotone(model, X[:10])


def test_a_known_target_moves_no_other():
    model = regressor().fit(X, PAIR)
    held = model.predict(X, known=np.c_[np.full(120, np.nan), 9 * X[:, 0]])
    np.testing.assert_allclose(held, np.c_[model.predict(X)[:, 0], 9 * X[:, 0]], atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"program": small("y0 + y1 <= 1")}, "'y0 \\+ y1 <= 1' joins several targets"),
        ({"program": small(LinearConstraint([[1, -1]], 0))}, "joins several targets"),
        ({"program": small("y0 <= 1 - x0")}, "as 'x0' rises.* moves against"),
        ({"program": small("-y1 >= x0")}, "moves against"),
        ({"program": small(op.InputConstraint([[1, 0]], [[1, 0, 0]], 0))}, "moves against"),
        ({"program": small("y0 <= x0 * x1")}, "may move against"),
        ({"program": small("y0 <= 1 / x0")}, "may move against"),
        ({"program": small("x0 * y0 <= 1")}, "may move against"),
        ({"program": small("x1 * y0 <= x0")}, "may move against"),
        ({"program": small("y0 <= -x0"), "loss": "quantile", "quantile": 0.5}, "moves against"),
        ({"program": op.LogSumExp(5)}, "needs a TermSum.*LogSumExp"),
        ({"program": op.Stack([op.Dense(), small()], [3])}, "needs a TermSum.*Stack"),
        ({"program": small(hidden=1)}, "needs hidden=0"),
        ({"program": op.TermSum(1)}, "set terms to at least 2"),
        ({"optimizer": "line_search"}, "needs optimizer='adam'"),
        ({"monotonic_cst": [1, 0]}, "has 2 signs.* 3 inputs"),
        ({"monotonic_cst": [2, 0, 0]}, "must be 1, -1 or 0, not 2"),
        ({"monotonic_cst": {"x1": "up"}}, "must be 1, -1 or 0, not 'up'"),
        ({"monotonic_cst": {"age": 1}}, "names 'age', which is not among the inputs"),
        ({"monotonic_cst": {3: 1}}, "names 3"),
        ({"monotonic_cst": {"x0": 1, 0: -1}}, "twice"),
        ({"monotonic_cst": 1}, "must be a dict of signs"),
    ],
)
def test_what_would_void_the_guarantee_is_refused_before_training(options, message):
    model = regressor(**options)
    with pytest.raises(ValueError, match=message):
        model.fit(X, PAIR)
    assert not hasattr(model, "model_")


def test_more_classes_and_unordered_text_are_refused():
    with pytest.raises(ValueError, match="second of two classes, and y has 3"):
        op.ProgramClassifier(monotonic_cst=[1, 0, 0]).fit(X, np.arange(120) % 3)
    with pytest.raises(ValueError, match=r"'town'.* have no order: .*ordered=True"):
        regressor(monotonic_cst={"town": 1}, encode=True).fit(TABLE, WAVE)


def test_a_wrapper_that_would_void_the_guarantee_is_refused():
    with pytest.raises(ValueError, match="would move together"):
        op.ConstrainedRegressor(regressor(), Bounds(0, 1)).fit(X, PAIR)
    with pytest.raises(ValueError, match="moves against"):
        op.ConstrainedRegressor(regressor(), "y0 <= -x0").fit(X, WAVE)
    with pytest.raises(ValueError, match="a list of quantiles"):
        op.ConstrainedRegressor(regressor(loss="quantile", quantile=[0.1, 0.9])).fit(X, WAVE)
    wrapped = op.ConstrainedRegressor(regressor(epochs=3), "y0 <= x0", cv=2).fit(X, WAVE)
    assert np.diff(along_first_column(wrapped.predict), axis=0).min() > -1e-7
