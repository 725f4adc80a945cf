"""Measurements of the lecture's problems and of bilevel tuning, beside scikit-learn and SciPy."""

import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import linprog
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import Lasso, LinearRegression, Ridge
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from pyoptprog.data.splits import Split
from pyoptprog.linear import HingeClassifier, LeastSquares, MatrixRecovery, TunedLeastSquares
from pyoptprog.linear.tuning import ValidationLoss

DATASETS = ("diabetes", "breast_cancer", "wide")
# The (l1, l2) at which each problem is measured.
PROBLEMS = {
    "least_squares": (0.0, 0.0),
    "ridge": (0.0, 0.01),
    "lasso": (0.01, 0.0),
    "hinge_l2": (0.0, 0.01),
    "hinge_l1": (0.01, 0.0),
}
GRID_POINTS = 100

Data = tuple[np.ndarray, np.ndarray]
# The coefficients and the intercept of a linear model.
Weights = tuple[np.ndarray, float]


def load(dataset: str, seed: int = 0) -> Data:
    """One of `DATASETS`, with features and targets standardised. `wide` is 100 by 500."""
    if dataset == "wide":
        X, y = mostly_noise(100, 500, 10, seed)
    else:
        loaders = {"diabetes": load_diabetes, "breast_cancer": load_breast_cancer}
        X, y = loaders[dataset](return_X_y=True)
    return scale(X), scale(y)


def mostly_noise(rows: int, features: int, informative: int, seed: int) -> Data:
    """Gaussian features, of which a few have a weight of ±1, and noise of variance 1."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, features))
    return X, X[:, :informative] @ random.choice([-1, 1], informative) + random.normal(size=rows)


def against_peer(problem: str, dataset: str, repeats: int = 1, seed: int = 0) -> dict[str, float]:
    """Solve one of `PROBLEMS` here and with its peer, and evaluate both answers in NumPy.

    `excess` is relative to the peer's objective or, where the fit is exact, to the objective at 0.
    """
    X, y = load(dataset, seed)
    l1, l2 = PROBLEMS[problem]
    hinge = problem.startswith("hinge")
    y = np.where(y > 0, 1.0, -1.0) if hinge else y
    model = (HingeClassifier if hinge else LeastSquares)(l1=l1, l2=l2)

    def objective(weights: np.ndarray, intercept: float) -> float:
        fitted = X @ weights + intercept
        losses = np.maximum(1 - y * fitted, 0) if hinge else (fitted - y) ** 2 / 2
        return float(losses.mean() + l1 * np.abs(weights).sum() + l2 * weights @ weights)

    weights, seconds = _timed(lambda: _weights_of(model.fit(X, y)), repeats)
    peer = _hinge_peer if hinge else _least_squares_peer
    peer_weights, peer_seconds = _timed(lambda: peer(X, y, l1, l2), repeats)
    ours, theirs = objective(*weights), objective(*peer_weights)
    at_zero = objective(np.zeros(X.shape[1]), 0)
    return {
        "objective": ours,
        "peer_objective": theirs,
        "excess": (ours - theirs) / (theirs if theirs > 1e-20 * at_zero else at_zero),
        "duality_gap": model.duality_gap_,
        "seconds": seconds,
        "peer_seconds": peer_seconds,
    }


def low_rank_recovery(
    size: int = 30, rank: int = 2, measurements: int = 200, trials: int = 20, seed: int = 0
) -> dict[str, float]:
    """Relative errors on random positive semi-definite matrices, from Gaussian measurements."""
    random = np.random.default_rng(seed)
    forms: dict[str, int | str | None] = {"low_rank": rank, "full": "full", "linear": None}
    errors: dict[str, list[float]] = {name: [] for name in forms}
    for _ in range(trials):
        factor = random.normal(size=(size, rank))
        truth = factor @ factor.T
        A = random.normal(size=(measurements, size, size))
        A = (A + A.transpose(0, 2, 1)) / 2
        for name, form in forms.items():
            found = MatrixRecovery(form, random_state=seed).fit(A, np.tensordot(A, truth)).matrix_
            errors[name].append(float(np.linalg.norm(found - truth) / np.linalg.norm(truth)))
    return {
        "recovered": float(np.mean(np.array(errors["low_rank"]) <= 1e-6)),
        **{f"{name}_median_error": float(np.median(values)) for name, values in errors.items()},
        **{f"{name}_worst_error": max(values) for name, values in errors.items()},
    }


def hypergradient_error(
    penalty: str, dataset: str, directions: int = 10, seed: int = 0
) -> dict[str, float]:
    """The relative distance to central differences, along random changes of every penalty."""
    X, y = load(dataset, seed)
    random = np.random.default_rng(seed)
    upper = ValidationLoss(TunedLeastSquares(penalty), X, y, [_split(len(y), seed)])
    penalties = 0.02 * np.exp(random.normal(size=X.shape[1]) / 2)
    changes = 1e-5 * penalties * random.normal(size=(directions, X.shape[1]))
    predicted = changes @ upper(penalties).gradient
    measured = [(upper(penalties + h).loss - upper(penalties - h).loss) / 2 for h in changes]
    return {"error": float(np.linalg.norm(predicted - measured) / np.linalg.norm(measured))}


def shared_tuning(penalty: str, dataset: str, trials: int = 20, seed: int = 0) -> dict[str, float]:
    """Tune one penalty on random splits, beside a grid. `excess` is relative to the grid's loss."""
    excesses, fits = [], []
    needed: list[int] = []
    for trial in range(seed, seed + trials):
        X, y = load(dataset, trial)
        split = _split(len(y), trial)
        _, grid_loss = _grid_search(penalty, X, y, split)
        model = TunedLeastSquares(penalty, cv=[split]).fit(X, y)
        excesses.append(model.validation_loss_ / grid_loss - 1)
        fits.append(len(model.loss_curve_))
        # The margin covers rounding, where both searches end at the same penalty.
        needed.extend(np.flatnonzero(model.loss_curve_ <= grid_loss * (1 + 1e-9))[:1] + 1)
    return {
        "reached": len(needed) / trials,
        "median_fits_to_reach": float(np.median(needed)) if needed else float("inf"),
        "most_fits": float(max(fits)),
        "worst_excess": max(excesses),
    }


