"""The commands and their arguments. Each imports its logic only when it runs."""

import io
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

from pyoptprog.cli.messages import print_figures, whole_output

app = Typer(
    help="Train models that predict by solving an optimization program.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="mnist, a folder of IDX files, or a CSV, TSV, Parquet or Excel table.",
    ),
]
Model = Annotated[Path, Argument(metavar="MODEL", help="A model.npz file, or its run's folder.")]
Reading = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="How to read DATA, as in data.encoding=cp1252."),
]
AllowCode = Annotated[
    bool, Option("--allow-code", help="Run the Julia source of a FluxProgram in MODEL.")
]
Engine = Annotated[
    str, Option(metavar="NAME", help="julia, or numpy to predict without setting Julia up.")
]
Out = Annotated[
    Path | None,
    Option(metavar="FILE", help="A .csv, .tsv, .parquet or .xlsx file to write instead."),
]
Levels = Annotated[
    list[float] | None,
    Option("--quantile", metavar="LEVEL", help="Also write this quantile, as 0.9. Repeatable."),
]
ScenarioCount = Annotated[
    int, Option("--scenarios", metavar="N", min=1, help="Scenarios behind each row's quantiles.")
]
Seed = Annotated[int, Option(metavar="N", min=0, help="Seed of those scenarios.")]

_SUMMARY = ("train_accuracy", "test_accuracy", "train_r2", "test_r2", "test_rmse")
_SUMMARY_OF_A_LOSS = ("loss", "train_d2", "test_d2", "test_loss", "test_coverage")


def command(function: Any) -> Any:
    app.command()(whole_output()(function))
    return function


@command
def train(
    data: Data,
    config: Annotated[Path | None, Option(metavar="FILE", help="A TOML config.")] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Set a config key, as in program.terms=100."),
    ] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="Passes over the data.")] = None,
    seed: Annotated[
        int | None, Option(metavar="N", help="Seed of the split and of training; 0 by default.")
    ] = None,
    target: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="The column to predict, by default the last. Repeatable."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Folder for the results; by default under runs/.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue an unfinished run.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in DIR.")] = False,
) -> None:
    """Train a model, and write it with its config, metrics and report."""
    from pyoptprog.runs import train as runs
    from pyoptprog.runs.config import parse_assignment

    flags = {"data.source": data, "training.epochs": epochs, "seed": seed, "data.target": target}
    changes = [parse_assignment(assignment) for assignment in assignments or []]
    changes += [(key, value) for key, value in flags.items() if value not in (None, [])]
    folder, metrics = runs.train(
        config, changes, out, resume=resume, overwrite=overwrite, verbose=True
    )
    summary = _SUMMARY_OF_A_LOSS if "loss" in metrics else _SUMMARY
    shown = ("task", *summary, "epochs", "seconds_per_epoch")
    figures = {name: metrics[name] for name in shown if metrics.get(name) is not None}
    print_figures(figures | {"model": folder / "model.npz", "report": folder / "report.html"})


@command
def predict(
    model: Model,
    data: Data,
    out: Out = None,
    assignments: Reading = None,
    allow_code: AllowCode = False,
    known: Annotated[
        bool,
        Option("--known", help="Keep the filled cells of DATA's targets, and predict the rest."),
    ] = False,
    levels: Levels = None,
    scenarios: ScenarioCount = 1000,
    seed: Seed = 0,
    engine: Engine = "julia",
) -> None:
    """Print a prediction for each row, as CSV."""
    from pyoptprog.data import export
    from pyoptprog.runs import predict as runs
    from pyoptprog.runs.config import parse_reading_options

    options = parse_reading_options(assignments or [])
    if out:
        export.check_destination(out, Path(data))
    quantiles = runs.Quantiles(levels or (), scenarios, seed)
    opened = runs.open_model(model, allow_code, engine)
    _write(runs.predict(opened, data, options, known, quantiles), out)


def _file(text: str) -> Any:
    return Option(metavar="FILE", help=text)


