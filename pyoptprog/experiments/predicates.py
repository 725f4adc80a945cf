"""Measurements of learned predicates: family trees, Kinships, and the time of a query."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection
from importlib.resources import as_file, files
from typing import Any

import numpy as np

from pyoptprog.logic import Theory, read_facts
from pyoptprog.logic.facts import Fact, Object

# Chosen by the mean reciprocal rank on the validation file: see
# scripts/benchmarks/select_kinships.py.
BILINEAR_SETTINGS: dict[str, Any] = {"dimension": 100, "penalty": 7.0}

# Scores every object as the missing one of (predicate, subject, object), where that one is None.
Scorer = Callable[[str, Object | None, Object | None], np.ndarray]


def father_facts(people: int, seed: int) -> list[Fact]:
    """A random tree, in which each person's father is any earlier person."""
    random = np.random.default_rng(seed)
    return [("Father", f"p{random.integers(child)}", f"p{child}") for child in range(1, people)]


def dense_facts(seed: int) -> list[Fact]:
    """600 random facts over 6 objects and 60 predicates."""
    tuples = [(f"P{p}", f"o{a}", f"o{b}") for p, a, b in np.ndindex(60, 6, 6)]
    return [tuples[at] for at in np.random.default_rng(seed).permutation(len(tuples))[:600]]


def chain(length: int) -> str:
    """`Father(v0, v1), Father(v1, v2), ...`"""
    return ", ".join(f"Father(v{hop}, v{hop + 1})" for hop in range(length))


def family_trees(people: int = 30, trees: int = 5, seed: int = 0) -> dict[str, float]:
    """Learn `Father` alone, and ask every person for relatives two and three hops away.

    A query with an answer counts if every true answer outranks every false one. `exact` is the
    share of all queries, those with no answer included, that list just the true answers.
    """
    tally = _Tally()
    for tree in range(seed, seed + trees):
        facts = father_facts(people, tree)
        theory = Theory(random_state=tree).fit(facts)
        pairs = fathers = {fact[1:] for fact in facts}
        for hops, down, up in (2, "grandchild", "grandfather"), (3, "three_hop", "three_hop"):
            pairs = {(old, child) for old, son in pairs for dad, child in fathers if dad == son}
            for person in theory.objects_:
                younger = {young for old, young in pairs if old == person}
                older = {old for old, young in pairs if young == person}
                tally.ask(down, theory, chain(hops), {"v0": person}, f"v{hops}", younger)
                tally.ask(up, theory, chain(hops), {f"v{hops}": person}, "v0", older)
    return tally.shares()


def three_arguments(people: int = 30, trees: int = 5, seed: int = 0) -> dict[str, float]:
    """Learn `ChildOf(child, father, mother)` alone, and judge queries as `family_trees` does."""
    tally = _Tally()
    for tree in range(seed, seed + trees):
        random = np.random.default_rng(tree)
        # Even numbers are men and odd ones women. The first four have no known parents.
        parents: dict[Object, tuple[Object, Object]] = {
            child: (int(random.choice(range(0, child, 2))), int(random.choice(range(1, child, 2))))
            for child in range(4, people)
        }
        theory = Theory(random_state=tree).fit(("ChildOf", c, *pair) for c, pair in parents.items())
        for couple in dict.fromkeys(parents.values()):
            children = {child for child in parents if parents[child] == couple}
            given = {"f": couple[0], "m": couple[1]}
            tally.ask("children", theory, "ChildOf(c, f, m)", given, "c", children)
        for person in theory.objects_:
            mother = parents.get(person, ())[1:]
            tally.ask("mother", theory, "ChildOf(c, f, m)", {"c": person}, "m", mother)
            elder = [parents[name][0] for name in mother if name in parents]
            two_hops = "ChildOf(c, f, m), ChildOf(m, g, h)"
            tally.ask("mothers_father", theory, two_hops, {"c": person}, "g", elder)
    return tally.shares()


def beliefs(graph: str, people: int = 3000, seed: int = 0, **settings: Any) -> dict[str, float]:
    """What a theory believes of the graph "dense", "kinships" or "tree", having learned it."""
    makers: dict[str, Callable[[], list[Fact]]] = {
        "dense": lambda: dense_facts(seed),
        "kinships": lambda: load_kinships("train"),
        "tree": lambda: father_facts(people, seed),
    }
    facts = makers[graph]()
    start = time.perf_counter()
    theory = Theory(random_state=seed, **settings).fit(facts)
    seconds = time.perf_counter() - start
    believed = sum(
        len(theory.query(f"{predicate}(x, y)", {"x": name}, find="y"))
        for predicate in theory.predicates_
        for name in theory.objects_
    )
    precision = theory.recall_ * len(facts) / max(believed, 1)
    return {"recall": theory.recall_, "precision": precision, "seconds": seconds}


def query_times(
    objects: int = 1000, longest: int = 6, repeats: int = 30, seed: int = 0
) -> dict[str, float]:
    """Mean seconds of a chain of each length that ranks every object, so that none is pruned.

    A mean, because the collector's pauses are part of the cost and longer than a short query.
    """
    theory = Theory(random_state=seed).fit(father_facts(objects, seed))
    lengths = range(1, longest + 1)

    def seconds(length: int, threshold: float) -> float:
        start = time.perf_counter()
        theory.query(chain(length), {"v0": "p0"}, find=f"v{length}", threshold=threshold)
        return time.perf_counter() - start

    # The lengths take turns, so that a slow spell of the machine falls on all of them.
    cases = [*((length, 0.0) for length in lengths), (longest, 0.5)]
    rounds = [[seconds(*case) for case in cases] for _ in range(1 + repeats)]
    *times, pruned = np.mean(rounds[1:], axis=0).tolist()
    return {
        **{f"seconds_{length}": value for length, value in zip(lengths, times, strict=True)},
        "seconds_per_atom": float(np.polyfit(lengths, times, 1)[0]),
        "linear_r2": float(np.corrcoef(lengths, times)[0, 1] ** 2),
        "seconds_longest_pruned": pruned,
    }


