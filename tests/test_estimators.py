import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import Bounds
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import pyoptprog as op
from pyoptprog.training.options import OPTIONS
from pyoptprog.training.steps import Stepper

SMALL = op.TermSum(20, quadratic_rows=3)
# One batch holds every row, so that a weight of two is the same as a repeated row.
FULL_BATCH = {"epochs": 60, "batch_size": 10**6, "learning_rate": 0.03, "dropout": 0.0}
PROGRAMS = [
    SMALL,
    op.LogSumExp(20),
    op.QuadraticProgram(20),
    op.UnrolledDescent(20, 3),
    op.CoordinateCycling(20, 2, blocks=2),
    op.Stack(
        [op.Dense(), op.TermSum(9, constraints=[Bounds(-3, 3)]), op.Dense("identity")], [9, 4]
    ),
]
CLASSIFIERS = [*map(op.ProgramClassifier, PROGRAMS), op.PolicyClassifier(20)]


@pytest.fixture(scope="module")
def iris():
    X, labels = load_iris(return_X_y=True)
    return StandardScaler().fit_transform(X), np.array(["setosa", "versicolor", "virginica"])[
        labels
    ]


@parametrize_with_checks(
    [
        op.ProgramClassifier(SMALL, tol=1e-9, **FULL_BATCH),
        op.ProgramRegressor(SMALL, tol=1e-9, **FULL_BATCH),
        op.ProgramClassifier(),
        op.ProgramRegressor(),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def options(value):
    """Plain values, since a saved constraint comes back as the same limits in another class."""
    if hasattr(value, "get_params"):
        return type(value), options(value.get_params(deep=False))
    if isinstance(value, dict):
        return {name: options(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(options, value)]
    return (value.lb, value.ub) if isinstance(value, Bounds) else value


@pytest.mark.parametrize("model", CLASSIFIERS, ids=repr)
def test_each_kind_learns_repeats_and_survives_storage(model, iris, tmp_path):
    X, labels = iris
    model = clone(model).set_params(epochs=200, learning_rate=0.01, random_state=0).fit(X, labels)
    assert model.score(X, labels) > 0.9
    expected = model.predict_proba(X)
    np.testing.assert_allclose(expected, softmax(model.program_.solve(model.params_, X).y, axis=1))
    model.save(tmp_path / "model.npz")
    for other in (
        op.load(tmp_path / "model.npz"),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
        clone(model).fit(X, labels),
    ):
        np.testing.assert_array_equal(other.predict_proba(X), expected)
        np.testing.assert_equal(options(other), options(model))
        assert list(other.classes_) == ["setosa", "versicolor", "virginica"]


@pytest.mark.parametrize("program", PROGRAMS, ids=repr)
def test_training_is_adam_on_the_gradient_of_backward(program, iris):
    X, labels = iris[0][::5] / 4, iris[1][::5]
    options = {"schedule": "constant", "weight_decay": 0, "tol": 1e-11, "random_state": 0}
    model = op.ProgramClassifier(program, **FULL_BATCH | options)
    params = model.set_params(epochs=1, learning_rate=1e-300).fit(X, labels).params_
    scales = model.model_.state.input_scales
    first, second = dict.fromkeys(params, 0), dict.fromkeys(params, 0)
    for step in 1, 2, 3:
        solution = program.solve(params, X, tol=1e-11)
        chances = softmax(solution.y, axis=1)
        dY = (chances - (labels[:, None] == model.classes_)) / len(X)
        for name, gradient in program.backward(params, X, solution, dY)[0].items():
            gradient = gradient * params["p"] if name == "p" else gradient
            first[name] = 0.9 * first[name] + 0.1 * gradient
            second[name] = 0.999 * second[name] + 0.001 * gradient**2
            size = np.sqrt(second[name] / (1 - 0.999**step)) + 1e-8
            change = 0.01 * first[name] / (1 - 0.9**step) / size
            change = change * scales if name in ("B", "0.B") else change
            params[name] = params[name] * np.exp(-change) if name == "p" else params[name] - change
    model.set_params(epochs=3, learning_rate=0.01).fit(X, labels)
    assert model.history_[-1]["loss"] == pytest.approx(log_loss(labels, chances), rel=1e-6)
    for name, expected in params.items():
        np.testing.assert_allclose(model.params_[name], expected, atol=1e-5)


def test_sparse_and_dense_inputs_train_alike():
    X, labels = load_digits(return_X_y=True)
    X, labels = X[:200] / 16, labels[:200]
    model = op.ProgramClassifier(SMALL, epochs=2, dropout=0.2, random_state=0)
    expected = model.fit(X, labels).predict_proba(X)
    found = model.fit(sparse.csr_array(X), labels).predict_proba(sparse.csc_array(X))
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_a_pipeline_in_a_grid_search_picks_the_larger_program(iris):
    pipeline = make_pipeline(StandardScaler(), op.ProgramClassifier(op.TermSum(1), random_state=0))
    search = GridSearchCV(pipeline, {"programclassifier__program__terms": [1, 30]}, cv=2)
    assert search.fit(*iris).best_params_ == {"programclassifier__program__terms": 30}


def test_a_regressor_answers_in_the_users_units(iris):
    X = pd.DataFrame(iris[0], columns=list("abcd"))
    Y = np.c_[1e6 + 1e3 * np.sin(X.a), 1e-3 * X.b * X.c]
    model = op.ProgramRegressor(op.TermSum(60, quadratic_rows=3), random_state=0).fit(X, Y)
    assert model.score(X, Y) > 0.95
    exact, rough = model.solve(X, tol=1e-8), model.solve(X, tol=10)
    np.testing.assert_allclose(exact.y, model.predict(X), atol=1e-8)
    assert (rough.error_bound <= 10).all()
    assert (np.linalg.norm(rough.y - exact.y, axis=1) <= rough.error_bound + 1e-7).all()


def test_early_stopping_keeps_the_best_epoch():
    rng = np.random.default_rng(0)
    X, labels = rng.normal(size=(100, 20)), rng.integers(2, size=100)
    options = {"learning_rate": 0.03, "schedule": "constant", "validation_fraction": 0.3}
    model = op.ProgramClassifier(SMALL, patience=3, random_state=0, **options).fit(X, labels)
    best = np.argmin([epoch["validation_loss"] for epoch in model.history_]) + 1
    assert len(model.history_) == best + 3
    stopped = clone(model).set_params(patience=None, epochs=int(best)).fit(X, labels)
    np.testing.assert_array_equal(model.params_["B"], stopped.params_["B"])


def test_partial_fit_goes_on_after_loading(iris, tmp_path):
    model = op.ProgramClassifier(SMALL, learning_rate=0.02, random_state=0)
    model.partial_fit(iris[0][:50], iris[1][:50], classes=np.unique(iris[1]))
    model.save(tmp_path / "model.npz")
    model = op.load(tmp_path / "model.npz")
    for _ in range(30):
        model.partial_fit(*iris)
    assert len(model.history_) == 31 and model.score(*iris) > 0.9


@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))],
    ids=["copy", "pickle"],
)
def test_a_copy_keeps_the_optimizer_and_what_no_model_file_holds(duplicate, iris):
    X, Y = iris[0][:, :2], iris[0][:, 2:]
    model = op.ProgramRegressor(SMALL, epochs=2, random_state=np.random.RandomState(0)).fit(X, Y)
    model.note_ = "the user's own"
    other = duplicate(model)
    assert other.note_ == model.note_
    assert other.random_state.randint(2**31) == model.random_state.randint(2**31)
    for each in other, model:
        each.partial_fit(X, Y)
    assert len(model.history_) == 3
    np.testing.assert_array_equal(other.predict(X), model.predict(X))
    np.testing.assert_array_equal(other.covariance_, model.covariance_)