def per_feature_tuning(
    penalty: str,
    rows: int = 300,
    features: int = 100,
    informative: int = 5,
    trials: int = 20,
    seed: int = 0,
) -> dict[str, float]:
    """Mean squared error on 5,000 fresh samples, of a penalty for each feature and of a grid.

    Both tune on the same split and are then fitted to all `rows` samples. The noise alone gives 1.
    """
    errors = []
    for trial in range(seed, seed + trials):
        all_X, all_y = mostly_noise(rows + 5000, features, informative, trial)
        X, y, split = all_X[:rows], all_y[:rows], _split(rows, trial)
        tuned = TunedLeastSquares(penalty, per_feature=True, cv=[split])
        grid, _ = _grid_search(penalty, X, y, split)
        predictions = (model.fit(X, y).predict(all_X[rows:]) for model in (tuned, grid))
        errors.append([np.mean((fitted - all_y[rows:]) ** 2) for fitted in predictions])
    ours, theirs = np.transpose(errors)
    return {
        "error": float(ours.mean()),
        "grid_error": float(theirs.mean()),
        "wins": float(np.mean(ours < theirs)),
    }


def _split(rows: int, seed: int) -> Split:
    """Two thirds of the samples for training and a third for validation."""
    order = np.random.default_rng(seed).permutation(rows)
    return order[rows // 3 :], order[: rows // 3]


def _grid_search(
    penalty: str, X: np.ndarray, y: np.ndarray, split: Split
) -> tuple[LeastSquares, float]:
    """The best of a logarithmic grid: 1e-5 to 100 for ridge, and three decades for LASSO."""
    train, held = split
    all_zero = np.abs(X[train].T @ (y[train] - y[train].mean())).max() / len(train)
    low, high = (all_zero / 1000, all_zero) if penalty == "l1" else (1e-5, 100)
    models = [LeastSquares(**{penalty: value}) for value in np.geomspace(low, high, GRID_POINTS)]
    errors = [model.fit(X[train], y[train]).predict(X[held]) - y[held] for model in models]
    losses = np.mean(np.square(errors), axis=1) / 2
    return models[losses.argmin()], float(losses.min())


def _least_squares_peer(X: np.ndarray, y: np.ndarray, l1: float, l2: float) -> Weights:
    if l1:
        return _weights_of(Lasso(alpha=l1, tol=1e-10, max_iter=10**6).fit(X, y))
    return _weights_of((Ridge(alpha=2 * len(y) * l2) if l2 else LinearRegression()).fit(X, y))


def _hinge_peer(X: np.ndarray, y: np.ndarray, l1: float, l2: float) -> Weights:
    m, d = X.shape
    if l2:
        return _weights_of(SVC(kernel="linear", C=1 / (2 * m * l2), tol=1e-10).fit(X, y))
    # The variables are the positive and negative parts of the weights, the losses, the intercept.
    signed = y[:, None] * X
    solution = linprog(
        np.r_[np.full(2 * d, l1), np.full(m, 1 / m), 0],
        A_ub=-np.c_[signed, -signed, np.eye(m), y],
        b_ub=-np.ones(m),
        bounds=[(0, None)] * (2 * d + m) + [(None, None)],
    ).x
    return solution[:d] - solution[d : 2 * d], solution[-1]


def _weights_of(model: Any) -> Weights:
    return np.ravel(model.coef_), np.ravel(model.intercept_)[0]


def _timed(run: Callable[[], Weights], repeats: int) -> tuple[Weights, float]:
    """The result of a first call, which also warms up, and the median time of `repeats` more."""
    return run(), float(np.median(timeit.repeat(run, "gc.enable()", repeat=repeats, number=1)))
