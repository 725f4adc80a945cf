"""`Reconciler` and `hierarchy`: the nearest allowed point, for forecasts that users have."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, nnls
from sklearn.base import clone

import pyoptprog as op
from pyoptprog.reconciliation import equations, projection

POSITIVE = Bounds(0, np.inf)


def grouped(rows=3, columns=4):
    """A total, the sums of a table's rows and of its columns, the total again, and the cells."""
    total = np.ones((1, rows * columns))
    sums = np.kron(np.eye(rows), np.ones(columns)), np.kron(np.ones(rows), np.eye(columns))
    return np.vstack([total, *sums, total, np.eye(rows * columns)])


def history(S, rows, seed=0):
    """Forecasts and actual values, of which the small ones are often zero."""
    rng = np.random.default_rng(seed)
    means = rng.lognormal(0, 1.5, S.shape[1])
    actuals = rng.poisson(means * rng.lognormal(0, 0.3, (rows, 1))) @ S.T
    return S @ means + rng.normal(size=actuals.shape) * np.sqrt(S @ means), actuals


def named(rows=30):
    bottom = ["a", "b", "c"]
    S = pd.DataFrame(np.r_[[[1, 1, 1], [1, 1, 0]], np.eye(3)], ["all", "ab", *bottom], bottom)
    return S, *(pd.DataFrame(each, columns=S.index) for each in history(S.to_numpy(), rows))


@pytest.fixture(params=["dense", "sparse"])
def without_engine(request, monkeypatch):
    """Each form of the equations, with no engine to take what pivoting leaves."""
    monkeypatch.setattr(projection, "_MOST_ENGINE_SERIES", 0)
    monkeypatch.setattr(projection, "_FEW_SERIES", 0)
    if request.param == "sparse":
        monkeypatch.setattr(equations, "_MOST_DENSE_CONSTRAINTS", 0)


@pytest.mark.parametrize("rows", [1, 2, 8, 100])
def test_equalities_alone_give_mint(rows, without_engine):
    S = grouped()
    forecasts, actuals = history(S, rows + 5)
    model = op.Reconciler(op.hierarchy(S)).fit(forecasts[5:], actuals[5:])
    weighted = np.linalg.solve(model.covariance_, S)
    expected = S @ np.linalg.solve(S.T @ weighted, weighted.T @ forecasts[:5].T)
    np.testing.assert_allclose(model.predict(forecasts[:5]), expected.T, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("rows", [6, 60])
def test_correlations_are_shrunk_by_schafer_and_strimmers_rule(rows):
    residuals = np.random.default_rng(0).normal(size=(rows, 9)).cumsum(axis=1) * np.arange(1, 10)
    spread = np.sqrt((residuals**2).mean(axis=0))
    products = np.einsum("ti,tj->tij", residuals / spread, residuals / spread)
    off = ~np.eye(9, dtype=bool)
    share = (products.var(axis=0, ddof=1) / rows)[off].sum() / (products.mean(0)[off] ** 2).sum()
    expected = ((1 - share) * products.mean(axis=0) + share * np.eye(9)) * np.outer(spread, spread)
    found = op.Reconciler().fit(0 * residuals, residuals).covariance_
    np.testing.assert_allclose(found, expected, rtol=1e-10)


def test_bounds_give_scipys_nonnegative_least_squares(without_engine):
    for seed in range(8):
        S = grouped(2 + seed % 3, 5)
        forecasts, actuals = history(S, 10 + 10 * seed, seed)
        model = op.Reconciler([op.hierarchy(S), POSITIVE]).fit(forecasts, actuals)
        root = np.linalg.inv(np.linalg.cholesky(model.covariance_))
        low = forecasts[:6] - np.arange(6)[:, None]
        y = model.predict(low)
        np.testing.assert_allclose(y, [S @ nnls(root @ S, root @ f)[0] for f in low], atol=1e-7)
        np.testing.assert_allclose(y, y[:, -S.shape[1] :] @ S.T, rtol=1e-13, atol=1e-13)
        assert y.min() == 0


@pytest.mark.filterwarnings("ignore:.*are infeasible")
@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([0, 1500]))
def test_pivoting_agrees_with_the_engine_on_random_regions(seed, most_dense):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(2, 7, 2)
    units = 10.0 ** rng.integers(-6, 7, n)
    A = rng.integers(-2, 3, (m, n))
    room = rng.choice([0, 0.5, np.inf], m)
    centre = A @ rng.uniform(0.1, 1, n)
    rules = [LinearConstraint(A / units, centre - room, centre + np.minimum(room, 1)), POSITIVE]
    errors = rng.normal(size=(20, n)) @ rng.normal(size=(n, n)) * units
    model = op.Reconciler(rules, engine="numpy").fit(0 * errors, errors)
    known = np.where(rng.random((8, n)) < 0.2, rng.random((8, n)) * units, np.nan)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(equations, "_MOST_DENSE_CONSTRAINTS", most_dense)
        patch.setattr(projection, "_MOST_ENGINE_SERIES", 0)
        patch.setattr(projection, "_FEW_SERIES", 0)
        y = model.predict(errors[:8], known=known)
    _, regions, _ = model._read(errors[:8], known, None)
    with np.errstate(all="ignore"):
        exact = projection.project_exactly(
            model.residuals_.covariance, errors[:8], regions, "numpy"
        )
    np.testing.assert_allclose(y / units, exact.y / units, atol=1e-7)


