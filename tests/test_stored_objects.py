"""Every public object that a release could store gives the results that it gave then."""

import json
import pickle
import shutil
from pathlib import Path

import joblib
import numpy as np
import pytest
import stored_objects as objects
from sklearn.base import clone

import pyoptprog as op

pytestmark = [
    pytest.mark.usefixtures("julia"),
    pytest.mark.filterwarnings("ignore:.*(break the constraints|are infeasible)"),
]

FOLDERS = sorted((Path(__file__).parent / "formats").glob("objects-*"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def unpickled(path):
    return pickle.loads(path.read_bytes())


def assert_same(found, expected, name):
    assert found.keys() == expected.keys(), name
    for key, values in expected.items():
        np.testing.assert_allclose(found[key], values, atol=1e-6, err_msg=f"{name}: {key}")


def assert_predicts(model, name, expected):
    predict, inputs = objects.predictions(name, model)
    recorded = expected["estimators"][name]["predictions"]
    np.testing.assert_allclose(predict(inputs), recorded, atol=1e-6, err_msg=name)


def test_a_pickled_estimator_predicts_and_trains_on(folder, expected):
    # A second pickle is in the present format, and must have lost nothing of the first.
    again = pickle.loads(pickle.dumps(unpickled(folder / "fitted.pickle")))
    for models in joblib.load(folder / "fitted.pickle"), again:
        for name, model in models.items():
            assert_same(objects.estimator_results(name, model), expected["estimators"][name], name)


def test_a_model_file_and_a_saved_pickle_predict(folder, expected, tmp_path):
    for name, model in unpickled(folder / "fitted.pickle").items():
        if hasattr(model, "save"):
            model.save(tmp_path / "model.npz")
            assert_predicts(op.load(tmp_path / "model.npz"), name, expected)
            assert_predicts(op.load(folder / f"{name}.npz"), name, expected)


def test_an_unfitted_estimator_fits(folder, expected):
    for name, model in unpickled(folder / "unfitted.pickle").items():
        fitted = clone(model)
        # Earlier releases learned no shares.
        if folder != FOLDERS[-1] and isinstance(model, op.ProgramRegressor):
            fitted.set_params(scale_rows=False)
        fitted.fit(*objects.data_of(name))
        # A new fit to a raw table takes the present encoding and trials.
        if getattr(model, "encode", False):
            predict, inputs = objects.predictions(name, fitted)
            assert np.isfinite(predict(inputs)).all()
        else:
            assert_predicts(fitted, name, expected)


@pytest.mark.parametrize("name", ["classes", "matrix"])
def test_a_checkpoint_on_an_array_resumes(folder, expected, name, tmp_path):
    checkpoint = shutil.copy(folder / f"{name}-checkpoint.npz", tmp_path)
    assert len(op.load(checkpoint).history_) == 1
    model = objects.estimators()[name].fit(*objects.data_of(name), checkpoint=checkpoint)
    assert_predicts(model, name, expected)


def test_a_checkpoint_on_a_table_resumes_with_the_choices_of_its_trials(tmp_path):
    folder = FOLDERS[-1]
    checkpoint = shutil.copy(folder / "birds-checkpoint.npz", tmp_path)
    model = objects.estimators()["birds"].fit(*objects.data_of("birds"), checkpoint=checkpoint)
    assert_predicts(model, "birds", json.loads((folder / "expected.json").read_text()))


def test_a_checkpoint_on_a_table_opens_as_a_model(folder):
    model = op.load(folder / "birds-checkpoint.npz")
    np.testing.assert_allclose(model.predict_proba(objects.TABLE).sum(axis=1), 1)


def test_a_pickled_program_solves_and_its_solution_gives_gradients(folder, expected):
    for name, stored in unpickled(folder / "programs.pickle").items():
        assert_same(objects.program_results(*stored), expected["programs"][name], name)
    program, params, solution = unpickled(folder / "programs.pickle")["known"]
    fresh = program.solve(params, objects.X[:3], known=objects.KNOWN / 4)
    old, new = (
        program.backward(params, objects.X[:3], each, objects.Y[:3], to_known=True)[2]
        for each in (solution, fresh)
    )
    np.testing.assert_allclose(old, new, atol=1e-6)


def test_the_other_pickled_objects_open(folder, expected):
    others = unpickled(folder / "others.pickle")
    assert clone(others["flux"]).model.startswith("(n, m)")
    assert others["status"] is op.Status.INFEASIBLE
    for name in "regressor's solution", "solve_qp":
        assert others[name].converged.all()
        assert_same({"y": others[name].y}, expected["programs"][name], name)


def test_a_theory_answers_and_fits(folder, expected):
    unfitted, fitted = unpickled(folder / "theory.pickle")
    refitted = unfitted.fit(objects.FACTS).define("Grand(x, z)", fitted.rules_["Grand(x, z)"])
    for theory in fitted, refitted, op.load(folder / "theory.npz"):
        assert_same(objects.theory_results(theory), expected["theory"], "theory")


def test_a_torch_layer_and_its_state_dict_give_their_results(folder, expected):
    torch = pytest.importorskip("torch")
    saved = torch.load(folder / "layers.pt", weights_only=False)
    for name, layer in saved["layers"].items():
        assert_same(objects.layer_results(layer), expected["layers"][name], name)
        if name != "cvxpy":
            new = type(layer)(objects.programs()[name], 2, 2).double()
            new.load_state_dict(saved["state_dicts"][name])
            assert_same(objects.layer_results(new), expected["layers"][name], name)


def test_a_jax_layer_gives_its_results(folder, expected):
    pytest.importorskip("jax")
    (y,) = unpickled(folder / "jax-layer.pickle")(objects.X[:3])
    np.testing.assert_allclose(y, expected["layers"]["cvxpy"]["y"], atol=1e-4)
