"""What held-out rows decide: the settings for a table, and the temperature."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.base import clone

import pyoptprog as op
from pyoptprog.data.encode.matrices import Factored
from pyoptprog.training.steps import Stepper

pytestmark = pytest.mark.usefixtures("julia")

SMALL = op.TermSum(20, quadratic_rows=3)


def table(rows=900):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["x", "gap", "noise"])
    X.loc[rng.random(rows) < 0.3, "gap"] = np.nan
    return X, 2.0 * (X.x > 0.3) + X.gap.isna() + 0.1 * rng.normal(size=rows)


def coins(rows=4000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 2))
    return X, rng.random(rows) < expit(3 * X[:, 0])


def test_defaults_follow_a_step_and_an_empty_cell_past_outliers():
    X, y = table()
    X.loc[[5, 700], "noise"] = 1e9
    model = op.ProgramRegressor(encode=True, random_state=0).fit(X[:600], y[:600])
    assert model.score(X[600:], y[600:]) > 0.95
    best = min(model.trials_, key=lambda t: t["loss"] * 0.99 ** np.emath.logn(3, t["weight_decay"]))
    assert len(model.trials_) > 2 and len(model.history_) == best["epochs"]
    assert model.settings_["weight_decay"] == best["weight_decay"]
    rates = [model.model_.state.input_scales[span][0] for span in model.table_.spans]
    assert rates[0] > 10 * rates[2]


def test_the_ramps_at_a_step_learn_fastest():
    X, y = table(1500)
    model = op.ProgramRegressor(encode=True, random_state=0).fit(X, y)
    code, span = model.table_.columns[0], model.table_.spans[0]
    fastest = model.model_.state.input_scales[span][2:].argmax()
    assert abs(code.knots[fastest] - 0.3) < 0.15


def test_the_ramps_are_damped_for_several_smooth_targets():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1500, 6))).add_prefix("x")
    Y = np.tanh(X.to_numpy() @ rng.normal(0, 0.6, (6, 16))) @ rng.normal(0, 0.5, (16, 8))
    model = op.ProgramRegressor(encode=True, random_state=0).fit(X, Y + rng.normal(0, 0.3, Y.shape))
    scales = model.model_.state.input_scales[model.table_.spans[0]]
    assert np.median(scales[2:]) < scales[0] / 20
    assert np.std(model.predict(X) - Y) < 0.15


def test_noise_gets_a_short_fit_and_clean_data_a_long_one():
    X, _ = table(600)
    model = op.ProgramRegressor(encode=True, random_state=0)
    noisy = clone(model).fit(X, X.x + np.random.default_rng(1).normal(0, 3, 600)).settings_
    clean = clone(model).fit(X, np.sin(X.x)).settings_
    assert clean["epochs"] > 3 * noisy["epochs"]
    assert clean["weight_decay"] < noisy["weight_decay"] / 10


def test_a_table_trains_in_single_precision_unless_it_has_a_tolerance():
    X, y = table(100)
    model = op.ProgramRegressor(SMALL, epochs=3, encode=True, trials=False, random_state=0)
    single, double = clone(model).fit(X, y), clone(model).set_params(tol=1e-8).fit(X, y)
    assert single.params_["A"].dtype == single.predict(X).dtype == float
    assert (single.params_["A"].astype(np.float32) == single.params_["A"]).all()
    assert (double.params_["A"].astype(np.float32) != double.params_["A"]).all()
    np.testing.assert_allclose(single.predict(X), double.predict(X), atol=0.01)


@pytest.mark.parametrize("options", [{}, {"monotonic_cst": {"x": 1}}], ids=str)
def test_training_on_factors_is_training_on_their_product(options, monkeypatch):
    X, y = table(400)
    X["kind"] = np.array(["a", "b", "c"])[np.arange(400) % 3]
    model = op.ProgramRegressor(SMALL, epochs=3, tol=1e-10, encode=True, trials=False, **options)
    model.set_params(random_state=0, calibrate=False)
    assert isinstance(clone(model).begin_fit(X, y).data.X, Factored)
    factored = clone(model).fit(X, y)
    monkeypatch.setattr("pyoptprog.training.steps._WIDE", 0)
    np.testing.assert_allclose(model.fit(X, y).predict(X), factored.predict(X), atol=1e-7)


def test_options_that_are_given_stay_and_stating_the_choice_repeats_it():
    X, y = table(200)
    model = op.ProgramClassifier(SMALL, epochs=7, encode=True, random_state=0).fit(X, y > 1)
    assert {trial["epochs"] for trial in model.trials_} == {7}
    chosen = {name: model.settings_[name] for name in ("learning_rate", "weight_decay")}
    again = clone(model).set_params(**chosen).fit(X, y > 1)
    assert len(again.trials_) == 1 and again.temperature_ != 1
    np.testing.assert_array_equal(again.predict_proba(X), model.predict_proba(X))


def test_a_rate_that_diverges_gives_way_to_a_lower_one(monkeypatch):
    advance = Stepper.advance

    def fragile(stepper, *arguments):
        own = stepper.model.program.terms == SMALL.terms
        diverges = own and stepper.model.settings["learning_rate"] > 0.02
        return not diverges and advance(stepper, *arguments)

    monkeypatch.setattr(Stepper, "advance", fragile)
    model = op.ProgramRegressor(SMALL, epochs=3, encode=True).fit(*table(100))
    assert model.trials_[0]["loss"] is None and model.settings_["learning_rate"] < 0.02


@pytest.mark.parametrize("options", [{}, {"encode": True}, {"validation_fraction": 0.1}], ids=str)
def test_probabilities_are_calibrated_with_the_same_likeliest_class(options, tmp_path):
    X, y = coins()
    model = op.ProgramClassifier(SMALL, epochs=8, label_smoothing=0.4, random_state=0, **options)
    model.fit(X, y).save(tmp_path / "model.npz")
    chances, truth = op.load(tmp_path / "model.npz").predict_proba(X), expit(3 * X[:, 0])
    raw = softmax(model.solve(X).y, axis=1)
    assert abs(chances[:, 1] - truth).mean() < 0.04 < 0.1 < abs(raw[:, 1] - truth).mean()
    np.testing.assert_array_equal(chances.argmax(axis=1), raw.argmax(axis=1))
    assert model.set_params(calibrate=False).fit(X, y).temperature_ == 1


@pytest.mark.parametrize("encode", [False, True])
@pytest.mark.parametrize("stop", [2, 8])
def test_a_checkpoint_keeps_the_trials_and_the_temperature(encode, stop, tmp_path, monkeypatch):
    X, y = coins(300)
    model = op.ProgramClassifier(SMALL, epochs=10, encode=encode, random_state=0)
    unbroken, advance, path = clone(model).fit(X, y), Stepper.advance, tmp_path / "state.npz"

    def interrupted(stepper, *arguments):
        if path.exists() and len(stepper.model.state.history) == stop:
            raise KeyboardInterrupt
        return advance(stepper, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stepper, "advance", interrupted)
        model.fit(X, y, checkpoint=path)
    resumed = clone(model).fit(X, y, checkpoint=path)
    assert list(resumed.trials_) == list(model.trials_)
    np.testing.assert_array_equal(resumed.predict_proba(X), unbroken.predict_proba(X))


def test_a_table_trains_without_trials_and_without_ramps_as_an_array_does():
    X, y = table(100)
    model = op.ProgramRegressor(SMALL, epochs=2, encode=True, trials=False, random_state=0)
    assert not model.fit(X, y).trials_ and model.table_.ramps
    assert not model.set_params(trials=True, ramps=False).fit(X, y).trials_
    encoded = model.table_.transform(X)
    of_array = clone(model).set_params(encode=False).fit(encoded, y)
    assert of_array.settings_ == model.settings_
    np.testing.assert_array_equal(of_array.predict(encoded), model.predict(X))


def test_a_checkpoint_knows_its_table_by_the_raw_cells(tmp_path, monkeypatch):
    X, y = table(100)
    path = tmp_path / "state.npz"
    model = op.ProgramRegressor(SMALL, epochs=2, encode=True, trials=False, random_state=0)
    encoded = model.fit(X, y, checkpoint=path).table_.transform(X)
    content = path.read_bytes()
    with pytest.raises(ValueError, match="other data"):
        clone(model).fit(X.assign(x=np.nextafter(X.x, 9)), y, checkpoint=path)
    assert path.read_bytes() == content

    # Another processor rounds the encoding differently.
    arctan = np.arctan
    monkeypatch.setattr(np, "arctan", lambda values: arctan(values) * (1 + 1e-15))
    assert (model.table_.transform(X) != encoded).any()
    assert clone(model).fit(X, y, checkpoint=path).history_ == model.history_