def test_the_constructor_and_the_schema_have_the_same_options():
    stated = op.ProgramClassifier().get_params() | op.ProgramRegressor().get_params()
    for name in "program", "encode", "verbose", "random_state":
        del stated[name]
    assert stated == {name: option.default for name, option in OPTIONS.items()}


@pytest.mark.parametrize("name", OPTIONS)
def test_a_bad_option_is_refused_by_its_name(name, iris):
    kind = op.ProgramClassifier if hasattr(op.ProgramClassifier, name) else op.ProgramRegressor
    with pytest.raises(ValueError, match=f"^{name} (must be|is for)"):
        kind(SMALL, **{name: -1}).fit(iris[0], np.arange(len(iris[0])) % 3)


def test_divergence_names_a_remedy_and_keeps_finite_parameters(iris):
    model = op.ProgramClassifier(op.TermSum(20, "exp"), learning_rate=1e3, random_state=0)
    with pytest.raises(FloatingPointError, match="Lower learning_rate"):
        model.fit(iris[0].astype("f"), iris[1])
    assert all(np.isfinite(array).all() for array in model.params_.values())


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_defaults_train_on_unscaled_inputs(iris, scale):
    X = (iris[0] * scale).astype("f")
    assert op.ProgramClassifier(SMALL, random_state=0).fit(X, iris[1]).score(X, iris[1]) > 0.9