@command
def reconcile(
    forecasts: Annotated[
        Path, Argument(metavar="FORECASTS", help="A table with a column for each series.")
    ],
    past: Annotated[Path | None, _file("Earlier forecasts of those series.")] = None,
    actuals: Annotated[Path | None, _file("The values that then came.")] = None,
    hierarchy: Annotated[
        Path | None, _file("A summing matrix, with the series' names in its first column.")
    ] = None,
    rules: Annotated[
        list[str] | None,
        Option("--rule", metavar="TEXT", help="A constraint, as 'a + b == total'. Repeatable."),
    ] = None,
    nonnegative: Annotated[bool, Option("--nonnegative", help="Keep all at 0 or more.")] = False,
    series: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="A series, beside any of a hierarchy. Repeatable."),
    ] = None,
    save: Annotated[Path | None, _file("Write the fitted reconciler to this .npz file.")] = None,
    model: Annotated[Path | None, _file("A saved reconciler, in place of all the above.")] = None,
    known: Annotated[Path | None, _file("Values of some series to hold fixed.")] = None,
    levels: Levels = None,
    scenarios: ScenarioCount = 1000,
    seed: Seed = 0,
    out: Out = None,
    assignments: Reading = None,
    engine: Engine = "julia",
) -> None:
    """Print forecasts that meet every constraint, as CSV."""
    from pyoptprog.data import export
    from pyoptprog.runs import reconcile as runs
    from pyoptprog.runs.config import parse_reading_options
    from pyoptprog.runs.predict import Quantiles

    options = parse_reading_options(assignments or [])
    quantiles = Quantiles(levels or (), scenarios, seed)
    for source in forecasts, past, actuals, hierarchy, known:
        if out and source:
            export.check_destination(out, source)
    if save and (save.suffix != ".npz" or save.is_dir()):
        raise ValueError(f"cannot write a model to {save}: name a .npz file")
    if model:
        if past or actuals or hierarchy or rules or nonnegative or series or save:
            raise ValueError("--model has its own errors and constraints: leave their options out")
        reconciler = runs.open_reconciler(model, engine)
    elif past and actuals:
        constraints = runs.read_rules(hierarchy, rules or (), nonnegative, options)
        reconciler = runs.fit(past, actuals, constraints, series or (), options, engine)
    else:
        raise ValueError("give --past and --actuals to learn the errors from, or a saved --model")
    table = runs.reconcile(reconciler, forecasts, known, quantiles, options)
    if save:
        reconciler.save(save)
    _write(table, out)


def _write(table: Any, out: Path | None) -> None:
    from pyoptprog.data import export

    if out:
        export.write_table(table, out)
    else:
        export.write_delimited(table, sys.stdout.buffer)


@command
def evaluate(
    model: Model,
    data: Data,
    assignments: Reading = None,
    allow_code: AllowCode = False,
    engine: Engine = "julia",
) -> None:
    """Print how well a model predicts rows whose targets are known."""
    from pyoptprog.runs import predict as runs
    from pyoptprog.runs.config import parse_reading_options

    options = parse_reading_options(assignments or [])
    print_figures(runs.evaluate(runs.open_model(model, allow_code, engine), data, options))


@command
def reproduce(
    names: Annotated[
        list[str] | None,
        Argument(metavar="[NAME]...", help="Experiments or TOML files; by default, the thesis's."),
    ] = None,
    listing: Annotated[bool, Option("--list", help="Show the experiments and stop.")] = False,
    quick: Annotated[bool, Option("--quick", help="Reduced sizes, and no verdicts.")] = False,
    jobs: Annotated[int, Option(metavar="N", help="Processes of a local Dask cluster.")] = 1,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Use this Dask cluster.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Folder for runs and report; by default in runs/.")
    ] = None,
    report_only: Annotated[
        bool, Option("--report-only", help="Run nothing, and report what DIR holds.")
    ] = False,
) -> int:
    """Run the thesis's experiments, and report a verdict on each of its claims."""
    from pyoptprog.experiments import definition

    if listing:
        for name, experiment in definition.shipped().items():
            print(f"{name:<12}{experiment.title}")
        return 0

    from pyoptprog.experiments import runner
    from pyoptprog.report.reproduction import QUICK_NOTICE, flux_notice

    report = runner.reproduce(
        names, quick=quick, jobs=jobs, scheduler=scheduler, out=out, report_only=report_only
    )
    if notice := flux_notice(report):
        print(notice)
    print_figures(report["runs"], "runs ")
    if quick:
        print(QUICK_NOTICE)
    else:
        print_figures(report["verdicts"], "claims ")
    print_figures({"report": runner.output_folder(out, quick) / "report.html"})
    return 1 if report["runs"]["failed"] else 0


@command
def setup(
    flux: Annotated[
        bool, Option("--flux", help="Install Flux too, from Julia's package server.")
    ] = False,
) -> None:
    """Set Julia up now instead of on first use."""
    from pyoptprog.runtime.provision import set_up

    print(set_up(flux=flux))


@command
def doctor() -> None:
    """Print versions, threads, BLAS and the set-up in use, and a remedy for each problem."""
    from pyoptprog.runtime.diagnosis import diagnose

    diagnosis = diagnose()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows, a pipe's code page may lack a letter of a path.
        sys.stdout.reconfigure(errors="backslashreplace")
    for name, value in diagnosis.facts.items():
        print(f"{name:<14}{value}")
    print()
    for note in diagnosis.notes:
        print(f"Note: {note}")
    for problem in diagnosis.problems:
        print(f"Problem: {problem}")
    if diagnosis.problems:
        raise Exit(1)
    print("No problems found.")
