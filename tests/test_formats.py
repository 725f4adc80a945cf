"""What earlier releases stored still opens. The files under `formats/` must never be rewritten."""

import json
import pickle
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import pyoptprog as op
from pyoptprog.cli import main
from pyoptprog.experiments import store
from pyoptprog.experiments.plan import Run, make_plan
from pyoptprog.report.reproduction import write_report
from pyoptprog.runs.config import parse_config
from pyoptprog.runs.resuming import resumed as resumed_run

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


def fees(version):
    return json.loads(Path(f"fees-{version}.json").read_text())["fees"]


def test_each_version_of_a_table_encoding_predicts_as_it_did(stored):
    first = pickle.loads(Path("table-model-1.pickle").read_bytes())
    for version, model in enumerate([first, op.load("table-model-2.npz")], 1):
        found = model.predict_proba(pd.read_csv("fees.csv"))
        np.testing.assert_allclose(found, fees(version), atol=1e-6)


def test_an_unfinished_run_on_a_table_resumes_with_its_own_encoding(stored):
    sizes = pd.read_csv("fees.csv", dtype=str)["size"].tolist()
    if pd.to_numeric(sizes).tolist() != [float(text) for text in sizes]:
        pytest.skip("this run of format 1 began with a pandas that reads each number exactly")
    Path("run").mkdir()
    shutil.move("table-checkpoint-1.npz", "run/checkpoint.npz")
    program = "--set program.terms=3 --set program.quadratic_rows=1"
    assert main(f"train fees.csv --epochs 4 {program} --out run --resume".split()) == 0
    found = op.load("run/model.npz").predict_proba(pd.read_csv("fees.csv"))
    np.testing.assert_allclose(found, fees(1), atol=1e-6)


def test_a_run_of_format_1_gets_the_numbers_as_its_pandas_rounds_them(stored, monkeypatch):
    # A checkpoint holds a digest of its inputs. pandas 2.2.3 reads two of these sizes inexactly.
    inexact = {"10.251460442186787": 10.251460442186788, "9.735790273417397": 9.735790273417395}
    monkeypatch.setattr(pd, "to_numeric", lambda texts: [inexact.get(t, float(t)) for t in texts])
    config = parse_config({"data": {"source": "fees.csv"}})
    data = resumed_run(config, Path("table-checkpoint-1.npz"))[1]
    texts = pd.read_csv("fees.csv", dtype=str)["size"].iloc[data.train.places - 2]
    code = data.encoding.columns[0]
    expected = [(inexact.get(text, float(text)) - code.mean) / code.scale for text in texts]
    assert data.train.X[:, 0].tolist() == expected
    assert expected != [(float(text) - code.mean) / code.scale for text in texts]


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
        assert model.table_.format_version == version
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
    assert main(["train", "birds.csv", "--out", f"unfinished-{version}", "--resume"]) == 0
    found = op.load(f"unfinished-{version}/model.npz").predict_proba(table[:4])
    np.testing.assert_allclose(found, expected["run"], atol=1e-6)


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
