import datetime
import json
import re
import sys
import warnings
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.preprocessing import StandardScaler

from pyoptprog.data import size_caps
from pyoptprog.data.datasets import load_dataset
from pyoptprog.data.encode.encoding import TableEncoding
from pyoptprog.data.encode.matrices import expanded
from pyoptprog.data.export import write_table
from pyoptprog.data.options import DataOptions
from pyoptprog.data.read.files import read_table
from pyoptprog.data.read.table import Table
from pyoptprog.data.splits import hold_out

CLEAN = """\
size,price,town,day,kind
1.5,1200,Liège,2024-01-30,owl
-2.25,900,NA,2024-01-31,fox
,3400,Liège,2024-02-01,owl
4,15,,2024-02-05,fox
"""
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def load(tmp_path):
    """By default without ramps, so that what was read is easy to see."""

    def load(content, name="table.csv", ramps=False, **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        options = {"test_fraction": 0, **options}
        return load_dataset(DataOptions(source=str(tmp_path / name), **options), 0, ramps=ramps)

    return load


def test_a_table_becomes_standardised_numbers_and_categories(load):
    data = load(CLEAN)
    numbers = [[1.5, 1200, 0], [-2.25, 900, 1], [np.nan, 3400, 2], [4, 15, 6]]
    expected = np.nan_to_num(StandardScaler().fit_transform(numbers))
    np.testing.assert_allclose(data.train.X[:, [0, 1, 5]], expected, atol=1e-9)
    assert data.encoding.columns[2].categories == ["", "Liège", "NA"]
    assert data.train.X[:, 2:5].tolist() == np.eye(3)[[1, 2, 1, 0]].tolist()
    assert (data.task, data.train.y.tolist()) == ("classification", ["owl", "fox", "owl", "fox"])
    assert "1 in 'size', 1 in 'town'" in data.notes[-1]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("\ufeff" + SEMICOLONS.replace("\n", "\r\n"), {}),
        (SEMICOLONS.replace("1200", "1.200").replace("3400", "3\u00a0400"), {}),
        (CLEAN.replace("1200", '"1,200"').replace("-2.25", "−2.25"), {}),
        (CLEAN.replace(",", "\t").replace("\n", "\r"), {}),
        (CLEAN.replace(",", " , "), {}),
        (re.sub(r"2024-(..)-(..)", r"\2/\1/2024", CLEAN), {}),
        (re.sub(r"2024-(..)-(..)", r"\2.\1.2024 00:00", CLEAN), {}),
        (re.sub(r"2024-0(.)-0?(\d+)", r"\1/\2/2024 12:00 AM", CLEAN), {}),
        (CLEAN.replace("-0", "/0").replace("/01-", "/01/"), {}),
        (CLEAN.replace("2024-01-30", "30 Jan 2024").replace("2024-02-01", '"Feb 1, 2024"'), {}),
        ("\n" + CLEAN.replace("\n", ",\n  \n") + ",,,,,,,,\n", {}),
        (CLEAN.replace("kind", " KIND"), {"target": "Kind"}),
        (CLEAN.replace("è", "e\u0300", 1).replace("\n,", "\nn/a,"), {}),
        (CLEAN.replace("\n,", "\n?,"), {"missing": "?"}),
        (CLEAN.replace("\n,", "\n-999.0,"), {"missing": -999}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        ("Birds\n\n" + CLEAN + "Source: a count\n", {"skip_rows": 2, "skip_footer": 1}),
        (CLEAN.partition("\n")[2], {"header": False}),
        ("".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.split())), {}),
        (CLEAN + "7,7,Oslo,2024-01-01,\n", {}),
    ],
)
def test_a_file_as_users_save_it_gives_the_clean_result(load, content, options):
    clean, saved = load(CLEAN), load(content, **options)
    np.testing.assert_array_equal(saved.train.X, clean.train.X)
    assert saved.train.y.tolist() == clean.train.y.tolist()


@pytest.mark.parametrize("name", ["table.parquet", "table.XLSX"])
def test_typed_files_give_the_clean_result(load, tmp_path, name):
    clean = load(CLEAN)
    frame = pd.read_csv(
        tmp_path / "table.csv", keep_default_na=False, na_values="", parse_dates=["day"]
    )
    write_table(frame, tmp_path / name)
    np.testing.assert_array_equal(load(None, name).train.X, clean.train.X)


