"""A set of objects and predicates: fitting, rules, queries and files."""

import math
import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted

from pyoptprog import runtime, storage
from pyoptprog.logic.elimination import QueryProgram
from pyoptprog.logic.facts import MAX_ARITY, Fact, Object, listed_facts
from pyoptprog.logic.files import read_facts
from pyoptprog.logic.syntax import Atom, Rule, expand, parse, parse_rule, unknown

_ENOUGH_RECALL = 0.9
_LEAST_PENALTY = 0.01
# In scripts/benchmarks/select_kinships.py, the smallest pair that believes enough of Kinships'
# facts and beats the baseline on its validation file.
_MOST_PENALTY = 20.0
_CONTRAST = 4.0
# In the order of the fields of `OptProg.Logic.Model`.
_PARAMETERS = ("embeddings", "maps", "offsets", "biases")


@dataclass(eq=False, repr=False, kw_only=True)
class Theory(BaseEstimator):
    """Object embeddings and a loss for each predicate, learned from facts.

    Tuples that are not among the facts count as false. A small `penalty` memorises the facts; a
    larger one, or a smaller `dimension`, infers facts that are missing.

    Parameters
    ----------
    dimension : the length of an embedding.
    penalty : the weight of half the squared norm of the parameters. By default it grows with the
        facts that each object and predicate has, since few can only be memorised. It is then
        lowered, and the fit repeated, until the theory believes 90% of its facts.
    contrast : the weight of a loss that ranks each fact's predicate above the others for the same
        objects, which helps to infer facts. By default 4, or 0 if `penalty` is given.
    steps, learning_rate : the number of Adam steps, and the size of the first.
    random_state : seeds the starting point, and sampling in large theories.

    Attributes
    ----------
    objects_ : the objects, in the order of the rows of `params_["embeddings"]`.
    predicates_ : the number of arguments of each predicate.
    rules_ : the body of each rule, by its head, as given to `define`.
    params_, penalty_ : the learned arrays, and the penalty used.
    loss_curve_ : the objective at each step.
    recall_ : the share of the facts whose learned truth is at least one half. Below 90%, `fit`
        warns.
    """

    dimension: int = 32
    penalty: float | None = None
    contrast: float | None = None
    steps: int = 300
    learning_rate: float = 0.05
    random_state: int | np.random.RandomState | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(storage.migrate_theory(state))

    def fit(self, facts: Iterable[Sequence[Object]] | storage.StrPath) -> Self:
        """Learn from tuples such as `("Father", "ann", "bo")`, a data frame or a file.

        A file is read by `read_facts`. Rules defined before are kept.
        """
        for name in ("dimension", "steps"):
            check_scalar(getattr(self, name), name, Integral, min_val=1)
        for name in ("penalty", "contrast", "learning_rate"):
            value = getattr(self, name)
            automatic = value is None and name != "learning_rate"
            if not (automatic or math.isfinite(check_scalar(value, name, Real, min_val=0))):
                raise ValueError(f"{name} must be finite")
        known = read_facts(facts) if isinstance(facts, str | os.PathLike) else listed_facts(facts)
        objects = list(dict.fromkeys(name for fact in known for name in fact[1:]))
        arities = {fact[0]: len(fact) - 1 for fact in known}
        for name in arities.keys() & _parsed(getattr(self, "rules_", {})):
            raise ValueError(f"{name} is a rule of this theory, so it cannot also have facts")

        random = check_random_state(self.random_state)
        start = self._initial_params(known, len(objects), arities, random)
        problem = np.array(list(arities.values())), _numbered(known, objects, list(arities))
        seed = int(random.randint(2**31 - 1))
        for penalty in self._penalties(len(known) / max(len(objects), len(arities))):
            # A large penalty can hold the parameters at zero, which a smaller one never leaves.
            params = {name: array.copy() for name, array in start.items()}
            arrays = list(params.values())
            curve = self._train(arrays, problem, penalty, seed)
            recall = float(np.mean(runtime.call("Logic.truths", arrays, *problem) >= 0.5))
            if recall >= _ENOUGH_RECALL:
                break
        self.objects_, self.predicates_, self.params_ = objects, arities, params
        self.loss_curve_, self.penalty_, self.recall_ = curve, penalty, recall
        self.rules_: dict[str, str] = getattr(self, "rules_", {})
        if recall < _ENOUGH_RECALL:
            lower = "lower penalty or leave it out, or " if penalty > _LEAST_PENALTY else ""
            warnings.warn(
                f"the theory believes only {round(recall * len(known))} of its {len(known)} "
                f"facts, so queries will miss answers: {lower}raise dimension or steps",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def define(self, head: str, body: str) -> Self:
        """Name a conjunction, as in `define("GrandFather(x, z)", "Father(x, y), Father(y, z)")`.

        Queries and other rules can then use it like a predicate. Defining a name again replaces
        its rule.
        """
        check_is_fitted(self)
        rule = parse_rule(head, body)
        name = rule.head.predicate
        if name in self.predicates_:
            raise ValueError(f"{name} is a learned predicate: give the rule another name")
        expand([rule.head], self.predicates_, _parsed(self.rules_) | {name: rule})
        kept = {old: text for old, text in self.rules_.items() if parse(old)[0].predicate != name}
        self.rules_ = kept | {head: body}
        return self

    def query(
        self,
        conjunction: str,
        given: Mapping[str, Object] | None = None,
        *,
        find: str,
        threshold: float = 0.5,
    ) -> list[tuple[Object, float]]:
        """Return the objects that the variable `find` can be, with their scores, best first.

        `given` fixes variables at objects. A score is the product of the atoms' truths, at the
        best choice of the other variables. Scores below `threshold` are left out, so an empty
        list means nobody, and `threshold=0` ranks every object.
        """
        check_is_fitted(self)
        if not 0 <= threshold <= 1:
            raise ValueError(f"threshold must be between 0 and 1, not {threshold!r}")
        written = parse(conjunction)
        atoms = expand(written, self.predicates_, _parsed(self.rules_))
        fixed = self._fixed_variables(written, given or {}, find)
        arrays = [self.params_[name] for name in _PARAMETERS]
        ceiling = -math.log(threshold) if threshold else sys.float_info.max
        costs = QueryProgram(arrays, self.predicates_, fixed).least_costs(atoms, find, ceiling)
        ranked = np.argsort(costs, kind="stable")[: np.count_nonzero(costs <= ceiling)]
        return [(self.objects_[number], math.exp(-costs[number])) for number in ranked]

    def save(self, path: storage.StrPath) -> None:
        """Write the theory and its rules to a file that `pyoptprog.load` opens."""
        check_is_fitted(self)
        settings = self.get_params()
        if not isinstance(self.random_state, Integral):
            settings["random_state"] = None
        header = {
            "settings": settings,
            "objects": self.objects_,
            "predicates": list(self.predicates_.items()),
            "rules": self.rules_,
            "recall": self.recall_,
            "penalty": self.penalty_,
        }
        storage.write(path, "Theory", header, self.params_ | {"loss_curve": self.loss_curve_})

    @classmethod
    def from_stored(
        cls, header: dict[str, Any], arrays: storage.Arrays, *, allow_code: bool
    ) -> Self:
        """The theory that `save` wrote. `pyoptprog.load` calls this."""
        theory = cls(**header["settings"])
        theory.objects_, theory.predicates_ = list(header["objects"]), dict(header["predicates"])
        theory.recall_, theory.penalty_ = float(header["recall"]), float(header["penalty"])
        theory.loss_curve_ = arrays["loss_curve"]
        theory.rules_ = dict(header["rules"])
        _parsed(theory.rules_)  # This refuses a damaged rule.
        theory.params_ = {}
        shapes = _shapes(len(theory.objects_), theory.predicates_, arrays["embeddings"].shape[1])
        for name, shape in shapes.items():
            array = theory.params_[name] = np.ascontiguousarray(arrays[name], dtype=np.float64)
            if array.shape != shape or not np.isfinite(array).all():
                raise ValueError(f"its {name} are not finite numbers of shape {shape}")
        return theory

    def _initial_params(
        self, facts: list[Fact], count: int, arities: dict[str, int], random: np.random.RandomState
    ) -> storage.Arrays:
        shapes = _shapes(count, arities, self.dimension)
        # Each predicate starts out at the share of all tuples that are its facts.
        sizes = Counter(fact[0] for fact in facts)
        odds = [sizes[name] / (count**arity - sizes[name] + 1) for name, arity in arities.items()]
        return {
            "embeddings": random.normal(0, 0.3, shapes["embeddings"]),
            "maps": random.normal(0, self.dimension**-0.5, shapes["maps"]),
            "offsets": np.zeros(shapes["offsets"]),
            "biases": np.log(odds),
        }

    def _penalties(self, evidence: float) -> list[float]:
        """The penalties to try. `evidence` is the facts per object, or per predicate if fewer."""
        if self.penalty is not None:
            return [float(self.penalty)]
        penalties = []
        penalty = _MOST_PENALTY * min(evidence / 80, 1) ** 2
        while penalty > 2 * _LEAST_PENALTY:
            penalties.append(penalty)
            penalty /= 5
        return [*penalties, _LEAST_PENALTY]

    def _train(
        self, arrays: list[np.ndarray], problem: tuple[np.ndarray, ...], penalty: float, seed: int
    ) -> np.ndarray:
        moments = [[np.zeros_like(array) for array in arrays] for _ in range(2)]
        usual = _CONTRAST if self.penalty is None else 0
        contrast = float(usual if self.contrast is None else self.contrast)
        settings = penalty, contrast, float(self.learning_rate), int(self.steps), seed
        curve: np.ndarray = runtime.call("Logic.train!", arrays, *moments, *problem, *settings)
        if not math.isfinite(curve[-1]):
            raise FloatingPointError("training diverged: lower learning_rate")
        return curve

    def _fixed_variables(
        self, atoms: list[Atom], given: Mapping[str, Object], find: str
    ) -> dict[str, int]:
        variables = list(dict.fromkeys(name for atom in atoms for name in atom.variables))
        for name in (*given, find):
            if name not in variables:
                raise unknown("variable", name, variables)
        for value in given.values():
            if value not in self.objects_:
                raise unknown("object", value, self.objects_)
        return {name: self.objects_.index(value) for name, value in given.items()}


def _numbered(facts: list[Fact], objects: list[Object], predicates: list[str]) -> np.ndarray:
    object_number = {name: number for number, name in enumerate(objects)}
    predicate_number = {name: number for number, name in enumerate(predicates)}
    rows = np.zeros((len(facts), 1 + MAX_ARITY), dtype=np.int64)
    for row, (predicate, *names) in zip(rows, facts, strict=True):
        row[: 1 + len(names)] = [predicate_number[predicate], *(object_number[n] for n in names)]
    return rows


def _shapes(count: int, arities: dict[str, int], dimension: int) -> dict[str, tuple[int, ...]]:
    slots = sum(arities.values())
    shapes = (count, dimension), (slots, dimension, dimension), (slots, dimension), (len(arities),)
    return dict(zip(_PARAMETERS, shapes, strict=True))


def _parsed(rules: Mapping[str, str]) -> dict[str, Rule]:
    parsed = (parse_rule(head, body) for head, body in rules.items())
    return {rule.head.predicate: rule for rule in parsed}
