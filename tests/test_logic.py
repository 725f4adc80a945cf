"""Learned predicates and queries, against listing every tuple."""

import itertools
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.special import expit, log_expit
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import pyoptprog as op
from pyoptprog import runtime, storage
from pyoptprog.experiments import predicates
from pyoptprog.logic import Theory, elimination
from pyoptprog.logic import theory as theory_module

pytestmark = pytest.mark.usefixtures("julia")

FACTS = [
    ("Father", "abe", "bob"),
    ("Father", "bob", "cal"),
    ("Father", "bob", "dee"),
    ("Male", "abe"),
    ("Male", "bob"),
    ("Male", "cal"),
    ("ChildOf", "cal", "bob", "eve"),
    ("ChildOf", "dee", "bob", "eve"),
]
ARITIES = {"Father": 2, "Male": 1, "ChildOf": 3}
TWO_HOPS = "Father(x, y), Father(y, z)"


@pytest.fixture
def family():
    return Theory(dimension=8, random_state=0).fit(FACTS)


@pytest.fixture(scope="module")
def vague():
    return vague_theory(FACTS)


def vague_theory(facts):
    """A theory whose truths are far from 0 and 1, so that every term of a query matters."""
    with pytest.warns(ConvergenceWarning):
        theory, random = Theory(dimension=3, steps=1).fit(facts), np.random.default_rng(0)
    for array in theory.params_.values():
        array[...] = random.normal(0, 0.7, array.shape)
    return theory


def truth_tables(params):
    return {name: expit(scores) for name, scores in score_tables(params, ARITIES).items()}


def score_tables(params, arities):
    features = iter(params["embeddings"] @ params["maps"] + params["offsets"][:, None])
    formulas = {1: "ak->a", 2: "ak,bk->ab", 3: "ak,bk,ck->abc"}
    return {
        name: bias + np.einsum(formulas[arity], *itertools.islice(features, arity))
        for (name, arity), bias in zip(arities.items(), params["biases"], strict=True)
    }


def names(answers):
    return sorted(name for name, _ in answers)


def test_chains_are_answered_in_both_directions(family):
    assert family.recall_ == 1
    assert names(family.query(TWO_HOPS, {"x": "abe"}, find="z")) == ["cal", "dee"]
    assert names(family.query(TWO_HOPS, {"z": "dee"}, find="x")) == ["abe"]
    assert names(family.query(f"{TWO_HOPS}, Male(z)", find="z")) == ["cal"]
    assert names(family.query("Father(g, f), ChildOf(c, f, m)", {"g": "abe"}, find="m")) == ["eve"]


def test_nobody_is_an_answer(family):
    assert family.query(TWO_HOPS, {"x": "bob"}, find="z") == []
    assert family.query(TWO_HOPS, {"x": "eve"}, find="z") == []
    assert len(family.query(TWO_HOPS, {"x": "eve"}, find="z", threshold=0)) == 5


def test_random_families_are_learned():
    for figures in predicates.family_trees(trees=1), predicates.three_arguments(12, trees=1):
        assert min(figures.values()) == 1


