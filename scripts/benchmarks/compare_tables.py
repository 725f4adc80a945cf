"""Compare the defaults of `encode=True` with CatBoost's, and with three models of scikit-learn.

Each figure is the mean over three splits that all share, with a fifth of the rows for testing.
It needs the extra `pyoptprog[benchmark]`.

    python scripts/benchmarks/compare_tables.py [scoring|tuning|small] [--first-seed N]
"""

import argparse
import time
from collections.abc import Iterator
from typing import Any

import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from real_tables import MORE_SCORING, MORE_TUNING, SCORING, TUNING
from sklearn import datasets
from sklearn.compose import TransformedTargetRegressor, make_column_selector
from sklearn.compose import make_column_transformer as by_column
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import pyoptprog as op
from pyoptprog.data.options import Task
from pyoptprog.data.splits import hold_out
from pyoptprog.estimators.outputs import Outputs, score

SMALL = ("wine", "breast_cancer", "digits", "diabetes")


def tables(group: str) -> Iterator[tuple[str, Task, pd.DataFrame]]:
    if group != "small":
        for table in SCORING + MORE_SCORING if group == "scoring" else TUNING + MORE_TUNING:
            yield table.name, table.task, table.load()
        return
    for name in SMALL:
        frame = getattr(datasets, f"load_{name}")(as_frame=True).frame
        yield name, "regression" if name == "diabetes" else "classification", frame


def for_peers(X: pd.DataFrame) -> pd.DataFrame:
    """Text as categories. Where the trees would refuse so many, as places in sorted order."""
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    many = [name for name in X.select_dtypes("category") if X[name].nunique() > 255]
    return X.assign(**{name: X[name].cat.codes for name in many})


def for_catboost(X: pd.DataFrame) -> pd.DataFrame:
    """Text as strings, of which an empty cell is one."""
    texts = X.select_dtypes(exclude="number")
    return X.assign(**texts.astype(object).fillna("").astype(str))


def contenders(classifies: bool, texts: list[str], seed: int) -> dict[str, Any]:
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    words = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    inputs = by_column((numbers, make_column_selector(dtype_include="number")), remainder=words)
    stopping = {"early_stopping": True, "max_iter": 2000, "random_state": seed}
    boosting = {"cat_features": texts, "random_seed": seed}
    boosting |= {"verbose": False, "allow_writing_files": False}
    if classifies:
        return {
            "pyoptprog": op.ProgramClassifier(encode=True, random_state=seed),
            "CatBoost": CatBoostClassifier(**boosting),
            "trees": HistGradientBoostingClassifier(random_state=seed),
            "MLP": make_pipeline(inputs, MLPClassifier(**stopping)),
            "linear": make_pipeline(inputs, LogisticRegression(max_iter=5000)),
        }
    network = TransformedTargetRegressor(MLPRegressor(**stopping), transformer=StandardScaler())
    return {
        "pyoptprog": op.ProgramRegressor(encode=True, random_state=seed),
        "CatBoost": CatBoostRegressor(**boosting),
        "trees": HistGradientBoostingRegressor(random_state=seed),
        "MLP": make_pipeline(inputs, network),
        "linear": make_pipeline(inputs, RidgeCV()),
    }


def measure(task: Task, frame: pd.DataFrame, seed: int) -> Iterator[dict[str, Any]]:
    raw, y = frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy()
    kept, held = hold_out(y, task, 0.2, seed)
    texts = list(raw.select_dtypes(exclude="number"))
    inputs = {"pyoptprog": raw, "CatBoost": for_catboost(raw)}
    for name, model in contenders(task == "classification", texts, seed).items():
        X = inputs[name] if name in inputs else for_peers(raw)
        began = time.perf_counter()
        model.fit(X.iloc[kept], y[kept])
        found = {"model": name, "rows": len(kept), "seconds": time.perf_counter() - began}
        if task == "classification":
            chances = model.predict_proba(X.iloc[held])
            outputs = Outputs(chances, model.classes_)
            found["calibration error"] = score(outputs, y[held], [])["calibration_error"]
        yield found | {"score": model.score(X.iloc[held], y[held])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "group", nargs="?", choices=("scoring", "tuning", "small"), default="scoring"
    )
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    # Starting Julia is no part of a fit.
    op.ProgramRegressor(encode=True).fit([[x] for x in range(60)], [x % 7 for x in range(60)])
    results = pd.DataFrame(
        found | {"table": f"{name}, {found['rows']:,} training rows", "seed": seed}
        for name, task, frame in tables(arguments.group)
        for seed in range(arguments.first_seed, arguments.first_seed + 3)
        for found in measure(task, frame, seed)
    )
    for figure in ("score", "calibration error", "seconds"):
        means = results.pivot_table(figure, "table", "model", sort=False)
        means.loc["mean"] = means.mean()
        print(f"{figure}\n{means.round(4).to_string()}\n")
    seconds = results.pivot_table("seconds", "seed", "model", "sum")
    ratios = seconds["pyoptprog"] / seconds["CatBoost"]
    print(f"time over CatBoost's, by split: {ratios.round(2).tolist()}")


if __name__ == "__main__":
    main()
