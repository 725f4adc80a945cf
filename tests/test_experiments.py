import json
from dataclasses import replace

import pandas as pd
import pytest
from sklearn.datasets import load_iris

import pyoptprog as op
from pyoptprog.cli import main
from pyoptprog.experiments import definition, execution
from pyoptprog.experiments.definition import Claim
from pyoptprog.experiments.plan import forget_files, make_plan
from pyoptprog.experiments.verdicts import Estimate, judge

OWN = """
title = "<b>Irises</b>"
seeds = [0, 1]
settings.data.source = "iris.csv"
settings.training.epochs = 30

[[case]]
name = "=sum"
grid.program.terms = [10, 20]
claims = [{ figure = "train_accuracy", published = 0.5 }]
"""
STANDING_IN = """
settings.data.source = "iris.csv"
settings.program.terms = 10
settings.training.epochs = 30

[[case]]
name = "in Flux"
settings.training.engine = "flux"
stand_in = "twin"
claims = [
    { figure = "train_accuracy", published = 0.5 },
    { figure = "train_accuracy", versus = "twin", published = 0, tolerance = 0.05 },
]

[[case]]
name = "twin"
"""
DIVERGING = """
[[case]]
name = "diverging"
seeds = [0]
settings.program.activation = "exp"
settings.training.learning_rate = 1e300
claims = [{ figure = "train_accuracy", published = 0.5 }]
"""


@pytest.fixture
def own(tmp_path):
    load_iris(as_frame=True).frame.to_csv(tmp_path / "iris.csv", index=False)
    (tmp_path / "own.toml").write_text(OWN)
    return tmp_path / "own.toml"


def cases(report):
    return report["experiments"][0]["cases"]


def losses(report):
    return [run["curves"]["epoch_loss"] for case in cases(report) for run in case["runs"]]


@pytest.mark.parametrize(
    ("claim", "ours", "verdict"),
    [
        ({"published": 0.9}, Estimate(0.89), "reproduced"),
        ({"published": 0.9}, Estimate(0.889), "not reproduced"),
        ({"published": 0.9}, Estimate(0.911), "exceeded"),
        ({"published": 10, "tolerance": 1, "better": "lower"}, Estimate(5), "exceeded"),
        ({"published": 10, "comparable": False}, Estimate(5), "not comparable"),
        ({"at_most": 0}, Estimate(1e-300), "refuted"),
        ({"at_most": 0.12}, Estimate(0.96, error=0.01), "refuted"),
        ({"at_least": 10}, Estimate(0.6), "refuted"),
        ({"at_least": 0.9}, Estimate(0.89, error=0.01), "not reproduced"),
        ({"versus": "other"}, Estimate(-0.03, error=0.01), "refuted"),
        ({"versus": "other"}, Estimate(-0.03, error=0.02), "not reproduced"),
        ({"at_least": 0.9, "goal": True}, Estimate(0.95), "met"),
        ({"at_least": 0.9, "goal": True}, Estimate(0.85), "missed"),
        ({"versus": "other"}, Estimate(0.03, error=0.01), "reproduced"),
        ({"versus": "other"}, Estimate(0.03, error=0.02), "not reproduced"),
    ],
)
def test_the_rule_of_verdicts(claim, ours, verdict):
    assert judge(Claim(figure="accuracy", **claim), ours) == verdict


def test_every_shipped_experiment_is_listed_and_makes_a_plan(capsys):
    assert main(["reproduce", "--list"]) == 0
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert names == list(definition.shipped())
    assert all(make_plan(name, quick=False).variants for name in names)


def test_no_time_of_the_thesis_is_judged():
    cases = [case for experiment in definition.shipped().values() for case in experiment.case]
    times = [c for case in cases for c in case.claims if "seconds" in c.figure and not c.ratio]
    assert times and not any(claim.comparable for claim in times if not claim.goal)


def test_a_key_covers_settings_engine_seed_data_and_version(own):
    run = make_plan(str(own), quick=False).variants[0].runs[0]
    changes = {"settings": {}, "engine": "flux", "seed": 5, "version": "99"}
    keys = {run.key, *(replace(run, **{name: value}).key for name, value in changes.items())}
    with own.with_name("iris.csv").open("a") as file:
        file.write("1,1,1,1,0\n")
    forget_files()
    keys.add(make_plan(str(own), quick=False).variants[0].runs[0].key)
    assert len(keys) == 6