def load_kinships(split: str) -> list[Fact]:
    """The facts of `"train"`, `"valid"` or `"test"`."""
    with as_file(files("pyoptprog") / "data" / "kinships" / f"{split}.txt") as path:
        return read_facts(path, predicate_column=1)


def kinships(split: str = "test", seed: int = 0, **settings: Any) -> dict[str, float]:
    """Filtered ranks of the facts of `split`, for a `Theory` of the training facts."""
    theory = Theory(random_state=seed, **settings).fit(load_kinships("train"))
    number = _kinships_numbers()

    def scorer(predicate: str, subject: Object | None, target: Object | None) -> np.ndarray:
        given: Any = {"y": target} if subject is None else {"x": subject}
        find = "x" if subject is None else "y"
        found = dict(theory.query(f"{predicate}(x, y)", given, find=find, threshold=0))
        return np.array([found[name] for name in number])

    return _filtered_ranks(scorer, split)


def kinships_frequency(split: str = "test") -> dict[str, float]:
    """The baseline that ranks objects by how often they fill that place of that predicate."""
    counts = _kinships_tensor()

    def scorer(predicate: str, subject: Object | None, target: Object | None) -> np.ndarray:
        return counts[predicate].sum(axis=1 if subject is None else 0)

    return _filtered_ranks(scorer, split)


def kinships_bilinear(split: str = "test", sweeps: int = 30, **settings: Any) -> dict[str, float]:
    """The bilinear baseline: RESCAL, `Tₚ ≈ E Rₚ E'`, by penalised alternating least squares."""
    settings = BILINEAR_SETTINGS | settings
    dimension, penalty = settings["dimension"], settings["penalty"]
    slices, number = _kinships_tensor(), _kinships_numbers()
    T = np.array(list(slices.values()))
    values, vectors = np.linalg.eigh((T + T.swapaxes(1, 2)).sum(0))
    E = vectors[:, np.argsort(-np.abs(values))[:dimension]]

    def relations(E: np.ndarray) -> np.ndarray:
        U, s, Vt = np.linalg.svd(E, full_matrices=False)
        products = np.outer(s, s)
        return Vt.T @ (products / (products**2 + penalty) * (U.T @ T @ U)) @ Vt

    for _ in range(sweeps):
        R, gram = relations(E), E.T @ E
        Rt = R.swapaxes(1, 2)
        normal = (R @ gram @ Rt + Rt @ gram @ R).sum(0) + penalty * np.eye(dimension)
        E = np.linalg.solve(normal, (T @ E @ Rt + T.swapaxes(1, 2) @ E @ R).sum(0).T).T
    fitted = dict(zip(slices, E @ relations(E) @ E.T, strict=True))

    def scorer(predicate: str, subject: Object | None, target: Object | None) -> np.ndarray:
        scores = fitted[predicate]
        return scores[:, number[target]] if subject is None else scores[number[subject]]

    return _filtered_ranks(scorer, split)


class _Tally:
    """The outcomes of queries, by kind."""

    def __init__(self) -> None:
        self.outcomes: dict[str, list[bool]] = defaultdict(list)

    def ask(
        self, kind: str, theory: Theory, text: str, given: Any, find: str, true: Collection[Object]
    ) -> None:
        if true:
            scores = dict(theory.query(text, given, find=find, threshold=0))
            worst_true = min(scores.pop(name) for name in true)
            self.outcomes[kind].append(worst_true > max(scores.values()))
        self.outcomes["exact"].append(
            dict(theory.query(text, given, find=find)).keys() == set(true)
        )

    def shares(self) -> dict[str, float]:
        figures: dict[str, float] = {}
        for kind, outcomes in sorted(self.outcomes.items()):
            figures |= {kind: float(np.mean(outcomes)), f"{kind}_queries": float(len(outcomes))}
        return figures


def _kinships_numbers() -> dict[Any, int]:
    people = sorted({name for fact in load_kinships("train") for name in fact[1:]})
    return {name: number for number, name in enumerate(people)}


def _kinships_tensor(*splits: str) -> dict[str, np.ndarray]:
    """A matrix of zeros and ones for each predicate, from the training facts and `splits`."""
    number = _kinships_numbers()
    slices: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((len(number), len(number))))
    for split in ("train", *splits):
        for predicate, subject, target in load_kinships(split):
            slices[predicate][number[subject], number[target]] = 1
    return slices


def _filtered_ranks(scorer: Scorer, split: str) -> dict[str, float]:
    """Rank both objects of each fact among those that make no known fact. Ties share a rank."""
    number, known = _kinships_numbers(), _kinships_tensor("valid", "test")
    ranks = []
    for predicate, subject, target in load_kinships(split):
        row, column = number[subject], number[target]
        for scores, answer, facts in (
            (scorer(predicate, subject, None), column, known[predicate][row]),
            (scorer(predicate, None, target), row, known[predicate][:, column]),
        ):
            rivals = scores[facts == 0]
            ranks.append(1 + np.sum(rivals > scores[answer]) + np.sum(rivals == scores[answer]) / 2)
    found = np.array(ranks)
    return {
        "mrr": float(np.mean(1 / found)),
        "hits_at_1": float(np.mean(found <= 1)),
        "hits_at_10": float(np.mean(found <= 10)),
    }
