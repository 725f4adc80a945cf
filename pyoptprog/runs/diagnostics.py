"""Diagnostics of a fit: a comparison with baselines, warnings, and the importance of columns."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pyoptprog.data.datasets import Dataset, Subset
from pyoptprog.data.encode.matrices import expanded
from pyoptprog.data.samples import Samples
from pyoptprog.estimators import outputs
from pyoptprog.estimators.outputs import Outputs
from pyoptprog.names import listed
from pyoptprog.runs import baselines
from pyoptprog.training import importance

Scores = dict[str, Any]
"""The accuracy, R² or D² under `train` and `test`. `by_target` is of the test samples, if any."""

# How a warning names each baseline, and by how much the model must trail it.
_BASELINES = {
    "constant": ("no better than a constant", 0),
    "linear": ("worse than a linear model", 0.01),
    "trees": ("worse than boosted trees", 0.02),
}
_UNDERFIT, _OVERFIT = 0.02, 0.1


def diagnose(model: Any, data: Dataset, results: Mapping[str, Outputs]) -> dict[str, Any]:
    """The metrics' `comparison`, `importance` and `warnings`, from an excerpt of the samples."""
    like = results["train"]
    own = [results[name].values[part.sampled] for name, part in data.parts.items()]
    predicted = [("model", own), *baselines.predictions(data, model.loss_)]
    comparison = {name: _scores(data, values, like) for name, values in predicted}
    measure = outputs.MEASURES[like.measure]
    return {
        "comparison": comparison,
        "importance": _importance(model, data, data.test or data.train),
        "warnings": [*_fit_warnings(comparison, measure), *_baseline_warnings(comparison, measure)],
    }


def _scores(data: Dataset, predicted: list[np.ndarray], like: Outputs) -> Scores:
    """The scores of `predicted` values, which mean what those of the outputs `like` them do."""
    key = like.measure
    scores = {"test": None}
    for (name, part), values in zip(data.parts.items(), predicted, strict=True):
        found = Outputs(values, like.classes, loss=like.loss)
        figures = outputs.score(found, part.y[part.sampled], data.targets)
        scores[name] = figures[key]
    by_target = figures.get("by_target") or {data.targets[0]: figures}
    return scores | {"by_target": {target: own[key] for target, own in by_target.items()}}


def _fit_warnings(comparison: Mapping[str, Scores], measure: str) -> Iterator[str]:
    train, test = comparison["model"]["train"], comparison["model"]["test"]
    if train is None:
        return
    # Trees can memorise their training samples, so they count only if there are test samples.
    part, ignored = ("train", {"model", "trees"}) if test is None else ("test", {"model"})
    reached = [scores[part] for name, scores in comparison.items() if name not in ignored]
    best = max((score for score in reached if score is not None), default=train)
    if max(train, train if test is None else test) < best - _UNDERFIT:
        yield (
            f"The model underfits: even on its training rows its {measure} is {train:.3f}, where a "
            f"baseline reaches {best:.3f}. Try more epochs, more terms or less weight decay."
        )
    if test is not None and train - test > _OVERFIT:
        yield (
            f"The model overfits: its {measure} is {train:.3f} on the training rows and {test:.3f} "
            "on the test rows. Try more weight decay, fewer epochs or more rows."
        )


def _baseline_warnings(comparison: Mapping[str, Scores], measure: str) -> Iterator[str]:
    own = comparison["model"]["by_target"]
    tested = comparison["model"]["test"] is not None
    for name, (verdict, margin) in _BASELINES.items():
        if name not in comparison or (name == "trees" and not tested):
            continue
        other = comparison[name]["by_target"]
        behind = [t for t in own if None not in (own[t], other[t]) and own[t] <= other[t] - margin]
        if behind:
            first = behind[0]
            yield (
                f"The model does {verdict} on {listed(behind)}: its {measure}"
                f"{f' for {first!r}' if behind[1:] else ''} is {own[first]:.3f}, "
                f"against {other[first]:.3f}."
            )


def _importance(model: Any, data: Dataset, subset: Subset) -> dict[str, float | None]:
    """Permutation importance, highest first: the cross-entropy gained or the R² or D² lost."""
    encoding = data.encoding
    if not (encoding and subset.excerpt) or len(encoding.columns) > importance.MOST_COLUMNS:
        return {}
    some = importance.rows_to_shuffle(np.arange(len(subset.excerpt)), len(encoding.columns))
    places = subset.sampled[some]
    source = Samples(expanded(subset.X[places]), encoding, subset.excerpt.take(some))

    def loss(X: Any) -> float:
        found = outputs.compute(model, replace(source, X=X, original=source), "rows")
        figures = outputs.score(found, subset.y[places], data.targets)
        value = np.array(figures.get("cross_entropy", figures.get(found.measure)), float)
        return float(-value if data.task == "regression" else value)

    # Any warning about these samples has been given already.
    with warnings.catch_warnings(action="ignore"):
        costs = importance.shuffling_costs(loss, source.X, encoding.spans)
    order = np.argsort(-costs, kind="stable")
    return {encoding.columns[at].name: outputs.finite(costs[at]) for at in order}