atoms = st.sampled_from(list(ARITIES)).flatmap(
    lambda name: st.tuples(st.just(name), st.tuples(*[st.sampled_from("wxyz")] * ARITIES[name]))
)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(atoms, min_size=1, max_size=5, unique=True), st.data())
def test_any_query_matches_listing_every_tuple(vague, query, data):
    variables = sorted({name for _, arguments in query for name in arguments})
    find = data.draw(st.sampled_from(variables))
    fixed = data.draw(st.dictionaries(st.sampled_from(variables), st.integers(0, 4), max_size=2))
    threshold = data.draw(st.sampled_from([0, 0.1, 0.4]))
    tables, best = truth_tables(vague.params_), {}
    for objects in itertools.product(range(5), repeat=len(variables)):
        value = dict(zip(variables, objects, strict=True))
        score = np.prod([tables[name][tuple(map(value.get, args))] for name, args in query])
        if fixed.items() <= value.items() and score >= threshold:
            answer = vague.objects_[value[find]]
            best[answer] = max(score, best.get(answer, 0))

    text = ", ".join(f"{name}({', '.join(arguments)})" for name, arguments in query)
    known = {name: vague.objects_[number] for name, number in fixed.items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(elimination, "CALL_CELLS", data.draw(st.sampled_from([1, 12, 60, 2**21])))
        answers = vague.query(text, known, find=find, threshold=threshold)
    assert dict(answers) == pytest.approx(best)
    assert answers == sorted(answers, key=lambda answer: -answer[1])


def test_the_best_score_is_the_optimum_of_the_relaxed_program(vague):
    loss = -np.log(truth_tables(vague.params_)["Father"]).ravel()
    rows, columns = np.kron(np.eye(5), np.ones(5)), np.kron(np.ones(5), np.eye(5))
    ties = np.block([[rows, 0 * rows], [columns, -rows]])
    program = linprog(np.r_[loss, loss], A_eq=ties, b_eq=np.eye(10)[0])
    score = vague.query(TWO_HOPS, {"x": vague.objects_[0]}, find="z", threshold=0)[0][1]
    assert score == pytest.approx(np.exp(-program.fun))


def test_a_chain_takes_work_in_proportion_to_its_length(vague, monkeypatch):
    call, cells = runtime.call, []

    def counting(name, *arguments):
        cells[-1] += np.prod([len(domain) for domain in arguments[4]])
        return call(name, *arguments)

    monkeypatch.setattr(runtime, "call", counting)
    for length in range(1, 13):
        cells.append(0)
        vague.query(predicates.chain(length), {"v0": "abe"}, find=f"v{length}", threshold=0)
    assert set(np.diff(cells)) == {5 * 5 + 5}


@pytest.mark.parametrize("contrast", [0.0, 1.5])
def test_the_training_gradient_matches_central_differences(contrast):
    rivals = [
        ("Likes", "abe", "bob"),
        ("Likes", "eve", "eve"),
        ("Old", "abe"),
        ("Met", *FACTS[6][1:]),
    ]
    known, vague = FACTS + rivals, vague_theory(FACTS + rivals)
    arities = vague.predicates_

    def objective(params):
        total = 0.3 / 2 * sum(np.sum(params[name] ** 2) for name in params if name != "biases")
        tables = score_tables(params, arities)
        for name, scores in tables.items():
            holds = np.zeros(scores.shape, bool)
            for fact in (fact for fact in known if fact[0] == name):
                holds[tuple(map(vague.objects_.index, fact[1:]))] = True
            total -= log_expit(np.where(holds, scores, -scores)).sum()
            odds = sum(np.exp(table) for table in tables.values() if table.ndim == scores.ndim)
            total += contrast * (np.log(odds) - scores)[holds].sum()
        return total

    arrays = list(vague.params_.values())
    means, squares = ([np.zeros_like(array) for array in arrays] for _ in range(2))
    facts = (
        np.array([*arities.values()]),
        theory_module._numbered(known, vague.objects_, [*arities]),
    )
    (value,) = runtime.call(
        "Logic.train!", arrays, means, squares, *facts, 0.3, contrast, 0.0, 1, 0
    )
    assert value == pytest.approx(objective(vague.params_))
    # After one step, Adam's running mean is a tenth of the gradient.
    for (name, array), mean in zip(vague.params_.items(), means, strict=True):
        step = 1e-6 * np.random.default_rng(0).normal(size=array.shape)
        ahead, behind = (objective(vague.params_ | {name: array + h}) for h in (step, -step))
        assert np.sum(10 * mean * step) == pytest.approx((ahead - behind) / 2, rel=1e-5)


def test_a_theory_too_large_to_list_is_trained_by_sampling():
    # 130 ** 3 tuples are more than a step scores.
    facts = [("Next", n, n + 1, n + 2) for n in range(128)]
    theory = Theory(steps=150, random_state=0).fit(facts)
    assert theory.loss_curve_[-1] < theory.loss_curve_[0] / 2
    assert names(theory.query("Next(x, y, z)", {"x": 40, "y": 41}, find="z")) == [42]


def test_the_fit_depends_on_the_seed_alone(family):
    again = Theory(dimension=8, random_state=0).fit(iter(FACTS + FACTS))
    np.testing.assert_allclose(again.params_["embeddings"], family.params_["embeddings"])


def test_rules_nest_and_keep_their_own_variables(family):
    family.define("GrandFather(x, z)", TWO_HOPS)
    family.define("Grandson(y, x)", "GrandFather(x, y), Male(y)")
    plain = family.query(TWO_HOPS, {"x": "abe"}, find="z")
    assert family.query("GrandFather(z, y)", {"z": "abe"}, find="y") == plain
    assert names(family.query("Grandson(a, b)", {"b": "abe"}, find="a")) == ["cal"]
    with pytest.raises(ValueError, match="GrandFather uses Grandson uses GrandFather"):
        family.define("GrandFather(a, b)", "Grandson(b, a)")
    family.define("GrandFather(a, b)", "Father(a, b)").fit(FACTS)
    assert len(family.rules_) == 2
    assert names(family.query("Grandson(a, b)", {"b": "abe"}, find="a")) == ["bob"]


@pytest.mark.parametrize(
    ("head", "body", "message"),
    [
        ("Father(x, y)", "Father(y, x)", "is a learned predicate"),
        ("Old(x, x)", "Father(x, y)", "distinct variables"),
        ("Old(z)", "Father(x, y)", "'z' of 'Old.z.' does not appear"),
        ("Old(x)", "Mother(x, y)", "unknown predicate 'Mother'"),
    ],
)
def test_a_bad_rule_is_refused(vague, head, body, message):
    with pytest.raises(ValueError, match=message):
        vague.define(head, body)
    assert vague.rules_ == {}


@pytest.mark.parametrize(
    ("text", "known", "message"),
    [
        ("Fathr(x, y)", {}, "unknown predicate 'Fathr': did you mean 'Father'"),
        ("Father(x, y)", {"y": "zzz"}, "unknown object 'zzz'"),
        ("Father(x, y)", {"q": "abe"}, "unknown variable 'q'"),
        ("Father(a, b)", {}, "unknown variable 'x'"),
        ("Father(x)", {}, "Father takes 2 arguments, not 1"),
        ("Father('abe', x)", {}, "Name objects in `given`"),
        ("Father(x, y) Male(y)", {}, "cannot read"),
        ("Father(x, y),", {}, "from character 14"),
        ("", {}, "cannot read"),
    ],
)
def test_a_bad_query_names_its_cause(vague, text, known, message):
    with pytest.raises(ValueError, match=message):
        vague.query(text, known, find="x")


def test_a_query_too_wide_to_hold_is_refused(vague, monkeypatch):
    monkeypatch.setattr(elimination, "MAX_TABLE_CELLS", 24)
    with pytest.raises(ValueError, match="ties 3 variables together"):
        vague.query("Father(x, y), Father(y, z), Father(z, x)", find="x")


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ([], "no facts"),
        (("Father", "a", "b"), r"facts\[0\]: a fact is"),
        ([("P", 1, 2, 3, 4)], "one to 3 objects"),
        ([("P", "a"), ("P", "a", "b")], r"2 arguments here, but 1 at facts\[0\]"),
        ([("P", "a", float("nan"))], "an object is a name or an integer"),
        ([("P(x)", "a")], "a predicate's name"),
    ],
)
def test_bad_facts_name_their_cause(facts, message):
    theory = Theory()
    with pytest.raises(ValueError, match=message):
        theory.fit(facts)
    with pytest.raises(NotFittedError):
        theory.query("P(x)", find="x")


