"""What earlier releases stored still opens. The files under `formats/` must never be rewritten."""

import json
import math
import pickle
import shutil
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import pyoptprog as op
from pyoptprog.cli import main
from pyoptprog.experiments import store, training
from pyoptprog.experiments.plan import Run, make_plan
from pyoptprog.report.reproduction import write_report
from pyoptprog.runs.config import parse_config

pytestmark = pytest.mark.usefixtures("julia")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "formats", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected-1.json").read_text())


@pytest.mark.parametrize("name", ["stack", "constrained", "policy"])
def test_a_model_file_predicts_as_it_did(stored, name):
    solution = op.load(f"{name}-1.npz").solve(stored["X"])
    np.testing.assert_allclose(solution.y, stored[name], atol=1e-6)


def test_a_finished_run_gives_its_model_config_and_metrics(stored, capsys):
    table = pd.read_csv("table.csv")
    np.testing.assert_allclose(op.load("run-1/model.npz").predict_proba(table), stored["run"])
    values = tomllib.loads(Path("run-1/config.toml").read_text())
    assert parse_config(values).training.epochs == 2
    assert main(["train", "table.csv", "--config", "run-1/config.toml", "--out", "again"]) == 0
    old, new = (json.loads(Path(run, "metrics.json").read_text()) for run in ("run-1", "again"))
    assert old.keys() <= new.keys()
    assert new["train_cross_entropy"] == pytest.approx(old["train_cross_entropy"], rel=0.01)


def test_a_checkpoint_resumes(stored):
    model = op.ProgramClassifier(op.TermSum(3), **stored["checkpoint options"])
    model.fit(stored["X"], [0, 1, 1, 0], checkpoint="checkpoint-1.npz")
    np.testing.assert_allclose(model.solve(stored["X"]).y, stored["checkpoint"], atol=1e-6)


def test_pickled_estimators_and_a_solution_give_their_results(stored):
    pickled = pickle.loads(Path("estimators-1.pickle").read_bytes())
    expected, X = json.loads(Path("pickled-1.json").read_text()), np.array(stored["X"])
    stack = pickled["models"]["stack"]
    dX = stack.program_.backward(stack.params_, X, pickled["solution"], np.ones((4, 2)))[1]
    np.testing.assert_allclose(dX, expected["dX"], atol=1e-6)
    for name, model in pickled["models"].items():
        np.testing.assert_allclose(model.solve(X).y, expected["y"][name], atol=1e-6)
        model.partial_fit(X, [0, 1, 1, 0])
        np.testing.assert_allclose(model.solve(X).y, expected["after partial_fit"][name], atol=1e-6)


def test_a_pickled_layer_and_its_state_dict_give_their_results(stored):
    torch = pytest.importorskip("torch")
    saved = torch.load("layer-1.pt", weights_only=False)
    new = type(saved["layer"])(saved["layer"].program, 2, 2)
    new.load_state_dict(saved["state_dict"])
    expected = json.loads(Path("pickled-1.json").read_text())["layer"]
    for layer in saved["layer"], new:
        np.testing.assert_allclose(layer(torch.tensor(stored["X"])).detach(), expected, atol=1e-6)


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_of_a_constrained_regression_goes_on_as_it_would_have(stored, version):
    expected, table = (
        json.loads(Path(f"split-{version}.json").read_text()),
        pd.read_csv("split.csv"),
    )
    X, Y = table[["total", "share"]], table[["a", "b"]]
    pickled = pickle.loads(Path(f"split-{version}.pickle").read_bytes())
    resumed = clone(pickled["model"]).fit(X, Y, checkpoint=f"split-checkpoint-{version}.npz")
    for model in pickled["model"], op.load(f"split-{version}.npz"), resumed:
        np.testing.assert_allclose(model.predict(X), expected["predictions"], atol=1e-4)
    arguments = pickled["params"], X.to_numpy(), pickled["solution"], Y.to_numpy()
    np.testing.assert_allclose(
        pickled["program"].backward(*arguments)[1], expected["dX"], atol=1e-6
    )
    command = ["train", "split.csv", "--config", f"split-{version}.toml", "--out", "again"]
    assert main(command) == main([*command, "--resume"]) == 0
    found = json.loads(Path("again/metrics.json").read_text())["train_rmse"]
    assert found == pytest.approx(expected["train_rmse"], rel=1e-4)


def test_a_config_of_version_5_learns_shares(stored):
    assert main(["train", "split.csv", "--config", "split-5.toml", "--out", "again"]) == 0
    assert op.load("again/model.npz").scaled_targets_ == ["a", "b"]


def fees(version):
    return json.loads(Path(f"fees-{version}.json").read_text())["fees"]


def test_each_version_of_a_table_encoding_predicts_as_it_did(stored):
    first = pickle.loads(Path("table-model-1.pickle").read_bytes())
    for version, model in enumerate([first, op.load("table-model-2.npz")], 1):
        found = model.predict_proba(pd.read_csv("fees.csv"))
        np.testing.assert_allclose(found, fees(version), atol=1e-6)


