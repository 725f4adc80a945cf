import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from pyoptprog.runtime import JuliaError

DTYPES = st.sampled_from(["float32", "float64", "int64", "bool"])
TEXT = st.text(st.characters(codec="utf-8"))
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False)
    | TEXT,
    lambda inner: (
        st.lists(inner) | st.dictionaries(TEXT.filter(lambda key: "\0" not in key), inner)
    ),
    max_leaves=10,
)


@pytest.fixture(scope="module")
def call(julia):
    julia.call("Main.include", str(Path(__file__).with_name("probes.jl")))
    return julia.call


@given(value=VALUES)
def test_plain_values_come_back_unchanged(call, value):
    result = call("Base.identity", value)
    assert result == value
    assert type(result) is type(value)


@given(array=arrays.arrays(DTYPES, arrays.array_shapes(max_dims=4, min_side=0)))
def test_arrays_have_reversed_dimensions_and_come_back_as_copies(call, array):
    array.flags.writeable = False
    assert call("Main.Probes.dimensions", array) == list(reversed(array.shape))
    result = call("Base.identity", array)
    np.testing.assert_array_equal(result, array, strict=True)
    assert not np.shares_memory(result, array)


def test_arguments_arrive_as_plain_julia_types(call):
    values = None, True, np.int8(1), np.float32(1), np.str_("a"), (1,), {}, np.ones((1, 2), "f")
    assert call("Main.Probes.describe", *values, np.ones(1, "int32")) == [
        *("Nothing", "Bool", "Int64", "Float64", "String"),
        *("Vector{Any}", "Dict{String, Any}", "Matrix{Float32}", "Vector{Int32}"),
    ]


def test_julia_writes_into_the_callers_array(call):
    matrix = np.zeros((2, 3))
    call("Base.setindex!", matrix, 7.0, 3, 1)
    assert matrix.tolist() == [[0, 0, 7], [0, 0, 0]]


def test_julia_containers_become_dicts_lists_and_arrays(call):
    result = call("Main.Probes.results")
    assert (result["number"], result["pair"]) == (1.5, ["name", None])
    assert (result["codes"].tolist(), result["flags"].tolist()) == ([1, 2, 3], [True, True])


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("Base.reshape", [np.zeros(4), 3], ValueError, "dimensions"),
        ("Base.parse", ["1"], JuliaError, "MethodError"),
        ("Base.error", ["bad é"], JuliaError, "^bad é$"),
        ("Base.no_such_name", [], JuliaError, "no_such_name"),
        ("Base.complex", [1, 2], JuliaError, "cannot be returned"),
        ("Main.Probes.fail_in_task", [], ValueError, "^from a task$"),
        ("Base.identity", [{1}], TypeError, "a set cannot be passed"),
        ("Base.identity", [2**64], OverflowError, "too big"),
        ("Base.identity", [np.zeros((3, 3)).T], ValueError, "contiguous"),
        ("Base.identity", [np.zeros(3, "float16")], ValueError, "float32"),
        ("Base.identity", [np.zeros(3, np.dtype("d").newbyteorder())], ValueError, "native"),
        ("Base.identity", [np.zeros(17, "u1")[1:].view("d")], ValueError, "aligned"),
    ],
)
def test_a_failure_is_a_readable_exception_and_julia_goes_on(call, name, arguments, error, message):
    with pytest.raises(error, match=message):
        call(name, *arguments)
    assert call("Base.max", 1, 2) == 2


def test_calls_see_code_defined_by_earlier_calls(call):
    for value in (1, 2):
        call("Main.Probes.define", value)
        assert call("Main.Probes.latest") == value


def test_calls_keep_no_reference_to_arguments_or_results(call):
    array = np.zeros(3)
    before = sys.getrefcount(array)
    result = call("Base.identity", [array, {"key": array}])[0]
    with pytest.raises(TypeError):
        call("Base.identity", array, object())
    unshared = np.zeros(3)
    assert sys.getrefcount(array) == before
    assert sys.getrefcount(result) == sys.getrefcount(unshared)


def test_eight_threads_each_get_their_own_results(call):
    def work(seed):
        values = np.random.default_rng(seed).integers(0, 100, 50).astype(float)
        assert call("Main.Probes.churn", values) == values.sum()
        for _ in range(100):
            np.testing.assert_array_equal(call("Base.cumsum", values), np.cumsum(values))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_short_lived_threads_leave_nothing_in_julia(call):
    counts = []
    for _ in range(20):
        thread = threading.Thread(target=lambda: counts.append(call("Threads.maxthreadid")))
        thread.start()
        thread.join()
    assert counts == [counts[0]] * 20


def test_flux_loads_or_one_line_says_how_to_get_it(julia):
    if julia.flux_available():
        julia.require_flux()
        assert julia.info()["flux"]
    else:
        with pytest.raises(julia.SetupError, match=r"^Flux is not installed.*(--flux|Pkg.add).*$"):
            julia.require_flux()