def test_a_data_frame_gives_its_rows():
    frame = pd.DataFrame({"predicate": "Next", "a": [1, 2], "b": [2, 3]})
    theory = Theory(dimension=4, random_state=0).fit(frame)
    assert names(theory.query("Next(a, b), Next(b, c)", {"a": np.int64(1)}, find="c")) == [3]


def test_a_saved_theory_answers_alike(family, tmp_path):
    family.define("GrandFather(x, z)", TWO_HOPS).save(tmp_path / "family.npz")
    for copy in op.load(tmp_path / "family.npz"), pickle.loads(pickle.dumps(family)):
        assert copy.get_params() == family.get_params() and vars(copy).keys() == vars(family).keys()
        assert copy.query("GrandFather(a, b)", find="b") == family.query(TWO_HOPS, find="z")


def test_a_file_whose_arrays_do_not_fit_is_refused(vague, tmp_path):
    vague.save(tmp_path / "t.npz")
    header, arrays = storage.read(tmp_path / "t.npz")
    storage.write(tmp_path / "t.npz", "Theory", header, arrays | {"maps": arrays["maps"][1:]})
    with pytest.raises(ValueError, match="damaged.*maps"):
        op.load(tmp_path / "t.npz")


def test_the_first_file_format_opens():
    theory = op.load(Path(__file__).parent / "formats" / "theory-1.npz")
    assert names(theory.query("GrandFather(x, z)", {"x": "abe"}, find="z")) == ["cal", "dee"]


def test_a_pickle_of_the_first_release_opens():
    theory = pickle.loads((Path(__file__).parent / "formats" / "theory-1.pickle").read_bytes())
    assert names(theory.query("Father(x, y)", {"x": "bob"}, find="y")) == ["cal", "dee"]
    assert theory.get_params()["contrast"] is None


def test_the_defaults_believe_a_dense_graph_and_little_else():
    figures = predicates.beliefs("dense")
    assert figures["recall"] >= 0.9 and figures["precision"] >= 0.9


def test_low_recall_gives_a_warning():
    with pytest.warns(ConvergenceWarning, match="believes only 0 of its 600 facts.*lower penalty"):
        Theory(penalty=20, random_state=0).fit(predicates.dense_facts(0))


def test_a_file_gives_its_lines(tmp_path):
    (tmp_path / "facts.tsv").write_text("Father\tabe\tbob\nMale\tabe\n")
    assert Theory().fit(tmp_path / "facts.tsv").predicates_ == {"Father": 2, "Male": 1}


def test_kinships_is_whole_and_ranked_as_defined():
    splits = [predicates.load_kinships(name) for name in ("train", "valid", "test")]
    assert list(map(len, splits)) == [8544, 1068, 1074] and len(set().union(*splits)) == 10686
    known, number = predicates._kinships_tensor("valid", "test"), predicates._kinships_numbers()

    def oracle(name, subject, target):
        return known[name][:, number[target]] if subject is None else known[name][number[subject]]

    assert predicates._filtered_ranks(oracle, "test")["mrr"] == 1
    assert predicates._filtered_ranks(lambda *_: np.zeros(104), "test")["hits_at_10"] == 0