def test_a_grid_is_run_once_and_reported_as_text(own, tmp_path, monkeypatch):
    report = op.reproduce(own, out=tmp_path / "out")
    assert report["runs"]["done"] == 4 and report["verdicts"] == {"exceeded": 2}
    assert json.loads((tmp_path / "out/report.json").read_text()) == report
    assert "&lt;b&gt;Irises" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert pd.read_csv(tmp_path / "out/report.csv")["case"].str.startswith("'=sum").all()
    monkeypatch.delattr(execution, "execute")
    assert op.reproduce(own, out=tmp_path / "out") == report


def test_a_failed_run_stops_no_other_and_stays_in_the_report(own, tmp_path):
    own.write_text(OWN.replace("\n[[case]]", DIVERGING + "\n[[case]]"))
    assert main(["reproduce", str(own), "--out", str(tmp_path / "out")]) == 1
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert report["runs"] == {"done": 4, "failed": 1, "not run": 0}
    assert cases(report)[0]["claims"][0]["verdict"] == "no verdict"
    assert "training diverged" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_a_quick_run_gives_no_verdicts(own, tmp_path, capsys):
    assert main(["reproduce", str(own), "--quick", "--out", str(tmp_path / "out")]) == 0
    assert "no verdicts" in capsys.readouterr().out
    assert json.loads((tmp_path / "out/report.json").read_text())["verdicts"] == {"no verdict": 2}


def test_without_flux_its_runs_are_reported_as_not_run(own, tmp_path, julia):
    if julia.flux_available():
        pytest.skip("Flux is installed")
    own.write_text('settings.training.engine = "flux"' + OWN)
    report = op.reproduce(own, out=tmp_path / "out")
    assert report["runs"]["not run"] == 4
    assert "Flux is not installed" in cases(report)[0]["runs"][0]["reason"]


def test_a_native_run_stands_in_only_where_flux_is_absent(own, tmp_path, julia):
    own.write_text(STANDING_IN)
    report = op.reproduce(own, out=tmp_path / "out")
    flux, native = ([claim["verdict"] for claim in case["claims"]] for case in cases(report))
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    if julia.flux_available():
        assert (flux, native) == (["exceeded", "reproduced"], [])
        assert "stand in" not in page
    else:
        assert (flux, native) == (["no verdict"], ["exceeded"])
        assert page.index("native runs stand in") < page.index("<nav>")
    assert "Flux engine · 1 seed" in page and "native engine · 1 seed" in page


def test_flux_judges_the_claims_on_descent_and_runs_every_smooth_family():
    descents = [each for each in make_plan("non-convex", False).variants if each.case.stand_in]
    assert [[run.engine for run in each.runs] for each in descents] == [["flux"] * 3] * 2

    def families(name, engine):
        runs = [each.runs[0] for each in make_plan(name, False).variants]
        programs = [run.settings["program"] for run in runs if run.engine == engine]
        return {(p["kind"], p.get("activation"), bool(p.get("quadratic_rows"))) for p in programs}

    assert families("table-4-1", "native") <= families("flux", "flux") == families("flux", "native")


def test_a_local_cluster_gives_the_serial_results(own, tmp_path, fresh_python):
    pytest.importorskip("distributed")
    fresh_python(
        """
        import pyoptprog as op

        if __name__ == "__main__":
            op.reproduce("own.toml", jobs=2, out="cluster")
        """
    )
    parallel = json.loads((tmp_path / "cluster/report.json").read_text())
    assert losses(parallel) == losses(op.reproduce(own, out=tmp_path / "serial"))


def test_waiting_for_a_cluster_does_not_spin(own, tmp_path, fresh_python):
    pytest.importorskip("distributed")
    printed = fresh_python(
        """
        import time

        import distributed

        from pyoptprog.experiments import cluster
        from pyoptprog.experiments.execution import Job
        from pyoptprog.experiments.plan import Run

        def work(*_):
            time.sleep(1)
            return {}

        if __name__ == "__main__":
            looks, wait = [], distributed.wait
            distributed.wait = lambda *arguments: looks.append(1) or wait(*arguments)
            cluster._work = work
            job = Job(Run("train", {}, "native", 0, ""), {}, "a second's sleep")
            assert len(list(cluster.run_on_cluster([job], 1, None))) == 1
            print(len(looks))
        """
    )
    assert 1 <= int(printed) < 30


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sedes = [0]", "sedes"),
        ("seeds = [1, 1]", "listed twice"),
        ("grid.program.terms = 5", "list of values"),
        ('measure = "guess"', "unknown measure"),
        ('[[case]]\nclaims = [{ figure = "x", versus = "nobody" }]', "names no case"),
        ('[[case]]\nstand_in = "nobody"', "names no case"),
        ("format_version = 2", "upgrade"),
    ],
)
def test_a_mistake_in_a_file_is_named_before_anything_runs(tmp_path, text, cause):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(ValueError, match=cause):
        op.reproduce(tmp_path / "bad.toml", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
