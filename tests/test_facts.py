"""Facts from files and data frames, as people save them."""

import pandas as pd
import pyarrow as pa
import pytest

from pyoptprog.logic import read_facts
from pyoptprog.logic.facts import listed_facts

FATHERS = [("Father", "abe", "bob"), ("Father", "bob", "cal")]


@pytest.fixture
def read(tmp_path):
    """Reads text in which `|` is a tab and `/` ends a line."""

    def read(text, **options):
        (tmp_path / "facts.tsv").write_text(text.replace("|", "\t").replace("/", "\n"))
        return read_facts(tmp_path / "facts.tsv", **options)

    return read


@pytest.mark.parametrize("options", [{}, {"predicate_column": 1}])
@pytest.mark.parametrize(
    "text",
    [
        "tail|relation|head/bob|Father|abe/cal|Father|bob",
        "Object|Predicate|Subject/bob|Father|abe/cal|Father|bob",
        "target_id|edge_type|source_id/bob|Father|abe/cal|Father|bob",
        "S|P|O/abe|Father|bob/bob|Father|cal",
        "?o|?p|?s/bob|Father|abe/cal|Father|bob",
        "h|r|t/abe|Father|bob/h|r|t/bob|Father|cal",
        "parent|relation|child/abe|Father|bob/bob|Father|cal",
        "head|relation|tail|Notes/abe|Father|bob|unsure/bob|Father|cal",
        "head|relation|tail|id/abe|Father|bob|17/bob|Father|cal|4",
    ],
)
def test_a_header_places_the_arguments(read, text, options):
    assert read(text, **options) == FATHERS


def test_a_saved_index_is_left_out(read):
    assert read("|s|p|o/4|abe|Father|bob/9|bob|Father|cal") == FATHERS


def test_a_short_fact_may_have_a_remark(read):
    assert read("p|s|o|comment/Male|abe||by his name") == [("Male", "abe")]


@pytest.mark.parametrize(
    ("text", "options", "message", "answer"),
    [
        (
            "Father|abe|bob|from the census/Father|bob|cal|unsure",
            {},
            r"column 3 may hold remarks.*object_columns=\[1, 2\]",
            {"object_columns": [1, 2]},
        ),
        (
            "Father|abe|bob|unsure/Father|bob|cal",
            {},
            "line 2: .*object_columns",
            {"object_columns": [1, 2]},
        ),
        (
            "s|p|o/abe|Father|bob|unsure/bob|Father|cal",
            {},
            "column 3 .* no heading",
            {"object_columns": [0, 2]},
        ),
        (
            "predicate|a|b|remark/Father|abe|bob|x/Father|bob|cal|y",
            {},
            "headed 'remark'",
            {"object_columns": [1, 2]},
        ),
        (
            "o|p|s|weight/bob|Father|abe|1/cal|Father|bob|1",
            {},
            r"headed 'weight'.*object_columns=\[2, 0\]",
            {"object_columns": [2, 0]},
        ),
        (
            "1|abe|Father|bob/2|bob|Father|cal",
            {"predicate_column": 2},
            r"column 0 may hold row numbers.*object_columns=\[1, 3\]",
            {"object_columns": [1, 3]},
        ),
        (
            "0|Father|abe|bob/1|Father|bob|cal",
            {},
            "column 0 may hold row numbers",
            {"predicate_column": 1, "object_columns": [2, 3]},
        ),
        (
            "Father|abe|bob|2/Father|bob|cal|1",
            {},
            "column 3 may hold row numbers",
            {"object_columns": [1, 2]},
        ),
        ("link|parent|child/Father|abe|bob/Father|bob|cal", {}, "header=True", {"header": True}),
        (
            "S|P|O/abe|Father|bob/bob|Father|cal",
            {"predicate_column": 0},
            "column 0 is headed 'S'",
            {"predicate_column": 1},
        ),
    ],
)
def test_a_doubtful_file_asks_and_takes_the_answer(read, text, options, message, answer):
    with pytest.raises(ValueError, match=message):
        read(text, **options)
    assert read(text, **options | answer) == FATHERS


def test_a_first_line_unlike_the_rest_is_asked_about(read):
    text = "kin|elder|younger/" + "/".join(f"Father|p{n}|p{n + 1}" for n in range(5))
    with pytest.raises(ValueError, match="header=True"):
        read(text)
    assert len(read(text, header=False)) == 6
    assert len(read(text, header=True)) == 5


