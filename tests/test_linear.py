"""The lecture's problems, against scikit-learn, SciPy and closed forms."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array, random_array
from sklearn.datasets import load_breast_cancer, load_iris, make_circles
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNet, LinearRegression, Ridge
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

from pyoptprog.experiments import lecture
from pyoptprog.linear import (
    HingeClassifier,
    LeastSquares,
    MatrixRecovery,
    TunedLeastSquares,
)

pytestmark = [
    pytest.mark.usefixtures("julia"),
    pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning"),
]


def problem(rows=40, features=6, seed=0):
    X, y = lecture.mostly_noise(rows, features, min(3, features), seed)
    return X, (y > np.median(y)).astype(float)


@parametrize_with_checks(
    [
        LeastSquares(),
        LeastSquares(l1=0.01, l2=0.01),
        HingeClassifier(),
        HingeClassifier(l1=0.01),
        MatrixRecovery(),
        MatrixRecovery(rank=1),
        TunedLeastSquares("l1", per_feature=True, cv=2, max_fits=8),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("dataset", lecture.DATASETS)
@pytest.mark.parametrize("name", lecture.PROBLEMS)
def test_objectives_match_peers(name, dataset):
    assert lecture.against_peer(name, dataset)["excess"] <= 1e-6


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_both_penalties_are_an_elastic_net(fit_intercept):
    X, y = problem()
    ours = LeastSquares(l1=0.03, l2=0.01, fit_intercept=fit_intercept).fit(X + 1, y)
    peer = ElasticNet(0.05, l1_ratio=0.6, fit_intercept=fit_intercept, tol=1e-14).fit(X + 1, y)
    np.testing.assert_allclose(ours.coef_, peer.coef_, atol=1e-8)
    assert ours.intercept_ == pytest.approx(peer.intercept_)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.integers(2, 30), st.integers(1, 40), st.integers(0, 1000))
def test_penalties_for_each_feature_meet_the_optimality_conditions(rows, features, seed):
    X, y = problem(rows, features, seed)
    l1, l2 = np.random.default_rng(seed).choice([0, 0.01, 0.1], (2, features))
    model = LeastSquares(l1, l2).fit(X, y)
    residual = y - model.predict(X)
    pull = X.T @ residual / rows - 2 * l2 * model.coef_
    allowed = np.where(model.coef_ == 0, np.clip(pull, -l1, l1), l1 * np.sign(model.coef_))
    np.testing.assert_allclose(pull, allowed, atol=1e-6)
    assert abs(residual.mean()) < 1e-9


def test_an_underdetermined_fit_is_the_shortest():
    X, y = problem(10, 30)
    model = LeastSquares(fit_intercept=False).fit(X, y)
    np.testing.assert_allclose(model.coef_, np.linalg.pinv(X) @ y, atol=1e-12)


@pytest.mark.parametrize(
    "model", [LeastSquares(l1=1e-3), HingeClassifier(l1=0.01), HingeClassifier()], ids=repr
)
def test_an_early_stop_warns_and_its_gap_bounds_the_error(model):
    X, y = problem(60, 200)
    minimum = model.set_params(max_iter=200).fit(X, y).objective_
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        model.set_params(max_iter=1).fit(X, y)
    assert 0 < model.objective_ - minimum <= model.duality_gap_


X0, Y0 = problem()
DEGENERATE = {
    "repeated columns": (np.c_[X0, X0, -X0], Y0),
    "all zeros": (0 * X0, Y0),
    "constant column": (np.c_[X0, np.full(40, 0.1)], Y0),
    "separable": (X0, X0[:, 0] > 0),
    "contradictory": (np.r_[X0, X0], np.r_[Y0, 1 - Y0]),
    "mixed units": (X0 * [1e-6, 1e6, 1, 1e3, 1e-3, 1], Y0),
    "far from the origin": (X0 + 1e7, Y0),
    "unscaled": load_breast_cancer(return_X_y=True),
}


@pytest.mark.parametrize("estimator", [LeastSquares, HingeClassifier])
@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_data_converges(estimator, name):
    for l1, l2 in (0, 0), (0.01, 0), (0, 0.01), (1e-3, 1e-3), (1e3, 0):
        model = estimator(l1, l2).fit(*DEGENERATE[name])
        assert model.duality_gap_ <= 1e-8 * model.objective_ + 1e-14


@pytest.mark.parametrize("container", [np.asarray, csr_array])
@pytest.mark.parametrize("seed", range(20))
def test_the_certificate_is_about_the_predictions(seed, container):
    random = np.random.default_rng(seed)
    start, duration = 1.7e9 + random.uniform(0, 1e6, 200), random.uniform(1, 100, 200)
    X, y = np.c_[start, start + duration, duration], duration + random.normal(size=200)
    model = LeastSquares().fit(container(X), y)
    loss = np.mean((model.predict(container(X)) - y) ** 2) / 2
    independent = np.c_[start - 1.7e9, duration]
    minimum = np.mean((LinearRegression().fit(independent, y).predict(independent) - y) ** 2) / 2
    assert model.objective_ == pytest.approx(loss, rel=1e-12)
    assert loss == pytest.approx(minimum, rel=1e-6)
    assert np.abs(model.coef_).max() < 2


def one_hot(rows, levels, seed=0):
    random = np.random.default_rng(seed)
    codes = random.integers(levels, size=(rows, 2))
    X = np.c_[np.eye(levels)[codes[:, 0]], np.eye(levels)[codes[:, 1]]]
    return X, (codes[:, 0] % 2 + random.normal(size=rows) > 0.5).astype(float)


SPARSE = DEGENERATE | {"one-hot": one_hot(80, 7), "wide": one_hot(30, 40)}


@pytest.mark.parametrize("estimator", [LeastSquares, HingeClassifier])
@pytest.mark.parametrize("name", SPARSE)
def test_sparse_inputs_reach_the_dense_minimum(estimator, name):
    X, y = SPARSE[name]
    for l1, l2 in (0, 0), (0.01, 0), (0, 0.01), (1e-3, 1e-3):
        dense, sparse = (estimator(l1, l2).fit(rows, y) for rows in (X, csr_array(X)))
        assert sparse.objective_ == pytest.approx(dense.objective_, rel=1e-6, abs=1e-10)
        if l2:
            np.testing.assert_allclose(sparse.coef_, dense.coef_, atol=1e-3)


def test_a_sparse_fit_without_a_penalty_is_the_shortest():
    X, y = SPARSE["one-hot"]
    model = LeastSquares(fit_intercept=False).fit(csr_array(X), y)
    np.testing.assert_allclose(model.coef_, np.linalg.pinv(X) @ y, atol=1e-7)


@pytest.mark.parametrize(
    ("model", "peer"),
    [
        (LeastSquares(), Ridge(1e-12, solver="lsqr", tol=1e-14)),
        (LeastSquares(l2=1e-3), Ridge(2 * 4000 * 1e-3, solver="lsqr", tol=1e-14)),
        (LeastSquares(l1=2e-5), ElasticNet(2e-5, l1_ratio=1, tol=1e-9, max_iter=10**5)),
    ],
    ids=repr,
)
def test_sparse_inputs_too_large_for_a_gram_matrix(model, peer):
    random = np.random.default_rng(0)
    X = random_array((4000, 2600), density=0.004, format="csr", random_state=random)
    y = random.normal(size=4000)
    narrow = csr_array((X.data, X.indices.astype("i4"), X.indptr.astype("i4")), X.shape)
    expected = peer.fit(narrow, y).predict(X)
    np.testing.assert_allclose(model.fit(X, y).predict(X), expected, atol=1e-4)


def test_tuning_takes_sparse_inputs():
    X, y = SPARSE["one-hot"]
    dense, sparse = (TunedLeastSquares("l2", cv=2).fit(rows, y) for rows in (X, csr_array(X)))
    np.testing.assert_allclose(sparse.coef_, dense.coef_, atol=1e-6)


def test_a_negligible_l1_penalty_does_not_zero_the_hinge_weights():
    free = HingeClassifier(l2=0).fit(X0, Y0)
    # Whether rounding stops this solve short of `tol` depends on the processor.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = HingeClassifier(l1=1e-8).fit(1e8 * X0, Y0)
    assert model.objective_ == pytest.approx(free.objective_, rel=1e-4)


def test_the_l1_hinge_has_exact_zeros():
    X, y = problem(200, 20)
    support = np.flatnonzero(lecture._hinge_peer(X, 2 * y - 1, 0.1, 0)[0]).tolist()
    assert np.flatnonzero(HingeClassifier(l1=0.1).fit(X, y).coef_).tolist() == support
    assert len(support) < 10


@pytest.mark.parametrize("feature_map", [PolynomialFeatures(2), np.square])
def test_a_feature_map_separates_circles(feature_map):
    X, y = make_circles(100, factor=0.4, noise=0.05, random_state=0)
    assert HingeClassifier().fit(X, y).score(X, y) < 0.8
    assert HingeClassifier(l2=1e-3, feature_map=feature_map).fit(X, y).score(X, y) == 1


def test_each_of_several_classes_is_fitted_against_the_rest():
    X, y = load_iris(return_X_y=True)
    alone = [HingeClassifier().fit(X, y == label).coef_[0] for label in range(3)]
    np.testing.assert_allclose(HingeClassifier().fit(X, y).coef_, alone)


def low_rank(size, rank=2):
    factor = np.random.default_rng(1).normal(size=(size, rank))
    return factor @ factor.T


@pytest.mark.parametrize("rank", [None, "full", 2])
@pytest.mark.parametrize("kind", ["matrices", "vectors", "entries"])
def test_every_form_recovers_a_fully_measured_matrix(rank, kind):
    truth, random = low_rank(5), np.random.default_rng(0)
    matrices, vectors = random.normal(size=(60, 5, 5)), random.normal(size=(60, 5))
    X, y = {
        "matrices": (matrices, np.tensordot(matrices, truth)),
        "vectors": (vectors, np.einsum("ki,ij,kj->k", vectors, truth, vectors)),
        "entries": (np.transpose(np.triu_indices(5)), truth[np.triu_indices(5)]),
    }[kind]
    model = MatrixRecovery(rank, entries=kind == "entries", random_state=0).fit(X, y)
    np.testing.assert_allclose(model.matrix_, truth, atol=1e-5)
    np.testing.assert_allclose(model.predict(X), y, atol=1e-4)


def test_low_rank_recovers_what_the_linear_form_cannot():
    figures = lecture.low_rank_recovery(size=12, rank=1, measurements=50, trials=1)
    assert figures["low_rank_worst_error"] < 1e-6 and figures["linear_worst_error"] > 0.1


def test_missing_entries_are_completed():
    truth = low_rank(20)
    seen = np.argwhere(np.triu(np.random.default_rng(0).random((20, 20)) < 0.6))
    model = MatrixRecovery(2, entries=True, size=20, random_state=0)
    np.testing.assert_allclose(model.fit(seen, truth[tuple(seen.T)]).matrix_, truth, atol=1e-6)


def test_the_reported_gradient_norm_is_that_of_the_objective():
    random = np.random.default_rng(0)
    A, y = random.normal(size=(30, 4, 4)), random.normal(size=30)
    with pytest.warns(ConvergenceWarning, match="gradient norm"):
        model = MatrixRecovery(2, max_iter=1, random_state=0).fit(A, y)
    residual = model.predict(A) - y
    gradient = np.tensordot(residual, A + A.transpose(0, 2, 1), 1) @ model.factor_ / 30
    assert model.gradient_norm_ == pytest.approx(np.linalg.norm(gradient))
    assert model.objective_ == pytest.approx(residual @ residual / 60)


@pytest.mark.parametrize("value", [0.0, -1.0])
def test_zero_is_the_nearest_square_to_a_matrix_with_no_positive_part(value):
    model = MatrixRecovery(1, entries=True, random_state=0).fit([[0, 0], [1, 1]], [value, value])
    np.testing.assert_allclose(model.matrix_, 0, atol=1e-12)


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (LeastSquares(l1=-1), X0, "l1 must be a finite number of at least 0"),
        (LeastSquares(l2=[1, 2]), X0, "one for each of the 6 features"),
        (LeastSquares(l1=0.1), 1e200 * X0, "overflow"),
        (LeastSquares(max_iter=0), X0, "max_iter"),
        (HingeClassifier(l2=np.nan), X0, "l2 must be"),
        (HingeClassifier(feature_map="rbf"), X0, "feature_map must be"),
        (HingeClassifier(feature_map=lambda X: X[:3]), X0, "differ in number"),
        (MatrixRecovery(7), X0, "rank must be"),
        (MatrixRecovery(), X0.reshape(40, 2, 3), r"shape \(m, 2, 2\)"),
        (MatrixRecovery(entries=True), X0, r"shape \(m, 2\)"),
        (MatrixRecovery(entries=True), np.full((40, 2), 0.5), "0.5 is not a row or column"),
        (MatrixRecovery(entries=True, size=3), np.full((40, 2), 3), "3 is not a row or column"),
        (TunedLeastSquares("ridge"), X0, "penalty must be"),
        (TunedLeastSquares(cv=[]), X0, "at least one split"),
    ],
)
def test_bad_input_names_its_cause(model, X, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y0)
