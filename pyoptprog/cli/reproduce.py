"""The command `reproduce`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pyoptprog.cli.messages import print_figures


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