@pytest.mark.parametrize(
    "text",
    [
        "P|s|o/P|o|t",
        "Next|0|1|2/Next|1|2|3/Next|2|3|4",
        "Owns|1|red van/Owns|2|blue car",
        "Gave|abe|bob|book/Gave|bob|cal|pen",
        "ChildOf|cal lee|bob lee|eve may/ChildOf|dee lee|bob lee|ann may",
        "Likes|x|y/Father|abe|bob/Father|bob|cal",
        "Part|head|tail/Part|body|head",
    ],
)
def test_facts_that_resemble_a_header_or_an_extra_column_are_kept(read, text):
    assert read(text) == [tuple(line.split("|")) for line in text.split("/")]


def test_predicates_and_objects_may_share_numbers(read):
    facts = [("0", "10", "11"), ("1", "0", "12")]
    assert read("10|0|11/0|1|12", predicate_column=1) == facts
    assert read("head|relation|tail/10|0|11/0|1|12") == facts
    with pytest.raises(ValueError, match="predicate_column"):
        read("10|0|11/0|1|10")


def test_a_predicate_may_be_an_object_once_the_columns_are_given(read):
    text = "abe|Father|bob/Father|Implies|Parent"
    with pytest.raises(ValueError, match="object_columns"):
        read(text, predicate_column=1)
    assert len(read(text, predicate_column=1, object_columns=[0, 2])) == 2


@pytest.mark.parametrize("columns", [[], [0, 1], [1, 3], [-1], ["head"], [1, 2, 1, 2]])
def test_bad_columns_are_refused(read, columns):
    with pytest.raises(ValueError, match="object_columns"):
        read("Father|abe|bob", object_columns=columns)


def polars_frame(columns):
    return pytest.importorskip("polars").DataFrame(columns)


@pytest.mark.parametrize("frame", [pd.DataFrame, pa.table, polars_frame])
def test_any_data_frame_gives_its_rows(frame):
    father, elder, younger = map(list, zip(*FATHERS, strict=True))
    assert listed_facts(frame({"a": father, "b": elder, "c": younger})) == FATHERS
    assert listed_facts(frame({"tail": younger, "relation": father, "head": elder})) == FATHERS
    assert listed_facts(frame({"p": ["Next"], "a": [1], "b": [2]})) == [("Next", 1, 2)]
    with pytest.raises(ValueError, match=r"facts\[1\]: an object is"):
        listed_facts(frame({"a": father, "b": elder, "c": ["bob", None]}))


def test_a_lazy_frame_and_rows_without_an_order_are_refused():
    with pytest.raises(ValueError, match="a fact is"):
        listed_facts([{"predicate": "Father", "a": "abe", "b": "bob"}])
    with pytest.raises(TypeError, match="collect it first"):
        listed_facts(polars_frame({"a": ["Male"], "b": ["abe"]}).lazy())


@pytest.mark.parametrize(
    "text",
    [
        "Father\tabe\tbo b\nMale\tzoë\n",
        "\ufeffFather\tabe\tbo b\r\nMale\tzoë\t\r\n\t\t\r\n",
        "# A family\n\nPredicate\tfirst\tsecond\nFather \t abe\tbo b\nMale\tzoe\u0308",
        '"Father"\t"abe"\t"bo b"\r"Male"\t"zoë"\t""\r',
    ],
)
def test_facts_are_read_as_people_save_them(text, tmp_path):
    (tmp_path / "facts.tsv").write_bytes(text.encode())
    assert read_facts(tmp_path / "facts.tsv") == [("Father", "abe", "bo b"), ("Male", "zoë")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no facts"),
        (b"Father,a,b\n", "line 1: expected .* separated by tabs"),
        (b"Father\ta\tb\nFather\t\tb\n", "line 2: an object is"),
        (b"Father\ta\tb\nFather\ta\n", "line 2: Father has 1 arguments here"),
        (b'Father\t"a\tb\n', "line 1: .* unclosed quotation mark"),
        (b'# A family\nFather\ta\t"b', "line 2: the file is truncated"),
        (b'Father\t"a\tb\nFather\tb"\tc\n', "line 1: .* unclosed quotation mark"),
        (b"a\tFather\tb\nb\tFather\tc\n", "predicate_column"),
        ("Male\tzoë\n".encode("utf-16"), "line 1: .*save it as UTF-8"),
    ],
)
def test_a_bad_file_names_its_cause(content, message, tmp_path):
    (tmp_path / "facts.tsv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_facts(tmp_path / "facts.tsv")
