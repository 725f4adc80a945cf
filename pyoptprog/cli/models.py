"""The commands that make and use models: `train`, `predict` and `evaluate`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pyoptprog.cli.messages import print_figures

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

_SUMMARY = ("train_accuracy", "test_accuracy", "train_r2", "test_r2", "test_rmse")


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
    shown = ("task", *_SUMMARY, "epochs", "seconds_per_epoch")
    figures = {name: metrics[name] for name in shown if metrics.get(name) is not None}
    print_figures(figures | {"model": folder / "model.npz", "report": folder / "report.html"})


def predict(
    model: Model,
    data: Data,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="A .csv, .tsv, .parquet or .xlsx file to write instead."),
    ] = None,
    assignments: Reading = None,
    allow_code: AllowCode = False,
    known: Annotated[
        bool,
        Option("--known", help="Keep the filled cells of DATA's targets, and predict the rest."),
    ] = False,
    engine: Engine = "julia",
) -> None:
    """Print a prediction for each row, as CSV."""
    from pyoptprog.data import export
    from pyoptprog.runs import predict as runs
    from pyoptprog.runs.config import parse_reading_options

    options = parse_reading_options(assignments or [])
    if out:
        export.check_destination(out, Path(data))
    table = runs.predict(runs.open_model(model, allow_code, engine), data, options, known)
    if out:
        export.write_table(table, out)
    else:
        export.write_delimited(table, sys.stdout.buffer)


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