def test_a_refused_fit_leaves_the_earlier_model(iris):
    model = op.ProgramClassifier(SMALL, epochs=2).fit(*iris)
    expected = model.predict_proba(iris[0])
    with pytest.raises(ValueError, match="NaN"):
        model.fit([[np.nan], [0]], [0, 1])
    np.testing.assert_array_equal(model.predict_proba(iris[0]), expected)


@pytest.mark.parametrize("model", [CLASSIFIERS[0], *CLASSIFIERS[-2:]], ids=repr)
def test_a_checkpoint_resumes_to_the_unbroken_result(model, iris, tmp_path, monkeypatch):
    model = clone(model).set_params(epochs=5, dropout=0.1, random_state=0)
    unbroken, advance = clone(model).fit(*iris), Stepper.advance

    def interrupted(stepper, *arguments):
        if len(stepper.model.state.history) == 3:
            raise KeyboardInterrupt
        return advance(stepper, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stepper, "advance", interrupted)
        model.fit(*iris, checkpoint=tmp_path / "state.npz")
    with pytest.raises(ValueError, match="other data"):
        clone(model).fit(iris[0] + 1, iris[1], checkpoint=tmp_path / "state.npz")
    resumed = clone(model).fit(*iris, checkpoint=tmp_path / "state.npz")
    assert resumed.history_[:3] == model.history_
    for name, array in unbroken.params_.items():
        np.testing.assert_array_equal(resumed.params_[name], array)


def test_a_policy_predicts_by_whole_steps(iris):
    model = op.PolicyClassifier(10, steps=4, step_size=0.5, epochs=3, random_state=0).fit(*iris)
    moves = model.solve(iris[0]).y / 0.5
    assert (moves == moves.round()).all() and set(abs(moves).sum(axis=1)) <= {0, 2, 4}


def test_nothing_that_a_prediction_keeps_goes_stale():
    X = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (40, 2)), columns=["a", "b"])
    model = op.ProgramRegressor(op.TermSum(4), encode=True, epochs=2, trials=False).fit(
        X, X["a"] ** 2
    )
    changes = [
        lambda: model.params_["b"].fill(0.5),
        lambda: model.program_.set_params(activation="logistic"),
        lambda: model.program_.set_params(constraints=[Bounds(-9, -0.5)]),
        lambda: model.program_.constraints[0].ub.fill(-1),
        lambda: model.fit(3 * X, X["b"] ** 2),
    ]
    for change in changes:
        before = model.predict(X[:1])
        change()
        fresh = pickle.loads(pickle.dumps(model)).predict(X[:1])
        assert model.predict(X[:1]) == fresh != before
