"""The code of numbers, against its formulas."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyoptprog.data.encode import encoding as encodings
from pyoptprog.data.encode.encoding import TableEncoding
from pyoptprog.data.encode.few_rows import FewRowsEncoder
from pyoptprog.data.encode.matrices import Factored, expanded
from pyoptprog.data.options import DataOptions
from pyoptprog.data.read.table import Table

NORMAL = np.random.default_rng(0).normal(size=400)


def fitted(**columns):
    table = Table(pd.DataFrame(columns))
    return TableEncoding.fit(table, np.arange(len(table)), [], DataOptions())[0]


def inputs(encoding, values):
    return encoding.transform(pd.DataFrame({"x": np.array(values, float)}))


def test_the_inputs_are_those_of_the_formulas():
    encoding = fitted(x=[*NORMAL, np.nan])
    (code,), x = encoding.columns, np.linspace(-12, 12, 301)
    inside, knots = x.clip(NORMAL.min(), NORMAL.max()), np.array(code.knots)
    beyond = (x - inside) / np.ptp(NORMAL)
    z = (inside - np.median(NORMAL)) / code.scale
    first = z / np.sqrt(1 + z**2 / 9)
    first += beyond * np.ptp(first)
    line = (x - NORMAL.mean()) / NORMAL.std()
    ramps = np.clip((x[:, None] - knots[:-1]) / np.diff(knots), 0, 1) - code.means
    expected = np.c_[first, line, ramps, np.maximum(-beyond, 0), np.maximum(beyond, 0), 0 * x]
    np.testing.assert_allclose(inputs(encoding, x), expected, atol=0.01)
    np.testing.assert_allclose(inputs(encoding, NORMAL)[:, 1:].mean(axis=0), 0, atol=1e-12)
    assert inputs(encoding, [np.nan]).tolist() == [[0] * (code.width - 1) + [1]]
    assert code.scale == pytest.approx(1, abs=0.1) and len(knots) == 26


def test_an_outlier_leaves_the_other_values_apart():
    clean, spoilt = (inputs(fitted(x=[*NORMAL, last]), NORMAL) for last in (3, 1e12))
    np.testing.assert_allclose(spoilt[:, 0], clean[:, 0])
    np.testing.assert_allclose(spoilt[:, 2:-3], clean[:, 2:-3])


@pytest.mark.parametrize("wild", [[1e12], [-999] * 5, [-50, 80, 1e6]])
def test_wild_values_lie_outside_the_extent_and_have_no_trend(wild):
    encoding = fitted(x=[*NORMAL, *wild])
    (code,) = encoding.columns
    assert (code.extent.low, code.extent.high) == (NORMAL.min(), NORMAL.max())
    assert not inputs(encoding, [*NORMAL, *wild])[:, code.trend_inputs].any()
    found = inputs(encoding, NORMAL.max() + np.ptp(NORMAL) * np.array([1, 2]))
    np.testing.assert_allclose(found[:, code.trend_inputs], [[0, 1], [0, 2]])


def test_a_value_far_outside_is_warned_of_and_one_that_overflows_is_refused():
    encoding = fitted(x=NORMAL)
    with pytest.warns(UserWarning, match="far outside the training range.*2 in 'x'"):
        inputs(encoding, [0, 5, 1e3, -1e9])
    with pytest.raises(ValueError, match="row 1, column 'x'.*too far"):
        inputs(encoding, [0, 1e300])


@pytest.mark.parametrize("trained", [NORMAL, NORMAL[:20], NORMAL > 0, [*NORMAL, 1e4]])
def test_the_slopes_are_those_of_central_differences_on_the_ends_too(trained):
    encoding = fitted(x=np.array(trained, float))
    (code,) = encoding.columns
    ends = code.extent.low, code.extent.high
    x = np.array([ends[0] - 2, *ends, 0.3, ends[1] + 2, *code.knots[3:5]])
    expected = (inputs(encoding, x + 1e-6) - inputs(encoding, x - 1e-6)) / 2e-6
    each_input = np.eye(code.width)[:, None].repeat(len(x), axis=1)
    found = encoding.pull(Table(pd.DataFrame({"x": x})), each_input, {})
    np.testing.assert_allclose(found[..., 0].T, expected, atol=1e-5)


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
@pytest.mark.filterwarnings("ignore:Values in the table")
def test_training_inputs_are_bounded_and_later_ones_finite_or_refused(trained, later):
    trained = [1.0, *trained * 8]
    encoding = TableEncoding.model_validate(fitted(x=trained).model_dump())
    (code,) = encoding.columns
    if code.kind != "number":
        assert abs(inputs(encoding, trained)).max() < 30
        assert not inputs(encoding, trained)[:, code.trend_inputs].any()
        try:
            assert np.isfinite(inputs(encoding, later) ** 2).all()
        except ValueError as error:
            assert "too far" in str(error) and not min(trained) <= min(later) <= max(later) <= max(
                trained
            )


@pytest.mark.parametrize("kinds", [2, 600])
def test_factors_mean_the_same_as_the_full_matrix(monkeypatch, kinds):
    monkeypatch.setattr(encodings, "_SMALL_MATRIX", 0)
    columns = {"x": [*NORMAL, np.nan] * 4, "c": [f"c{n % kinds}" for n in range(1604)]}
    encoding, table = fitted(**columns), Table(pd.DataFrame(columns))
    X = encoding.encode(table, dense=False)[0]
    assert isinstance(X, Factored) and X.entries.data.all()
    # A sample stores two smooth inputs, the two knots about its value, and its category.
    assert np.diff(X.entries.indptr).max() == 5
    np.testing.assert_allclose(
        expanded(X) @ np.eye(X.shape[1]), encoding.encode(table)[0], atol=1e-15
    )


def test_many_columns_share_a_bounded_number_of_ramps():
    assert fitted(**{f"x{k}": NORMAL for k in range(100)}).width == 100 * (2 + 5 + 2)
    assert fitted(**{f"x{k}": NORMAL for k in range(300)}).width == 300


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.booleans())
def test_a_few_rows_get_the_inputs_and_the_notes_of_many(seed, spoiled):
    rng = np.random.default_rng(seed)

    def table(rows):
        columns = {
            "tail": rng.lognormal(0, 2, rows).astype(np.float32),
            "count": rng.integers(0, 5, rows),
            "gappy": np.where(rng.random(rows) < 0.2, np.nan, rng.normal(size=rows)),
            "town": rng.choice(["a", " b", "3"], rows),
            "code": pd.Categorical(rng.integers(1, 4, rows)),
            "yes": rng.random(rows) < 0.5,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 99, rows), "D"),
        }
        return pd.DataFrame(columns)

    encoding, _ = TableEncoding.fit(Table(table(200)), np.arange(200), [], DataOptions())
    new = table(int(rng.integers(1, 5))).iloc[:, ::-1]
    if spoiled:
        new = new.assign(
            count=new["count"].astype(str), tail=1e9, town=["A", "x", None, 3.0][: len(new)]
        )
    quick, gaps = FewRowsEncoder(encoding).encode(Table(new))
    expected, expected_gaps = encoding.encode(Table(new))
    np.testing.assert_allclose(quick, expected, rtol=1e-13, atol=1e-13)
    assert gaps == expected_gaps