def test_a_sheet_is_chosen_by_name_and_may_mix_numbers_with_text(load, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Birds")
    for row in [[], [None, "size", "kind"], [None, 1.125, 1], [None, "2,5", 2], [None, 1, 1]]:
        sheet.append(row)
    book.save(tmp_path / "table.xlsx")
    with pytest.raises(ValueError, match="data.sheet"):
        load(None, "table.xlsx")
    data = load(None, "table.xlsx", sheet="birds")
    assert data.encoding.columns[0].mean == pytest.approx(4.625 / 3)
    assert (data.train.y.tolist(), data.train.places.tolist()) == ([1, 2, 1], [3, 4, 5])


def sheet_file(path, rows, *edits):
    """Save `rows` with openpyxl, and then edit the XML as another program would have written it."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    for pattern, replacement in edits:
        assert any(re.search(pattern, part) for part in parts.values())
        parts = {name: re.sub(pattern, replacement, part) for name, part in parts.items()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part)


@pytest.mark.parametrize("declared", ["A1:AMJ1048576", "A1:A1"])
def test_a_sheet_has_the_size_of_its_cells_whatever_it_declares(
    load, tmp_path, monkeypatch, declared
):
    rows = [["x", "y"], *([n, n / 7] for n in range(30))]
    sheet_file(tmp_path / "t.xlsx", rows, ('ref="A1:B31"', f'ref="{declared}"'))
    np.testing.assert_allclose(load(None, "t.xlsx").train.y[:, 0], np.arange(30) / 7)
    monkeypatch.setattr(size_caps, "MAX_SHEET_CELLS", 20)
    with pytest.raises(ValueError, match="at least 11 rows of 2 columns.*20 cells"):
        load(None, "t.xlsx")


FORMULAS = [["x", "z", "y"], [1, 2, "a"], [2, "=A3*2", "b"], [3, "=A4*2", "a"], [4, 8, "b"]]
NO_VALUE = r"</f><v ?/>|</f><v></v>"


@pytest.mark.parametrize("edits", [[], [(NO_VALUE, "</f><v>0</v>")]], ids=["none", "placeholder"])
def test_a_formula_without_a_value_is_named_if_it_is_read(load, tmp_path, edits):
    sheet_file(tmp_path / "t.xlsx", FORMULAS, *edits)
    for options in {}, {"target": "z"}, {"categorical": "z"}:
        with pytest.raises(
            ValueError, match=r"'z': the formula in B3 \(and 1 more\) has no stored"
        ):
            load(None, "t.xlsx", **options)
    assert load(None, "t.xlsx", ignore="z").train.X.shape == (4, 1)
    sheet_file(tmp_path / "t.xlsx", [["x", "y"], [1, 2], [2, 3], ["=SUM(A2:A3)"]], *edits)
    assert len(load(None, "t.xlsx", skip_footer=1).train) == 2
    sheet_file(tmp_path / "t.xlsx", [["=1+1", "y"], [1, 2], [2, 3]], *edits)
    with pytest.raises(ValueError, match="formula in A1 has no stored value"):
        load(None, "t.xlsx")


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ([(NO_VALUE, "</f><v>5</v>")], 5),
        ([(NO_VALUE, "</f><v>0</v>"), (' fullCalcOnLoad="1"', "")], 0),
        ([("><f>", ' t="str"><f>')], np.nan),
        ([("><f>", ' t="e"><f>'), (NO_VALUE, "</f><v>#DIV/0!</v>")], np.nan),
    ],
)
def test_a_formula_gives_its_stored_value(tmp_path, edits, expected):
    sheet_file(tmp_path / "t.xlsx", FORMULAS, *edits)
    (z,) = read_table(tmp_path / "t.xlsx", DataOptions()).columns(["z"])
    np.testing.assert_array_equal(z.numbers(), [2, expected, expected, 8])


def column(values):
    return next(Table(pd.DataFrame({"x": values})).columns(["x"]))


def fit_in_python(**columns):
    table = Table(pd.DataFrame(columns))
    return TableEncoding.fit(table, np.arange(len(table)), [], DataOptions())


def days_since_1970(moments):
    return ((moments - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()


@pytest.mark.parametrize(
    ("frequency", "spelling"),
    [
        *[(frequency, None) for frequency in ("M", "Q", "W", "D", "h")],
        *[("M", form) for form in ("%Y-%m", "%Y/%m", "%m/%Y", "%YM%m", "%b %Y", "%B-%Y", "%Y %b")],
        *[("W", form) for form in ("%G-W%V", "%GW%V", "%G-W%V-%u")],
    ],
)
def test_a_period_is_the_date_on_which_it_starts(frequency, spelling):
    periods = pd.period_range("2015-01-01", periods=60, freq=frequency)
    cells = column(periods.start_time.strftime(spelling) if spelling else periods)
    assert cells.kind() == "date"
    np.testing.assert_allclose(cells.days(), days_since_1970(periods.start_time), rtol=1e-14)


@given(
    st.lists(st.dates(datetime.date(1700, 1, 1), datetime.date(2200, 1, 1)), min_size=1),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m-%d-%Y"]),
)
def test_dates_are_read_right_or_refused(days, spelling):
    cells = column([day.strftime(spelling) for day in days])
    if any(day.day > 12 for day in days):
        assert cells.days().tolist() == [(day - datetime.date(1970, 1, 1)).days for day in days]
    else:
        with pytest.raises(ValueError, match="not a date"):
            cells.days()


def test_later_dates_are_read_in_the_order_of_the_training_table():
    days = pd.date_range("2024-01-01", periods=60)
    encoding = TableEncoding.model_validate(
        fit_in_python(x=days.strftime("%d/%m/%Y"))[0].model_dump()
    )
    X = encoding.transform(pd.DataFrame({"x": ["01/02/2024", "2024-02-01"]}))
    np.testing.assert_array_equal(X[0], X[1])
    with pytest.raises(ValueError, match="'01/13/2024' is not a date with the day first"):
        encoding.transform(pd.DataFrame({"x": ["01/13/2024"]}))


NUMBERS = [str(113_000 + n) for n in range(100)]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (NUMBERS + [f"PC {17_600 + n}" for n in range(30)], "category"),
        (NUMBERS + [f"{85_000 + n}{'ABC'[n % 3]}" for n in range(12)], "category"),
        (NUMBERS + ["unknown", "?", "-", "refused"] * 10, "number"),
        (NUMBERS + [f"<0.{n}" for n in range(30)], "number"),
        (NUMBERS + [f"{n} {('kg', 'lb', 'g')[n % 3]}" for n in range(30)], "number"),
        ([*map(str, range(1000)), *(f"typo{n}" for n in range(10))], "number"),
        ([f"{year}-{(year + 1) % 100:02}" for year in range(2000, 2015)], "category"),
        (["4711-01", "4711-02", "4712-01"], "category"),
    ],
)
def test_codes_are_text_and_numbers_with_a_few_strays_are_not(values, kind):
    assert column(values).kind() == kind


@pytest.mark.parametrize(
    ("values", "remedy"),
    [
        (["101", "102", "lobby"], r'replace it with None.*\.astype\("category"\) or drop it'),
        ([1.0, 2.0, np.inf], "replace it with None"),
        (["1,234", "5"], "pandas.read_csv"),
        (["01/02/2024", "02/02/2024"], "pandas.to_datetime"),
        ([[1], [2]], "drop it from X"),
        ([f"n{n}" for n in range(10_001)], "drop it from X"),
        ([None, None], "no column to predict"),
    ],
)
def test_a_table_in_python_gets_remedies_that_exist_there(values, remedy):
    with pytest.raises(ValueError, match=remedy) as refusal:
        fit_in_python(x=values)
    assert not re.search(r"--set|data\.", str(refusal.value))


def test_the_remedies_for_a_stray_word_work():
    rooms = pd.Series(["101", "102", "lobby"])
    (code,) = fit_in_python(x=rooms.astype("category"))[0].columns
    assert code.categories == ["101", "102", "lobby"]
    np.testing.assert_array_equal(
        column(rooms.replace("lobby", None)).numbers(), [101, 102, np.nan]
    )


@pytest.mark.filterwarnings("error")
def test_only_an_empty_cell_where_training_had_none_is_warned_of():
    frame = pd.DataFrame(
        {"x": [1, 2, 3], "c": [*"aba"], "gap": [1, None, 2], "d": ["a", None, "b"]}
    )
    encoding, notes = fit_in_python(**frame)
    assert notes == []
    encoding.transform(frame)
    with pytest.warns(UserWarning, match=r"where training had none.*: 1 in 'x', 3 in 'c'\.$"):
        encoding.transform(frame.assign(x=[1, None, 2], c=None))


LONG = "x,y\n" + "1.5,a\n2,b\n" * 200


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows"),
        ("x,y\n", "no rows"),
        ("Birds,,,,\n\n" + CLEAN, "line 1: 'Birds'.*data.skip_rows=2"),
        (CLEAN.encode("cp1252"), "line 2.*data.encoding"),
        (CLEAN.encode("utf-16"), "line 1.*data.encoding"),
        (CLEAN.replace("900", "lots"), "line 3, column 'price': 'lots'.*data.missing.*categorical"),
        (LONG + "\nbroken,a\n", "line 403, column 'x': 'broken'"),
        (LONG + "inf,a\n", "line 402.*not finite"),
        (LONG + "3\n", "line 402.*1 cells"),
        (LONG + "3,5,a\n", "line 402.*3 cells"),
        (LONG + '3,"a\n', "quote"),
        ("x,y\n1 kg,a\n2 kg,b\n3 kg,a\n4 kg,b\n", "'1 kg'.*not a number"),
        ("x;y\n1.234;a\n5;b\n", "line 2.*data.decimal"),
        ('x,y\n"1,234",a\n5,b\n', "line 2.*data.decimal"),
        ("x,y\n01/02/2024,a\n02/02/2024,b\n", "'01/02/2024'.*not a date"),
        ("x,y\n13/01/2024,a\n01/13/2024,b\n", "'13/01/2024'.*not a date"),
        ("x,y\n13/01/24,a\n14/01/24,b\n", "'13/01/24'.*not a date"),
        ("x,y\n2015-11,a\n2015-12,b\n2015-13,a\n", "line 4.*'2015-13'.*not a date"),
        ("Jan 2015,1.5,a\nFeb 2015,2.5,b\nMar 2015,3,a\n", "data.header"),
        ("5.1,3.5,iris\n4.9,3,iris\n6,2,rose\n", "data.header=false"),
        ("t,x,y\nOslo,1,2\nLima,2,3\nTotal,3,5\n", "line 4.*data.skip_footer=1"),
        ("x,x,y\n1,2,a\n2,1,b\n", "2 columns named 'x'"),
        ("x,y\n1,a\n2,a\n", "one class 'a'"),
        ("x,y\n1,\n2,\n", "no row with a value"),
        ("x,y\n1,0.5\n2,high\n3,0.7\n", "'high'.*data.task=classification"),
        ("x:y\n1:a\n2:b\n", "data.separator"),
        ("x;y\n" + "900;a\n" * 50 + "1.200;b\n", "line 52.*data.decimal"),
        ("x;y\n" + "900;a\n" * 5000 + "1.200;b\n", "line 5002.*data.decimal"),
        ("2022-01-01,1.5,10.5\n2022-01-02,2.5,20.5\n2022-01-03,3,9\n", "data.header"),
        ("red,big,yes\nblue,big,no\nred,small,yes\n", "data.header"),
    ],
)
def test_an_unclear_file_stops_with_its_place_and_a_remedy(load, content, cause):
    with pytest.raises(ValueError, match=cause):
        load(content)


@pytest.mark.parametrize("leading", [0, 250, 5000])
def test_the_decimal_mark_is_found_wherever_it_shows(load, leading):
    data = load("x;z;y\n1.200;1;b\n" + "900;2;a\n" * leading + "900;0,5;a\n")
    assert data.encoding.columns[0].mean == pytest.approx(900 + 300 / (leading + 2))


@pytest.mark.parametrize(
    "header", ["name,2021,2022", "name,2021-01,2021-02", "colour,size,fits", "0,1,2"]
)
def test_a_real_header_raises_no_question(load, header):
    data = load(f"{header}\nred,1.5,10\nblue,2.5,21\nred,3,9\n")
    assert len(data.train) == 3


@pytest.mark.parametrize("name", ["cars.data", "cars.test"])
def test_columns_may_be_aligned_with_spaces_and_tabs(load, name):
    data = load('1.5   8  1\t"red van"\n20.5  4  3\t"a, b"\n', name, header=False)
    assert [column.mean for column in data.encoding.columns] == [11, 6, 2]
    assert data.train.y.tolist() == ["red van", "a, b"]


@pytest.mark.parametrize("name", ["table.parquet", "table.csv"])
def test_durations_are_seconds(load, tmp_path, name):
    frame = pd.DataFrame({"wait": pd.to_timedelta([30, None, 90_000], unit="s"), "y": [*"aba"]})
    write_table(frame, tmp_path / name)
    (wait,) = load(None, name).encoding.columns
    assert (wait.kind, wait.mean) == ("number", 45_015)


@pytest.mark.parametrize(("trained", "later"), [(500, 550), (0.1, 0.2), ("flat", "steep")])
def test_a_column_that_never_varied_has_no_effect(load, trained, later):
    data = load("x,fee,y\n" + "".join(f"{n},{trained},{2 * n}\n" for n in range(7)), ramps=True)
    with warnings.catch_warnings(action="ignore"):
        X = data.encoding.transform(pd.DataFrame({"x": range(7), "fee": later}))
    np.testing.assert_array_equal(X, data.train.X)


def test_names_that_hardly_repeat_are_an_identifier(load):
    data = load("name,x,y\n" + "".join(f"n{n % 29},{n},{n % 2}\n" for n in range(30)))
    assert data.train.X.shape == (30, 1)
    assert "'name' differs in every row, or nearly" in data.notes[1]


def test_many_categories_stay_sparse_and_mean_the_same(load):
    data = load("c,x,y\n" + "".join(f"c{n % 200},{n},{n % 2}\n" for n in range(1000)))
    assert data.train.X.shape == (1000, 201) and data.train.X.nnz <= 2000
    table = Table(pd.DataFrame({"c": ["c7", "new", None], "x": [1, 2, None]}))
    X, _ = data.encoding.encode(table, dense=False)
    assert X.entries.nnz <= 6
    np.testing.assert_allclose(expanded(X).toarray(), data.encoding.encode(table)[0])


@pytest.mark.parametrize("name", ["table.parquet", "table.xlsx", "table.xls"])
def test_another_format_is_named(load, name):
    with pytest.raises(ValueError, match=name):
        load(CLEAN, name)


@pytest.mark.parametrize(
    ("labels", "options", "task", "expected"),
    [
        ("2 10 2 10", {}, "classification", [2, 10, 2, 10]),
        ("007 +1 007 +1", {}, "classification", ["007", "+1", "007", "+1"]),
        ("NA None NA true", {}, "classification", ["NA", "None", "NA", "true"]),
        ("1 2 3 4", {}, "regression", [[1], [2], [3], [4]]),
        ("0 1 0 1", {"task": "regression"}, "regression", [[0], [1], [0], [1]]),
        ("0.50 1 2 1", {"categorical": "y"}, "classification", ["0.50", "1", "2", "1"]),
    ],
)
def test_the_task_is_inferred_and_labels_keep_their_spelling(load, labels, options, task, expected):
    content = "y,x\n" + "".join(f"{label},{n}\n" for n, label in enumerate(labels.split()))
    data = load(content, target="y", **options)
    assert (data.task, data.train.y.tolist()) == (task, expected)


def test_the_split_is_seeded_stratified_and_keeps_rare_classes():
    y = np.repeat(["a", "b", "c"], [80, 20, 1])
    kept, held = hold_out(y, "classification", 0.25, seed=1)
    assert sorted([*kept, *held]) == list(range(101))
    assert pd.Series(y[held]).value_counts().to_dict() == {"a": 20, "b": 5}
    assert held.tolist() == hold_out(y, "classification", 0.25, seed=1)[1].tolist()
    assert held.tolist() != hold_out(y, "classification", 0.25, seed=2)[1].tolist()


def test_only_training_rows_shape_the_encoding(load):
    content = "x,id,c,y\n" + "".join(f"{n**2},n{n},c{n // 2},{n / 7}\n" for n in range(60))
    data = load(content, test_fraction=0.5)
    rows = data.train.places - 2
    x, c = data.encoding.columns
    assert (x.mean, x.scale) == pytest.approx(((rows**2).mean(), (rows**2).std()))
    assert set(c.categories) == {f"c{n // 2}" for n in rows}
    assert "'id' differs in every row" in data.notes[1]
    assert "unseen categories in the test rows" in data.notes[2]


def test_a_stored_encoding_takes_a_raw_frame_by_name(load):
    data = load("zip,size,day,y\n007,1,2024-01-01,a\nAB,3,2024-01-03,b\n", categorical="zip")
    encoding = TableEncoding.model_validate(json.loads(json.dumps(data.encoding.model_dump())))
    days = [datetime.date(2024, 1, 2), None, datetime.datetime(2024, 1, 3)]
    frame = pd.DataFrame({"other": 0, "Day": days, "SIZE ": [5, None, 1], "zip": [7, "ab", "new"]})
    with pytest.warns(UserWarning, match="'zip' has unseen categories.*'new'"):
        X = encoding.transform(frame)
    np.testing.assert_allclose(X, [[1, 0, 3, 0], [0, 1, 0, 0], [0.5, 0.5, -1, 1]], atol=1e-9)
    with pytest.raises(ValueError, match="no column 'zip', 'size'"):
        encoding.transform(frame[["Day"]])


def test_the_digest_follows_the_cells_and_not_their_encoding(load):
    def digest(content, **options):
        return load(content, **options).train.digest

    assert digest(CLEAN) == digest(SEMICOLONS) == digest(CLEAN, ramps=True)
    for old, new in ("900", "901"), ("Liège", "Lyon"), ("02-05", "02-06"):
        assert digest(CLEAN.replace(old, new)) != digest(CLEAN)


def test_size_caps_are_checked_before_the_inputs_are_built(load, monkeypatch):
    rows = size_caps.MAX_CATEGORIES + 1
    with pytest.raises(ValueError, match="'x'.*10,001 different values.*data.ignore"):
        load("x,y\n" + "".join(f"n{n},{n % 2}\n" for n in range(rows)))
    monkeypatch.setattr(size_caps, "MAX_VALUES", 20)
    with pytest.raises(ValueError, match="a column for each category, has 5 rows of 5"):
        load("x,y\n" + "".join(f"n{n},{n % 2}\n" for n in range(5)))
    with pytest.raises(ValueError, match="up to row 5, has 5 rows of 5"):
        load(CLEAN)
    monkeypatch.setattr(size_caps, "MAX_FILE_BYTES", 20)
    with pytest.raises(ValueError, match="limit"):
        load(CLEAN)


def test_written_text_stays_text(tmp_path):
    labels = ["=1+1", "@a", "-ve", "-1", "+", "#N/A", "007"]
    frame = pd.DataFrame({"=name": labels, "number": -1.5})
    write_table(frame, tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)
    assert written["'=name"].tolist() == ["'=1+1", "'@a", "'-ve", "-1", "+", "#N/A", "007"]
    write_table(frame, tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells] == [
        (t, "s") for t in ["=name", *labels]
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on a file's size")
def test_a_full_disk_gives_one_error_and_keeps_the_earlier_file(fresh_python, tmp_path):
    (tmp_path / "out.xlsx").write_text("earlier")
    printed = fresh_python("""
        import resource
        from pathlib import Path

        import pandas as pd

        from pyoptprog.data.export import write_table

        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        # These fail in the archive, at the end of the sheet, and among its rows.
        for rows in 3, *range(155, 165), 3000:
            try:
                write_table(pd.DataFrame({"a": range(rows)}), Path("out.xlsx"))
            except OSError as error:
                print(error.filename)
    """)
    assert (printed.split(), fresh_python.stderr) == (["out.xlsx"] * 12, "")
    assert [path.read_text() for path in tmp_path.glob("*out.xlsx*")] == ["earlier"]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(
        st.tuples(st.floats(-1e300, 1e300), st.text('ab ,;"\n\t|', max_size=5)), min_size=1
    ),
    separator=st.sampled_from(",;\t"),
    decimal=st.sampled_from(".,"),
)
def test_whatever_pandas_writes_is_read_back(tmp_path_factory, rows, separator, decimal):
    frame = pd.DataFrame([(0.5, "a"), *rows], columns=["x", "text"])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    frame.to_csv(path, sep=separator, decimal=decimal, index=False)
    x, text = read_table(path, DataOptions()).columns(["x", "text"])
    np.testing.assert_allclose(x.numbers(), frame.x, rtol=1e-11, atol=1e-300)
    codes, words = text.words
    assert [words[code] for code in codes] == [cell.strip() for cell in frame.text]
