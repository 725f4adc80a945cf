"""`pyoptprog reconcile`, and the quantiles of `predict`."""

import io

import numpy as np
import pandas as pd
import pytest
from test_reconciler import POSITIVE, named

import pyoptprog as op
from pyoptprog.cli import main

FIT = ["--past", "past.csv", "--actuals", "actuals.csv"]
RULES = ["--hierarchy", "sums.csv", "--nonnegative"]


@pytest.fixture
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    S, forecasts, actuals = named(24)
    months = pd.Index(pd.date_range("2020-01", periods=24, freq="MS").astype(str), name="month")
    forecasts, actuals = forecasts.set_axis(months), actuals.set_axis(months)
    S.iloc[::-1].to_csv("sums.csv")
    forecasts[:20].to_csv("past.csv")
    # These are in another order, lack the first month, and have no heading for their dates.
    actuals[1:].iloc[::-1, ::-1].rename_axis(None).to_csv("actuals.csv")
    forecasts[20:].assign(note="=1+1", cap=2.5).to_csv("next.csv")
    model = op.Reconciler([op.hierarchy(S), POSITIVE]).fit(forecasts[1:20], actuals[1:20])
    return model, forecasts[20:]


def run(capsys, *arguments):
    assert main(list(arguments)) == 0
    return pd.read_csv(io.StringIO(capsys.readouterr().out), index_col=0)


def test_files_are_paired_by_their_dates_and_keep_their_other_columns(tables, capsys):
    model, forecasts = tables
    found = run(capsys, "reconcile", "next.csv", *FIT, *RULES, "--save", "model.npz")
    assert list(found) == [*forecasts, "note", "cap"] and (found["note"] == "'=1+1").all()
    np.testing.assert_allclose(
        found.loc[forecasts.index, list(forecasts)], model.predict(forecasts)
    )
    again = run(capsys, "reconcile", "next.csv", "--model", "model.npz", "--engine", "numpy")
    pd.testing.assert_frame_equal(again, found)
    assert main(["predict", "model.npz", "next.csv"]) == 2
    assert "reconcile FORECASTS --model" in capsys.readouterr().err


def test_known_values_rules_and_quantiles(tables, capsys):
    pd.DataFrame({"month": [pd.Timestamp("2021-10-01")], "all": [9]}).to_excel(
        "plan.xlsx", index=False
    )
    options = [
        "--known",
        "plan.xlsx",
        "--rule",
        "a <= cap",
        "--quantile",
        "0.9",
        "--quantile",
        "0.1",
    ]
    found = run(capsys, "reconcile", "next.csv", *FIT, *RULES, *options)
    assert (found.loc["2021-10-01", ["all", "all_quantile_0.1", "all_quantile_0.9"]] == 9).all()
    assert (found["all_quantile_0.1"] < found["all_quantile_0.9"]).sum() == 3
    assert found["a_quantile_0.9"].max() <= 2.5 and found["c_quantile_0.1"].min() >= 0


def test_without_a_hierarchy_the_series_are_the_shared_columns(tables, capsys):
    found = run(capsys, "reconcile", "next.csv", *FIT, "--rule", "a + b == ab")
    np.testing.assert_allclose(found["a"] + found["b"], found["ab"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (RULES, "give --past and --actuals"),
        ([*FIT, "--model", "model.npz"], "leave their options out"),
        ([*FIT, "--out", "past.csv"], "would replace the data"),
        ([*FIT, "--save", "past.csv"], "name a .npz file"),
        ([*FIT, "--quantile", "90"], "between 0 and 1"),
        ([*FIT, "--known", "past.csv"], "is in no row of next.csv"),
        ([*FIT, "--known", "next.csv"], "can hold only series"),
        ([*FIT, "--rule", "a <= limit"], "limit"),
        (["--past", "past.csv", "--actuals", "next.csv"], "share no value of 'month'"),
    ],
)
def test_a_mistake_is_named(tables, capsys, arguments, message):
    assert main(["reconcile", "next.csv", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_predict_writes_the_quantiles_of_a_regressors_scenarios(tables, capsys, julia):
    table = pd.read_csv("past.csv")
    X, Y = table[["all"]], table[["a", "b"]]
    model = op.ProgramRegressor(op.TermSum(3), epochs=2, random_state=0).fit(X, Y)
    model.save("model.npz")
    found = run(capsys, "predict", "model.npz", "past.csv", "--quantile", "0.8", "--scenarios", "9")
    expected = np.quantile(model.sample(X, 9, random_state=0), 0.8, axis=1)
    np.testing.assert_allclose(
        found[["prediction_1_quantile_0.8", "prediction_2_quantile_0.8"]], expected
    )