@pytest.mark.parametrize("share", [0, 0.01, 0.1])
def test_a_small_known_total_on_which_pivoting_cycles(share, without_engine):
    S = grouped(8, 9)
    forecasts, actuals = history(S, 30)
    model = op.Reconciler([op.hierarchy(S), POSITIVE]).fit(forecasts, actuals)
    known = np.where(np.arange(len(S)) == 0, share * forecasts[:5], np.nan)
    y = model.predict(forecasts[:5], known=known)[:, -72:]
    np.testing.assert_allclose(y.sum(axis=1), known[:, 0], rtol=1e-13)
    # At the nearest point, every cell above zero has the least slope.
    slopes = (y @ S.T - forecasts[:5]) @ np.linalg.solve(model.covariance_, S)
    assert y.min() == 0 and (y * (slopes - slopes.min(axis=1, keepdims=True))).max() < 1e-8


def test_known_series_stay_fixed_and_a_conflict_is_named(without_engine):
    S, forecasts, actuals = named()
    model = op.Reconciler([op.hierarchy(S), POSITIVE]).fit(forecasts, actuals)
    known = pd.DataFrame({"all": [7.1, 0, 3, np.nan], "c": [0.1, np.nan, 4, np.nan]})
    with pytest.warns(UserWarning, match="1 of 4 rows .* row 2, .*known value of all"):
        y = model.predict(forecasts[:4], known=known)
    assert y[0, 0] == 7.1 and y[0, 4] == 0.1 and y[0, 1] == pytest.approx(7, rel=1e-14)
    assert not y[1].any() and np.isnan(y[2]).all()
    np.testing.assert_allclose(y[3], model.predict(forecasts[3:4])[0])


def test_a_conflict_in_a_large_hierarchy_names_the_known_value_and_the_sum():
    S = np.r_[np.ones((1, 30)), np.eye(30)]
    model = op.Reconciler([op.hierarchy(S), Bounds(1, np.inf)]).fit(*history(S, 9))
    with pytest.warns(UserWarning, match="known value of y0; y0 == the sum of its 30 parts; y1 >="):
        model.predict(np.ones((1, 31)), known=[[5] + [np.nan] * 30])


@pytest.mark.parametrize("few_series", [0, 100])
def test_known_values_that_conflict_by_rounding_are_kept(few_series, monkeypatch):
    monkeypatch.setattr(projection, "_FEW_SERIES", few_series)
    S, forecasts, actuals = named()
    known = (np.random.default_rng(0).random((30, 3)) @ S.T).astype("float32")[["all", "ab", "c"]]
    model = op.Reconciler([op.hierarchy(S), POSITIVE], engine="numpy").fit(forecasts, actuals)
    y = model.predict(forecasts, known=known)
    np.testing.assert_array_equal(y[:, [0, 1, 4]], known)
    np.testing.assert_allclose(y, y[:, 2:] @ S.T, rtol=1e-5)