def test_a_run_that_cannot_be_resumed_exactly_says_so_and_loses_nothing(stored, capsys):
    Path("unfinished-1").mkdir()
    shutil.move("table-checkpoint-1.npz", "unfinished-1/checkpoint.npz")
    for table, run in ("fees", "1"), ("birds", "3"), ("copies", "copies-3"):
        folder = Path(f"unfinished-{run}")
        before = {path: path.read_bytes() for path in folder.iterdir()}
        assert main(["train", f"{table}.csv", "--out", str(folder), "--resume"]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert "cannot be resumed exactly" in line and "another --out" in line
        assert {path: path.read_bytes() for path in folder.iterdir()} == before
        assert main(["evaluate", str(folder / "checkpoint.npz"), f"{table}.csv"]) == 0
        capsys.readouterr()


@pytest.mark.parametrize("version", [2, 4, 5])
def test_a_run_whose_table_is_still_encoded_as_it_was_resumes(stored, version, monkeypatch):
    # These were encoded with C's `atan`, and NumPy's own rounds differently with AVX-512. Only from
    # format 5 may the last bits of the encoded table differ.
    error = 1e-15 if version == 5 else 0
    monkeypatch.setattr(np, "arctan", np.vectorize(lambda x: math.atan(x) + error, otypes=[float]))
    assert main(["train", "birds.csv", "--out", f"unfinished-{version}", "--resume"]) == 0
    found = op.load(f"unfinished-{version}/model.npz").predict_proba(pd.read_csv("birds.csv")[:4])
    expected = json.loads(Path(f"birds-{version}.json").read_text())["run"]
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("version", [3, 4])
def test_a_regressor_reads_dates_and_extrapolates_as_its_version_did(stored, version):
    """Version 3 took the months for identifiers, and levelled off beyond the training range."""
    expected = json.loads(Path(f"sales-{version}.json").read_text())
    table, models = pd.read_csv("sales.csv"), [op.load(f"sales-{version}.npz")]
    X = table[models[0].feature_names_in_]
    models[0].save("again.npz")
    models.append(op.load("again.npz", engine="numpy"))
    models.append(
        clone(models[0]).fit(X, table.sales, checkpoint=f"sales-checkpoint-{version}.npz")
    )
    if version == 4:
        models.append(pickle.loads(Path("sales-4.pickle").read_bytes()))
    for model, rtol in zip(models, [1e-7, 1e-7, 1e-3, 1e-7], strict=False):
        found = model.predict(pd.DataFrame(expected["X"]))
        np.testing.assert_allclose(found, expected["predictions"], rtol=rtol)


@pytest.mark.parametrize("version", [2, 3])
def test_a_classifier_of_a_table_goes_on_by_the_rules_that_it_began_with(stored, version):
    expected, table = (
        json.loads(Path(f"birds-{version}.json").read_text()),
        pd.read_csv("birds.csv"),
    )
    pickled = pickle.loads(Path(f"birds-{version}.pickle").read_bytes())
    checkpoint = f"birds-checkpoint-{version}.npz"
    resumed = clone(pickled).fit(table[["size", "town"]], table.kind, checkpoint=checkpoint)
    pickled.save("again.npz")
    for model in pickled, resumed, op.load("again.npz"):
        np.testing.assert_allclose(model.predict_proba(table[:4]), expected["fit"], atol=1e-6)


def test_a_model_of_several_labels_predicts_as_it_did(stored):
    expected = json.loads(Path("birds-3.json").read_text())["labels"]
    found = op.load("labels-3.npz").predict_proba(pd.read_csv("birds.csv")[:4])
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_an_experiment_its_runs_and_its_report_open(stored):
    assert len(make_plan("experiment-1.toml", quick=False).variants) == 2
    assert store.earlier_sources(Path("reproduction-1"), quick=False) == ["experiment-1.toml"]
    records = [json.loads(path.read_text()) for path in Path("reproduction-1/runs").iterdir()]
    assert len(records) == 2
    for record in records:
        run = Run(**{name: record[name] for name in Run.__dataclass_fields__})
        assert store.load(Path("reproduction-1"), [run]) == {run.key: record}
    report = store.load_report(Path("reproduction-1"))
    write_report(report, Path("reproduction-1"))
    page = Path("reproduction-1/report.html").read_text(encoding="utf-8")
    assert all(f">{verdict}</span>" in page for verdict in report["verdicts"])


def test_a_training_run_with_an_earlier_config_is_recognised(stored):
    variants = make_plan("experiment-train-1.toml", quick=False).variants
    runs = [replace(variant.runs[0], version="0.3.0") for variant in variants]
    records = store.load(Path("reproduction-train-1"), runs)
    assert [record["status"] for record in records.values()] == ["done", "done"]
    for run, variant in zip(runs, variants, strict=True):
        loss = training.train(run.seed, variant.files, **run.settings)["epoch_loss"]
        # Only the case that states a config's version has trials, whose choices no file fixes.
        without_trials = pytest.approx(records[runs[0].key]["curves"]["epoch_loss"])
        assert (loss == without_trials) == (run is runs[0])
