"""The figures and claims of a reproduction, worded as the rows of a table in HTML or Markdown."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

Values = dict[str, Any]

RECIPES = {
    "thesis": "the thesis's sizes, epochs and method, with the choices that it leaves open stated.",
    "departure": "the thesis's setting but for a stated change, such as larger batches.",
    "ours": "this project's own recipe, or something that the thesis did not run.",
}
ENGINES = {"native": "native", "flux": "Flux"}
# The name of each figure whose key does not explain itself.
FIGURE_NAMES = {
    "accuracy_lost": "accuracy lost since the best epoch",
    "children": "queries for children ranked right",
    "exact": "queries answered exactly",
    "excess": "objective above the peer's",
    "full_median_error": "median error on matrices of full rank",
    "grandchild": "queries for grandchildren ranked right",
    "grandfather": "queries for grandfathers ranked right",
    "grid_error": "the grid's error",
    "hits_at_1": "answers ranked first",
    "hits_at_10": "answers in the first ten",
    "last_plane_gradient": "the plane's gradient",
    "linear_median_error": "median error of plain least squares",
    "linear_r2": "R² of a straight line",
    "low_rank_worst_error": "worst error on matrices of low rank",
    "median_fits_to_reach": "fits needed, as a median",
    "microseconds_per_sample": "µs for each sample",
    "most_fits": "fits made, at most",
    "mother": "queries for mothers ranked right",
    "mothers_father": "queries for mothers' fathers ranked right",
    "mrr": "mean reciprocal rank",
    "peer_seconds": "the peer's seconds",
    "precision": "believed tuples that are facts",
    "reached": "share of the splits",
    "recall": "facts believed",
    "right_signs_share": "seeds with the right signs",
    "seconds_longest_pruned": "seconds for the longest chain, at the default threshold",
    "seconds_per_atom": "seconds for each further atom",
    "solved_share": "seeds that solve it",
    "test_r2": "test R²",
    "three_hop": "queries of three hops ranked right",
    "train_accuracy": "training accuracy",
    "train_r2": "training R²",
    "wins": "share of the data sets",
    "worst_excess": "worst loss above the grid's",
}


@dataclass(frozen=True)
class Line:
    """A claim beside our figure. The published side is empty where nothing is claimed."""

    subject: str
    published: str
    ours: str
    verdict: str


@dataclass(frozen=True)
class Row:
    """One case: a line for each claim, its `others` figures, and what went wrong in its runs."""

    name: str
    recipe: str
    engine: str
    seeds: int
    lines: list[Line]
    others: list[str]
    problems: list[str]


def rows(experiment: Values) -> list[Row]:
    return [_row(case) for case in experiment["cases"]]


def _row(case: Values) -> Row:
    lines = [_line(claim) for claim in case["claims"]]
    claimed = {claim["figure"] for claim in case["claims"] if claim["versus"] is None}
    unclaimed = [name for name in case["show"] if name not in claimed]
    shown = [(_words(name), _estimate(name, case["figures"][name])) for name in unclaimed]
    if not lines:
        subject, ours = shown.pop(0) if shown else ("", "")
        lines = [Line(subject, "", ours, "")]
    others = [f"{name} {value}" for name, value in shown]
    if case["published_minutes"] is not None:
        others.append(f"thesis {case['published_minutes']:g} min")
    engine = ENGINES[case["engine"]]
    seeds = len(case["runs"])
    return Row(case["name"], case["recipe"], engine, seeds, lines, others, _problems(case))


def _problems(case: Values) -> list[str]:
    seeds = defaultdict(list)
    for run in case["runs"]:
        if run["status"] != "done":
            seeds[run["status"], run["reason"]].append(str(run["seed"]))
    problems = [
        f"{status.capitalize()} (seed {', '.join(numbers)}): {reason}"
        for (status, reason), numbers in seeds.items()
    ]
    absent = [claim["figure"] for claim in case["claims"] if claim["mean"] is None]
    return problems or [f"No finite value of {n}." for n in absent if n not in case["figures"]]


def _line(claim: Values) -> Line:
    figure = claim["figure"]
    subject = _words(figure)
    if claim["versus"] is not None:
        subject += f" {'over' if claim['ratio'] else 'minus'} that of “{claim['versus']}”"
    if claim["ratio"]:
        figure = "ratio"
    if claim["published"] is not None:
        published = _number(figure, claim["published"])
        if claim["comparable"] and (claim["tolerance"] != 0.01 or not _is_share(figure)):
            published += f", within {_number(figure, claim['tolerance'])}"
    elif claim["at_least"] is not None:
        published = f"≥ {_number(figure, claim['at_least'])}"
    elif claim["at_most"] is not None:
        published = f"≤ {_number(figure, claim['at_most'])}"
    else:
        published = "> 0" if claim["better"] == "higher" else "< 0"
    return Line(
        f"{claim['says']}: {subject}" if claim["says"] else subject,
        f"goal {published}" if claim["goal"] else published,
        _estimate(figure, claim),
        claim["verdict"],
    )


def _words(figure: str) -> str:
    return FIGURE_NAMES.get(figure, figure.replace("_", " "))


def _is_share(figure: str) -> bool:
    return "accuracy" in figure or figure.endswith("_share")


def _number(figure: str, value: float) -> str:
    if _is_share(figure):
        return f"{100 * value:.4g}%"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"


def _estimate(figure: str, estimate: Values) -> str:
    mean, spread = estimate["mean"], estimate["spread"]
    if mean is None:
        return "–"
    if _is_share(figure):
        return f"{100 * mean:.2f}" + ("%" if spread is None else f" ± {100 * spread:.2f}%")
    rounded = "" if spread is None else f" ± {_number(figure, float(f'{spread:.2g}'))}"
    return _number(figure, mean) + rounded
