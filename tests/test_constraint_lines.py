"""A text of several lines: several constraints, or one that is wrapped."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import pyoptprog as op
from pyoptprog import storage
from pyoptprog.constraints.stated import listed
from pyoptprog.runs.config import parse_config

FORMATS = Path(__file__).parent / "formats"


@pytest.mark.parametrize("gap", ["\n", "\r\n", "\r", " \n\n    ", "\u2028"])
def test_each_line_is_a_constraint(gap):
    lines = ["y0 <= 5", "-1 <= y1", "(y0 + y1) / 2 == x0", "-y0 <= `a b`", "+1 >= y1", "y1 <= 2"]
    assert listed(gap + gap.join(lines) + gap) == lines


@pytest.mark.parametrize(
    "text",
    [
        "y0\n + y1\n <= 5",
        "y0 <= 5 -\n 1 <= y1",
        "0 <= y0\n <= 5",
        "y0 <= 5\n - x0\n -x1",
        "0 <= (y0\n - y1) <= 5",
        "y0 <= `two\nlines`",
    ],
)
def test_a_wrapped_constraint_stays_one(text):
    assert listed(text) == [text]
    assert listed(f"{text}\ny1 >= 0") == [text, "y1 >= 0"]


@pytest.mark.parametrize("text", ["0 <= y0\n + y1 <= 5", "y0 <= 5\n -y1\n -y2 <= 3"])
def test_a_line_that_could_be_either_is_refused(text):
    with pytest.raises(ValueError, match="could continue the line above"):
        op.TermSum(3, constraints=text).init(1, 3)
    with pytest.raises(ValueError, match="could continue the line above"):
        parse_config({"constraints": text})


def test_both_lines_bind_in_a_program_and_in_each_regressor(julia, tmp_path):
    text, X = "y0 <= 5\n-1 <= y1", np.random.default_rng(0).uniform(-1, 1, (60, 2))
    program = op.TermSum(9, quadratic_rows=2, constraints=text, barrier=0)
    params = program.init(2, 2, 0)
    apart = op.TermSum(9, quadratic_rows=2, constraints=text.splitlines(), barrier=0)
    np.testing.assert_array_equal(program.solve(params, 50 * X).y, apart.solve(params, 50 * X).y)
    op.ProgramRegressor(program, epochs=30, random_state=0).fit(X, X).save(tmp_path / "m.npz")
    for model in op.load(tmp_path / "m.npz"), op.ConstrainedRegressor(Ridge(), text).fit(X, X):
        y = model.predict(1000 * X)
        assert (y[:, 0].max(), y[:, 1].min()) == (5, -1)


@pytest.mark.parametrize("text", ["y0 <= 5\n-1 <= y1", "y0 <= 5\n- 1 <= y1"])
def test_a_stored_model_keeps_the_reading_that_it_was_trained_under(text, julia, tmp_path):
    header, arrays = storage.archive.read(FORMATS / "lines-3.npz")
    header["options"]["program"]["constraints"] = text
    header["constraints"]["stated"] = [text]
    storage.write(tmp_path / "model.npz", header["kind"], header, arrays)
    X = 50 * pd.read_csv(FORMATS / "copies.csv").to_numpy()[:6:2, :2]
    expected = json.loads((FORMATS / "copies-3.json").read_text())["lines"]
    for path in FORMATS / "lines-3.npz", tmp_path / "model.npz":
        np.testing.assert_allclose(op.load(path).predict(X), expected, atol=1e-6)
