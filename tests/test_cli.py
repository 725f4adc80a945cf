import errno
import io
import json
import os
import struct
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss, r2_score

import pyoptprog as op
from pyoptprog.cli import main
from pyoptprog.runs.folder import RESULTS, RunFolder

pytestmark = pytest.mark.usefixtures("julia")

SMALL = "--set program.terms=20 --set program.quadratic_rows=4 --set training.learning_rate=0.03"
TRAIN = f"train birds.csv --epochs 6 {SMALL} --out run"
LABELS = ["<b>owl</b>", "=fox"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in a folder that holds birds.csv and shares.csv."""
    monkeypatch.chdir(tmp_path)
    generator = np.random.default_rng(0)
    size, town = generator.normal(size=120), generator.choice(["007", "Oslo"], 120)
    kind = np.where(size + (town == "Oslo") > 0.5, *LABELS)
    pd.DataFrame({"size": 1000 + 50 * size, "town": town, "kind": kind}).to_csv(
        "birds.csv", index=False
    )
    rent = 100 / (1 + np.exp(-size))
    pd.DataFrame({"rent": rent, "size": size, "food": 100 - rent}).to_csv("shares.csv", index=False)

    def run(command, code=0):
        capsys.readouterr()
        found = main(command.split())
        printed = capsys.readouterr()
        assert found == code, printed.err
        return printed

    return run


def metrics(folder="run"):
    return json.loads(Path(folder, "metrics.json").read_text())


def files(folder="run"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def figures(text):
    return dict(line.split(": ") for line in text.splitlines())


def assert_same_model(first, second):
    np.testing.assert_equal(*(op.load(Path(f, "model.npz")).params_ for f in (first, second)))


def test_a_table_is_trained_on_predicted_and_evaluated(run):
    printed = run(f"{TRAIN} --set training.batch_size=16")
    assert sorted(files()) == sorted(RESULTS)
    assert "Task: classification of 'kind'" in printed.err
    assert float(figures(printed.out)["test_accuracy"]) == pytest.approx(metrics()["test_accuracy"])
    assert metrics()["test_accuracy"] > 0.85
    page = files()["report.html"].decode()
    assert "&lt;b&gt;owl" in page and "<b>owl" not in page and "//" not in page.split("data:")[0]

    frame = pd.read_csv("birds.csv", dtype={"town": str})
    frame[["town", "size"]].rename(columns=str.upper).to_parquet("new.parquet")
    run("predict run/model.npz new.parquet --out predicted.xlsx")
    predicted = pd.read_excel("predicted.xlsx")
    model = op.load("run/model.npz")
    assert predicted.kind.tolist() == model.predict(frame).tolist()
    probabilities = predicted[[f"probability_{label}" for label in LABELS]]
    np.testing.assert_allclose(probabilities, model.predict_proba(frame), atol=1e-7)
    assert predicted.converged.all()

    scores = figures(run("evaluate run birds.csv").out)
    assert float(scores["accuracy"]) == pytest.approx((predicted.kind == frame.kind).mean(), 1e-5)
    assert float(scores["cross_entropy"]) == pytest.approx(
        log_loss(frame.kind, probabilities), 1e-4
    )

    Path("odd.csv").write_text("town;size\nLima;990,5\nOslo;\n")
    printed = run("predict run odd.csv")
    assert len(printed.out.splitlines()) == 3
    assert "unseen categories" in printed.err and "1 in 'size'" in printed.err
    assert "no column 'town'" in run("predict run shares.csv", 2).err


def test_test_labels_that_training_never_saw_get_a_note(run):
    frame = pd.read_csv("birds.csv", dtype=str)
    frame.assign(kind=frame.kind + ".").to_csv("birds.test", index=False)
    printed = run(f"{TRAIN} --set data.test=birds.test")
    assert "not seen count as wrong" in printed.err and "'=fox.'" in metrics()["notes"][-1]


def test_a_model_takes_a_polars_or_arrow_table(run):
    run(TRAIN)
    model, frame = op.load("run/model.npz"), pd.read_csv("birds.csv", dtype={"town": str})
    for table in (pl.from_pandas(frame), pa.table(frame)):
        np.testing.assert_array_equal(model.predict_proba(table), model.predict_proba(frame))


def test_sparse_inputs_give_the_dense_predictions(run):
    codes = np.arange(900) % 100
    frame = pd.DataFrame({"shop": [f"s{code}" for code in codes], "sales": codes / 7})
    frame.to_csv("shops.csv", index=False)
    run(f"train shops.csv --epochs 20 {SMALL} --out run")
    assert metrics()["test_r2"] > 0.9
    frame.loc[::3, "shop"] = "new"
    frame.to_csv("new.csv", index=False)
    model = op.load("run/model.npz")
    with pytest.warns(UserWarning, match="unseen categories"):
        expected, found = model.predict(model.table_.transform(frame)), model.predict(frame)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    written = pd.read_csv(io.StringIO(run("predict run new.csv").out))
    np.testing.assert_allclose(written.sales, expected.ravel(), atol=1e-6)


@pytest.mark.parametrize("shops", [2, 600])
def test_inputs_in_factors_train_and_predict_as_the_full_matrix(run, monkeypatch, shops):
    monkeypatch.setattr("pyoptprog.data.encode.encoding._SMALL_MATRIX", 0)
    size = np.random.default_rng(0).normal(size=3000)
    frame = pd.DataFrame({"shop": [f"s{n % shops}" for n in range(3000)], "size": size})
    frame.assign(sales=abs(size)).to_csv("shops.csv", index=False)
    run(f"train shops.csv --epochs 3 {SMALL} --set data.test_fraction=0 --out run")
    assert metrics()["train_r2"] > 0.9
    model = op.load("run/model.npz")
    expected = model.predict(model.table_.transform(frame))
    np.testing.assert_allclose(model.predict(frame), expected, atol=1e-6)
    slopes = model.sensitivity(frame)[:, 0, 1]
    assert np.median(slopes * np.sign(size)) == pytest.approx(1, abs=0.2)


def test_the_written_config_repeats_the_run(run):
    run(f"{TRAIN} --seed 5 --set training.validation_fraction=0.2")
    config = tomllib.loads(files()["config.toml"].decode())
    assert config["training"].keys() >= {"batch_size", "weight_decay", "dropout", "engine"}
    run("train birds.csv --config run/config.toml")
    assert_same_model("run", "runs/birds")
    run("train birds.csv --config run/config.toml --epochs 1")
    assert metrics("runs/birds-2")["epochs"] == 1


def test_images_take_their_size_and_classes_from_the_files(run):
    Path("images").mkdir()
    labels = np.tile(np.array([3, 9, 200], np.uint8), 20)
    pixels = np.repeat(labels[:, None] == [3, 9, 200], 4, axis=1).astype(np.uint8) * 255
    labels[::7] = 9
    Path("images/images.idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 60, 3, 4) + pixels.data)
    Path("images/labels.idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 60) + labels.data)
    run(f"train images --epochs 8 {SMALL} --set data.test=images --out run")
    assert b"data:image/png" in files()["report.html"]
    predicted = pd.read_csv(io.StringIO(run("predict run images/images.idx3-ubyte").out))
    assert predicted.label.tolist() == [3, 9, 200] * 20
    assert float(figures(run("evaluate run images").out)["accuracy"]) == 0.9
    assert "takes 12 inputs" in run("predict run mnist", 2).err


def test_several_targets_are_predicted_in_their_own_units(run):
    run(f"train shares.csv --target food --target RENT --epochs 15 {SMALL} --out run")
    assert metrics()["test_r2"] > 0.9
    predicted = pd.read_csv(io.StringIO(run("predict run shares.csv").out))
    assert predicted.columns.tolist() == ["food", "rent", "converged"]
    expected = r2_score(pd.read_csv("shares.csv").rent, predicted.rent)
    assert float(figures(run("evaluate run shares.csv").out)["'rent' r2"]) == pytest.approx(
        expected, 1e-5
    )


def test_a_model_fitted_in_python_takes_columns_by_name(run):
    frame = pd.read_csv("shares.csv")
    model = op.ProgramRegressor(op.TermSum(8), epochs=2, random_state=0)
    model.fit(frame[["food", "size"]], frame.rent).save("model.npz")
    predicted = pd.read_csv(io.StringIO(run("predict model.npz shares.csv").out))
    np.testing.assert_allclose(predicted.prediction_1, model.predict(frame[["food", "size"]]))
    assert "r2" in run("evaluate model.npz shares.csv").out
    model.fit(frame[["food", "size"]], frame.rent.to_numpy()).save("model.npz")
    assert "data.target" in run("evaluate model.npz shares.csv", 2).err
    assert "r2" in run("evaluate model.npz shares.csv --set data.target=rent").out


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train absent.csv", "absent.csv does not exist"),
        ("train birds.csv --target colour", "no column 'colour'"),
        ("train birds.csv --epochs many", "--epochs"),
        ("train birds.csv --config absent.toml", "absent.toml: No such file"),
        ("train birds.csv --config birds.csv", "birds.csv is not TOML"),
        ("train birds.csv --set trainig.epochs=2", "trainig"),
        ("train birds.csv --set program.term=2", "'term'"),
        ("train birds.csv --set program.kind=Forest", "'Forest'"),
        ("train birds.csv --set program.terms=99999999999", "limit"),
        ("train birds.csv --set training.patience=2", "validation_fraction"),
        ("train birds.csv --set constraints=[{each='kind',lower=0}]", "regression"),
        ("train shares.csv --set constraints=[{each='size',lower=0}]", "only targets.*'size'"),
        ("train shares.csv --set training.label_smoothing=0.1", "does not apply"),
        ("train mnist --target x", "is for tables"),
        ("predict birds.csv birds.csv", "not a pyoptprog model"),
        ("predict run birds.csv", "model.npz is truncated"),
        ("predict run birds.csv --out birds.csv", "would replace the data"),
        ("predict run birds.csv --out out.doc", ".csv or"),
        ("evaluate run birds.csv --set seed=1", "seed is for training"),
    ],
)
def test_a_mistake_gives_one_line_and_changes_nothing(run, command, cause):
    Path("run").mkdir()
    for name in [*RESULTS, "checkpoint.npz"]:
        Path("run", name).write_text("earlier")
    before = files()
    printed = run(command + (" --out run --overwrite" if "train" in command else ""), 2)
    assert printed.out == ""
    assert pd.Series(printed.err.splitlines()).str.match(f"error: .*{cause}").tolist() == [True]
    assert files() == before


def test_a_finished_run_is_kept_unless_overwriting_is_asked_for(run):
    first = run(TRAIN).out
    before = files()
    assert "finished run" in run(TRAIN, 2).err
    assert run(f"{TRAIN} --resume").out == first
    assert "another training.epochs" in run(f"{TRAIN} --resume --epochs 9", 2).err
    with RunFolder(Path("run")).locked():
        assert "another run is writing" in run(f"{TRAIN} --overwrite", 2).err
    assert "diverged" in run(f"{TRAIN} --overwrite --set training.learning_rate=1e300", 2).err
    assert files() == before
    run(f"{TRAIN} --overwrite --epochs 1")
    assert metrics()["epochs"] == 1


# A run of six epochs syncs its request, six checkpoints and four results.
@pytest.mark.parametrize(("write", "code"), [(1, 130), (3, 130), (7, 2), (10, 2)])
def test_a_broken_run_resumes_to_the_unbroken_result(run, monkeypatch, write, code):
    command = f"{TRAIN} --set training.dropout=0.1"
    run(f"{command} --out whole")
    writes = iter(range(11))

    def fsync(_):
        if next(writes) == write:
            raise KeyboardInterrupt if code == 130 else OSError(errno.ENOSPC, "No space left")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        printed = run(command, code)
    if write == 1:
        assert not Path("run").exists()
        run(f"{command} --resume")
    else:
        assert "--resume" in printed.err
        assert sorted(files()) == ["checkpoint.npz", "checkpoint.toml"]
        assert len(op.load("run/checkpoint.npz").history_) == min(write - 1, 6)
        assert "accuracy" in run("evaluate run/checkpoint.npz birds.csv").out
        assert "unfinished run" in run(command, 2).err
        assert "another seed" in run(f"{command} --resume --seed 1", 2).err
        Path("run/.checkpoint.npz.0a1b2c3d.partial").write_text("left by a kill")
        run("train birds.csv --out run --resume")
    assert sorted(files()) == sorted(RESULTS)
    assert_same_model("run", "whole")


def test_constraints_go_by_the_names_of_targets(run):
    Path("limits.toml").write_text(
        """
        data.target = ["rent", "food"]
        constraints = [{ sum = ["Food", "rent"], equals = 100 }, { each = ["food"], lower = 2 }]
        """
    )
    run(f"train shares.csv --config limits.toml --epochs 60 {SMALL} --out run")
    pd.DataFrame({"size": [-1000, 0, 1000]}).to_csv("far.csv", index=False)
    predicted = pd.read_csv(io.StringIO(run("predict run far.csv").out))
    np.testing.assert_allclose(predicted["rent"] + predicted["food"], 100, rtol=1e-9)
    assert predicted["food"].min() >= 2 > predicted["rent"].min()


@pytest.mark.parametrize(
    "model",
    [
        "policy.units = 20",
        'program = { kind = "UnrolledDescent", units = 20 }',
        'program = { kind = "CoordinateCycling", terms = 20, blocks = 2 }',
        'program = { kind = "QuadraticProgram", terms = 20 }',
        """program = { kind = "Stack", widths = [4], programs = [
            { kind = "Dense" }, { kind = "TermSum", terms = 20 }] }""",
        pytest.param(
            '''program.kind = "FluxProgram"
            program.model = """Chain(Parallel(+, Dense(n_inputs => 6), Dense(n_outputs => 6)),
                h -> tanh.(h), Dense(6 => 1))"""''',
            marks=pytest.mark.flux,
        ),
    ],
)
def test_each_kind_of_model_trains_from_a_config(run, model):
    Path("model.toml").write_text(model)
    run("train birds.csv --config model.toml --epochs 40 --out run")
    assert float(figures(run("evaluate run birds.csv --allow-code").out)["accuracy"]) > 0.85
    run("train birds.csv --config run/config.toml --out again")
    assert metrics("again")["train_cross_entropy"] == metrics()["train_cross_entropy"]