def test_rules_read_the_inputs_of_each_row(without_engine):
    S, forecasts, actuals = named()
    X = pd.DataFrame({"cash": np.linspace(0.1, 3, 30), "price": np.linspace(3, 1, 30), "day": "x"})
    model = op.Reconciler([op.hierarchy(S), POSITIVE, "price * a + b <= cash"])
    y = model.fit(forecasts, actuals).predict(forecasts, X=X)
    spent = X["price"] * y[:, 2] + y[:, 3]
    assert (spent <= X["cash"]).all() and np.isclose(spent, X["cash"]).sum() > 3
    with pytest.warns(UserWarning, match="row 1, where 'cash' is empty"):
        gappy = model.predict(forecasts, X=X.assign(cash=X["cash"].where(X.index != 1)))
    np.testing.assert_allclose(gappy, np.where(np.arange(30)[:, None] == 1, np.nan, y), atol=1e-12)
    with pytest.raises(ValueError, match="price") as caught:
        model.predict(forecasts)
    assert "as X" in caught.value.__notes__[0]
    with pytest.raises(ValueError, match="X has 5 rows"):
        model.predict(forecasts, X=X[:5])


def test_constant_series_stay_where_they_are():
    S = grouped()
    forecasts, actuals = history(S, 4)
    cells = actuals[:, -12:].copy()
    cells[:, :2] = forecasts[:, -12:-10] = [0, 1e4]
    actuals = cells @ S.T
    forecasts += np.r_[S[:-12, 1] * 1e4, np.zeros(12)]
    y = op.Reconciler([op.hierarchy(S), POSITIVE]).fit(forecasts, actuals).predict(forecasts)
    np.testing.assert_allclose(y[:, -12:-10], [[0, 1e4]] * 4, rtol=1e-5, atol=1e-9)
    np.testing.assert_allclose(y, y[:, -12:] @ S.T, rtol=1e-13, atol=1e-12)


@pytest.mark.parametrize("unit", [1e-150, 1e-6, 1e150])
def test_units_change_nothing(unit):
    S = grouped()
    forecasts, actuals = history(S, 12)
    actuals[0, 3] = np.nan
    model = op.Reconciler([op.hierarchy(S), POSITIVE], engine="numpy")
    expected = model.fit(forecasts, actuals).predict(forecasts)
    found = model.fit(forecasts * unit, actuals * unit).predict(forecasts * unit)
    np.testing.assert_allclose(found / unit, expected, atol=1e-5)


def test_empty_cells_leave_the_covariance_as_it_is():
    rng = np.random.default_rng(0)
    errors = rng.normal(size=(1500, 1)) * [1, -2, 3] + 0.3 * rng.normal(size=(1500, 3))
    gappy = np.where(rng.random(errors.shape) < 0.4, np.nan, errors)
    whole, found = (op.Reconciler().fit(0 * errors, each).covariance_ for each in (errors, gappy))
    np.testing.assert_allclose(found, whole, rtol=0.06)
    with pytest.raises(ValueError, match="actual value of 'y1'"):
        op.Reconciler().fit(0 * errors, errors * [1, np.nan, 1])


