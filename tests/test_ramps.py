"""The code of numbers, against its formulas."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyoptprog.data import encoding as encodings
from pyoptprog.data.cells import Table
from pyoptprog.data.encoding import TableEncoding
from pyoptprog.data.matrices import Factored, expanded
from pyoptprog.data.options import DataOptions

NORMAL = np.random.default_rng(0).normal(size=400)


def fitted(**columns):
    table = Table(pd.DataFrame(columns))
    return TableEncoding.fit(table, np.arange(len(table)), [], DataOptions())[0]


def inputs(encoding, values):
    return encoding.transform(pd.DataFrame({"x": np.array(values, float)}))


def test_the_inputs_are_those_of_the_formulas():
    encoding = fitted(x=[*NORMAL, np.nan])
    (code,), x = encoding.columns, np.linspace(-12, 12, 301)
    z, knots = (x - np.median(NORMAL)) / code.scale, np.array(code.knots)
    ramps = np.clip((x[:, None] - knots[:-1]) / np.diff(knots), 0, 1) - code.means
    reach = np.ptp(NORMAL) / 2
    line = (x.clip(NORMAL.min() - reach, NORMAL.max() + reach) - NORMAL.mean()) / NORMAL.std()
    expected = np.c_[z / np.sqrt(1 + z**2 / 9), line, ramps, 0 * x]
    np.testing.assert_allclose(inputs(encoding, x), expected, atol=0.01)
    np.testing.assert_allclose(inputs(encoding, NORMAL)[:, 1:].mean(axis=0), 0, atol=1e-12)
    assert inputs(encoding, [np.nan]).tolist() == [[0] * (code.width - 1) + [1]]
    assert code.scale == pytest.approx(1, abs=0.1) and len(knots) == 26


def test_an_outlier_leaves_the_other_values_apart():
    clean, spoilt = (inputs(fitted(x=[*NORMAL, last]), NORMAL) for last in (3, 1e12))
    np.testing.assert_allclose(spoilt[:, 0], clean[:, 0])
    np.testing.assert_allclose(spoilt[:, 2:-1], clean[:, 2:-1])


def test_a_value_that_many_rows_share_gets_ramps_of_its_own():
    knots = fitted(x=[*NORMAL, *[0.0] * 100]).columns[0].knots
    assert {NORMAL[NORMAL < 0].max(), 0, NORMAL[NORMAL > 0].min()} <= set(knots)


def test_a_constant_column_tells_only_whether_it_is_empty():
    found = inputs(fitted(x=[7, np.nan] * 40), [7, 900, np.nan])
    np.testing.assert_allclose(found, [[0, 0], [0, 0], [0, 1]], atol=1e-300)


@given(
    st.lists(st.floats(allow_infinity=False), min_size=1, max_size=12),
    st.lists(st.floats(allow_infinity=False), min_size=1, max_size=5),
)
def test_any_finite_numbers_give_bounded_inputs(trained, later):
    encoding = fitted(x=[1.0, *trained * 8])
    encoding = TableEncoding.from_json(encoding.to_json())
    if encoding.columns[0].kind != "number":
        assert abs(inputs(encoding, later)).max() < 30


@pytest.mark.parametrize("kinds", [2, 600])
def test_factors_mean_the_same_as_the_full_matrix(monkeypatch, kinds):
    monkeypatch.setattr(encodings, "_SMALL_MATRIX", 0)
    columns = {"x": [*NORMAL, np.nan] * 4, "c": [f"c{n % kinds}" for n in range(1604)]}
    encoding, table = fitted(**columns), Table(pd.DataFrame(columns))
    X = encoding.encode(table, dense=False)[0]
    assert isinstance(X, Factored) and X.entries.nnz == 6 * len(table)
    np.testing.assert_allclose(
        expanded(X) @ np.eye(X.shape[1]), encoding.encode(table)[0], atol=1e-15
    )


def test_many_columns_share_a_bounded_number_of_ramps():
    assert fitted(**{f"x{k}": NORMAL for k in range(100)}).width == 100 * (2 + 5)
