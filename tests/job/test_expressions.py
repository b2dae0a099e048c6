import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coexdbscan.job.expressions import parse

X = np.array([0.0, 1.0, 2.0, 5.0])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("1000 * (x / 2 - 1) / 20", [-50, -25, 0, 75]),
        ("2 ** -x", [1, 0.5, 0.25, 1 / 32]),
        ("x > 0\nand x < 3  # a last comment", [0, 1, 1, 0]),
        ("0 < x <= 2", [0, 1, 1, 0]),
        ("x > 0 and not x == 2 or x < 0", [0, 1, 0, 1]),
        ("(x > 0) & ~(x == 2)", [0, 1, 0, 1]),
        ("(x > 0) + (x > 1)", [0, 1, 2, 2]),
        ("x in [1, 5]", [0, 1, 0, 1]),
        ("x not in (-1, 5)", [1, 1, 1, 0]),
        ("x & 5 == 0", [1, 0, 1, 0]),
        ("(x >> 1 & 3) - 1", [-1, -1, 0, 1]),
        ("bit(x, 2)", [0, 0, 0, 1]),
        ("x if x > 1 else -1", [-1, -1, 2, 5]),
        ("maximum(x, 2) * cos(pi)", [-2, -2, -2, -5]),
        ("log(x)", [-np.inf, 0, np.log(2), np.log(5)]),
        ("x + 9 ** 9 ** 9 ** 9", [np.inf] * 4),
    ],
)
def test_values(source, expected):
    np.testing.assert_allclose(parse(source)({"x": X}, {}).astype(float), expected)


@pytest.mark.parametrize(
    "source",
    [
        "__import__('os')",
        "import os",
        "open('job.yaml')",
        "x.shape",
        "x.tofile('out')",
        "x[0]",
        "(lambda: 1)()",
        "[x for x in x]",
        "f'{x}'",
        "(y := 1)",
        "log(x, x)",
        "log(x, out=x)",
        "log(*x)",
        "'text' * 9",
        "x; x",
        "x = 1",
        "x ^ 2",
        "x > 0  # and the next line would be lost\nand x < 3",
        "x * 0,5",
        "x > 1 & x < 3",
        "x > 1 & (x < 3)",
        "~x",
        "x in [y]",
        "bit(x, 64)",
        "flag(x + 1, 'land')",
        "1" + "0" * 400,
        "-" * 500 + "x",
        "x+" * 5000 + "x",
        "",
    ],
    ids=lambda source: source[:20],
)
def test_anything_but_listed_syntax_is_refused(source):
    with pytest.raises(ValueError, match=r"\w"):
        parse(source)


def test_a_misspelt_function_gets_the_nearest():
    with pytest.raises(ValueError, match="Did you mean sqrt"):
        parse("sqr(x)")


def test_a_variable_may_share_a_function_name():
    expression = parse("bit(flag, 1) and log(x) > 0")
    assert (expression.names, expression.bit_fields) == ({"flag", "x"}, {"flag"})


def _joined(parts, operators):
    return st.tuples(parts, st.sampled_from(operators), parts).map(lambda p: f"({' '.join(p)})")


_NUMBERS = st.recursive(
    st.sampled_from(["x", "y", "2", "0.5"]), lambda n: _joined(n, ["+", "-", "*"]), max_leaves=5
)
_CONDITIONS = st.recursive(
    _joined(_NUMBERS, ["<", "<=", "==", "!=", ">", ">="]),
    lambda c: _joined(c, ["and", "or", "and not", "&", "|"]),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=80, deadline=None)
@given(_CONDITIONS)
def test_arrays_agree_with_python_on_each_element(source):
    y = X[::-1] - 2
    expected = [eval(source, {"x": a, "y": b}) for a, b in zip(X.tolist(), y.tolist(), strict=True)]
    assert np.broadcast_to(parse(source)({"x": X, "y": y}, {}), 4).tolist() == expected