def test_thousands_of_series_take_no_square_matrix():
    S = sparse.vstack([sparse.kron(sparse.eye(4000 // k), np.ones((1, k))) for k in (4000, 10, 1)])
    forecasts, actuals = history(S, 10)
    actuals[::3, ::7] = np.nan
    tracemalloc.start()
    model = op.Reconciler([op.hierarchy(S), POSITIVE]).fit(forecasts, actuals)
    y = model.sample(forecasts[:1], 2, random_state=0)[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(y, y[:, -4000:] @ S.T, rtol=1e-12, atol=1e-12)
    assert y.min() == 0 and peak < S.shape[0] ** 2


def test_series_go_by_name_and_come_back_in_the_order_given():
    S, forecasts, actuals = named()
    expected = op.Reconciler(op.hierarchy(S.to_numpy())).fit(forecasts, actuals).predict(forecasts)
    order = [3, 0, 4, 2, 1]
    shuffled = forecasts.iloc[:, order]
    forms = S.iloc[::-1, ::-1], S.rename_axis("unique_id").reset_index(), S[:2]
    for form in (*forms, S.astype(pd.SparseDtype(float, 0))):
        model = op.Reconciler(op.hierarchy(form)).fit(shuffled, actuals.assign(other=1))
        np.testing.assert_allclose(model.predict(shuffled), expected[:, order])
        np.testing.assert_allclose(model.predict(forecasts), expected)
    known = np.tile([5.0, np.nan, np.nan, np.nan, np.nan], (30, 1))
    assert (model.predict(forecasts, known=known)[:, 0] == 5).all()


def test_a_sum_of_one_series_binds_it_where_the_bottom_rows_are_left_out():
    S, forecasts, actuals = named()
    sums = S[:2].rename({"ab": "only_c"}).assign(a=[1, 0], b=[1, 0], c=[1, 1])
    forecasts, actuals = (table.rename(columns={"ab": "only_c"}) for table in (forecasts, actuals))
    y = op.Reconciler(op.hierarchy(sums)).fit(forecasts, actuals).predict(forecasts)
    np.testing.assert_allclose(y[:, :2], y[:, 2:] @ sums.T)
    relabelled = op.hierarchy(S.add_prefix("part_"))
    assert relabelled.names == tuple(S.index)


def test_series_that_are_numbered_from_zero_go_by_their_numbers():
    S = pd.DataFrame([[1, 1], [1, 0], [0, 1]], index=[2, 0, 1])
    forecasts, actuals = map(pd.DataFrame, history(S.sort_index().to_numpy(), 9))
    y = op.Reconciler(op.hierarchy(S)).fit(forecasts, actuals).predict(forecasts)
    np.testing.assert_allclose(y[:, 2], y[:, 0] + y[:, 1])


def test_a_hierarchy_serves_a_regressor_and_its_file(julia, tmp_path):
    S, forecasts, actuals = named()
    program = op.TermSum(5, constraints=op.hierarchy(S))
    model = op.ProgramRegressor(program, epochs=2).fit(forecasts, actuals.iloc[:, ::-1])
    model.save(tmp_path / "model.npz")
    y = op.load(tmp_path / "model.npz").predict(forecasts)[:, ::-1]
    np.testing.assert_allclose(y, y[:, 2:] @ S.T)


@pytest.mark.parametrize(
    ("S", "message"),
    [
        (grouped().T, "transposed"),
        (named()[0].T, "transposed"),
        (named()[0].set_axis(list("xxabc")), "several rows named 'x'"),
        (named()[0].replace(0, np.nan), "write 0"),
        ([["a"]], "matrix of numbers"),
        ([1, 1], "rows and columns"),
    ],
)
def test_a_bad_summing_matrix_is_refused(S, message):
    with pytest.raises(ValueError, match=message):
        op.hierarchy(S)


def test_bad_forecasts_are_refused_with_the_cause():
    S, forecasts, actuals = named()
    model = op.Reconciler(op.hierarchy(S))
    for arguments, message in [
        ((forecasts, actuals[:5]), "shape"),
        ((forecasts, actuals[["a"]]), "actuals has no column"),
        ((forecasts.iloc[:, 1:], actuals), "has no column 'all'"),
        ((forecasts.assign(day=pd.Timestamp(0)), actuals), "dates in its index"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
    model.fit(forecasts, actuals)
    for table, message in [
        (forecasts.assign(d=1), "'d', which were not fitted"),
        (forecasts.to_numpy()[0], "a column for each of the 5"),
        (forecasts.assign(b=np.nan), "'b' in row 0 is empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(table)
    assert (
        model.predict(forecasts.assign(b=np.nan), known=actuals[["b"]])[:, 3] == actuals.b
    ).all()


def test_a_file_and_a_pickle_give_the_same_results_without_julia(tmp_path, fresh_python):
    S, forecasts, actuals = named()
    model = op.Reconciler([op.hierarchy(S), POSITIVE, "a <= 2 * b"]).fit(forecasts, actuals)
    expected = model.sample(forecasts, 3, random_state=0)
    model.save(tmp_path / "model.npz")
    loaded = op.load(tmp_path / "model.npz")
    for other in loaded, pickle.loads(pickle.dumps(model)), clone(loaded).fit(forecasts, actuals):
        np.testing.assert_array_equal(other.sample(forecasts, 3, random_state=0), expected)
    fresh_python(
        f"""
        import sys, numpy as np, pyoptprog as op
        model = op.load({str(tmp_path / "model.npz")!r}, engine="numpy")
        known = np.float32([[0.3, np.nan, 0.1, 0.1, 0.1]])
        assert np.isfinite(model.sample(np.ones((1, 5)), 2, known=known)).all()
        assert "juliacall" not in sys.modules
        """
    )
