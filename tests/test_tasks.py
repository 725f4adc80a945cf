"""Whether a column of whole numbers holds classes or a quantity."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pyoptprog.cli import main
from pyoptprog.data.encode.targets import infer_task
from pyoptprog.data.read.table import Table

rng = np.random.default_rng(0)


def task(values, heading="y"):
    return infer_task(list(Table(pd.DataFrame({heading: values})).columns([heading])))


@pytest.mark.parametrize(
    ("values", "heading"),
    [
        (rng.integers(20, size=400), "y"),
        (rng.poisson(8, 400), "visits"),
        (rng.poisson(1.5, 400), "children"),
        (rng.integers(4, size=400), "class_count"),
        (rng.integers(10, 25, 400) * 10, "price"),
        (rng.integers(2000, 2020, 400), "year"),
    ],
)
def test_counts_and_measures_are_a_regression(values, heading):
    assert task(values, heading) == "regression"


@pytest.mark.parametrize(
    ("values", "heading"),
    [
        (rng.integers(10, size=400), "y"),
        (rng.random(400) // 0.98, "count"),
        (np.repeat([1, 2, 3, 4, 5, 6, 7], [211, 283, 35, 3, 9, 47, 20]), "cover"),
        (rng.integers(26, size=400), "Label"),
        (rng.integers(26, size=400), "productType"),
        ([f"{code:02}" for code in rng.integers(20, size=400)], "y"),
        (rng.choice(rng.integers(10_000, 99_999, 15), 400), "postcode"),
    ],
)
def test_codes_are_classes(values, heading):
    assert task(values, heading) == "classification"


@pytest.mark.parametrize("key", ["constraints", "program.constraints"])
def test_constraints_make_numbers_a_regression(key, julia, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"x": np.arange(40), "y": np.arange(40) % 3}).to_csv("t.csv", index=False)
    command = ["train", "t.csv", "--epochs", "1", "--set", f"{key}=y >= 0"]
    assert main([*command, "--out", "run"]) == 0
    assert json.loads(Path("run/metrics.json").read_text())["task"] == "regression"
    assert main([*command, "--set", "data.task=classification"]) == 2
    assert "data.task=regression" in capsys.readouterr().err
