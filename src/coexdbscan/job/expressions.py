"""The expressions of `where` and `features`: arithmetic and logic over whole arrays.

An expression is data. Its syntax tree is checked against a short list when the job loads, and
is then evaluated node by node. Python never compiles or runs it.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from coexdbscan.job import pitfalls
from coexdbscan.job.hints import nearest_names

Columns = Mapping[str, NDArray]

MAX_LENGTH = 2000
MAX_DEPTH = 100
CONSTANTS = {"pi": np.pi}
FUNCTIONS: dict[str, np.ufunc] = {
    name: getattr(np, name)
    for names in (
        ("abs", "sign", "floor", "ceil", "minimum", "maximum", "sqrt", "hypot", "isnan"),
        ("exp", "log", "log2", "log10", "log1p", "tanh", "radians", "degrees"),
        ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"),
    )
    for name in names
}
_ARGUMENTS = {name: f.nin for name, f in FUNCTIONS.items()} | {"bit": 2, "flag": 2}
_OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_COMPARISONS: dict[type, Callable[[NDArray, NDArray], NDArray]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: np.isin,
    ast.NotIn: lambda values, choices: ~np.isin(values, choices),
}
_BITWISE: dict[type, np.ufunc] = {
    ast.BitAnd: np.bitwise_and,
    ast.BitOr: np.bitwise_or,
    ast.LShift: np.left_shift,
    ast.RShift: np.right_shift,
}
_SYNTAX = (
    *(ast.Name, ast.Load, ast.Constant, ast.Call, ast.IfExp, ast.Compare, ast.Tuple, ast.List),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.And, ast.Or, ast.Not, ast.Invert),
    *_OPERATORS,
    *_COMPARISONS,
    *_BITWISE,
)


class Stored(Protocol):
    """What a granule knows about a variable beyond its float64 values."""

    @property
    def single_precision(self) -> bool: ...

    def bits(self) -> NDArray[np.uint64]: ...

    def flag(self, meaning: str) -> NDArray[np.bool_]: ...

    def is_one_of(self, name: str, texts: Sequence[str]) -> NDArray[np.bool_] | None:
        """None if the variable holds numbers, and each text spells one."""


class TextTest(NamedTuple):
    """A comparison of a variable with text."""

    variable: ast.Name
    texts: list[str]
    is_negated: bool


def unpadded(text: str) -> str:
    return " ".join(text.split())


def spelled_number(text: str) -> int | float | None:
    if re.fullmatch(r"[-+]?[0-9]{1,20}", text):
        return int(text)
    is_decimal = re.fullmatch(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?", text)
    return float(text) if is_decimal and math.isfinite(float(text)) else None


class Expression:
    """A checked expression. `names` are those it uses, and `bit_fields` those it takes bits of.

    `texts` has what it compares each name with as text, and `numbers` the names that it uses in
    any other way.
    """

    def __init__(self, source: str) -> None:
        self._tree = _syntax_tree(source)
        nodes = list(ast.walk(self._tree))
        for node in nodes:
            _check(node)
        self.text = ast.unparse(self._tree)
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        self.names = _names(nodes) - set(CONSTANTS)
        self.compares = any(isinstance(node, ast.Compare) for node in nodes)
        self.flagged = _names([c.args[0] for c in calls if _function(c) == "flag"])
        tests = list(filter(None, map(_text_test, nodes)))
        self.texts: dict[str, list[str]] = {}
        for test in tests:
            self.texts.setdefault(test.variable.id, []).extend(test.texts)
        tested = {test.variable for test in tests}
        self.numbers = self.names & _names([node for node in nodes if node not in tested])
        self.bit_fields = _names(
            [c.args[0] for c in calls if _function(c) == "bit"]
            + [side for n in nodes if _is_bitwise(n) for side in ast.iter_child_nodes(n)]
        )

    @property
    def needs_granule(self) -> bool:
        """Whether it tests a flag or text, which stored columns cannot answer."""
        return bool(self.flagged or self.texts)

    def terms(self) -> list["Expression"]:
        """The conditions that it joins with `and` or `&`, or else itself alone."""
        match self._tree:
            case ast.BoolOp(ast.And(), operands):
                pass
            case ast.BinOp(left, ast.BitAnd(), right) if _is_condition(self._tree):
                operands = [left, right]
            case _:
                return [self]
        return [term for operand in operands for term in parse(ast.unparse(operand)).terms()]

    def __call__(
        self, values: Columns, stored: Mapping[str, Stored], integers: Columns | None = None
    ) -> NDArray:
        """Evaluate on arrays that broadcast together. An undefined result is NaN or infinite.

        `integers` has some of the `values` as they were before float64 rounded them.
        """
        with np.errstate(all="ignore"):
            return np.asarray(_Evaluator(values, stored, integers or {}).value(self._tree))

    def on_columns(self, values: Columns, integers: Columns | None = None) -> NDArray:
        """Evaluate on float64 columns, whose granules are no longer at hand to ask."""
        with np.errstate(all="ignore"):
            return np.asarray(_ColumnEvaluator(values, {}, integers or {}).value(self._tree))


def holds(result: NDArray) -> NDArray[np.bool_]:
    """An expression's result as a condition, which NaN does not meet."""
    return result if result.dtype == bool else (result != 0) & ~np.isnan(result)


def as_feature(result: NDArray, rows: int) -> NDArray[np.float64]:
    """An expression's result as a column, in which every undefined value is the same NaN."""
    values = result.astype(np.float64, copy=False)
    if not values.ndim:
        values = np.full(rows, values)
    is_defined = np.isfinite(values)
    return values if is_defined.all() else np.where(is_defined, values, np.nan)


@lru_cache(maxsize=256)
def parse(source: str) -> Expression:
    """Raise ValueError unless `source` keeps to the listed syntax and functions."""
    return Expression(source)


def _syntax_tree(source: str) -> ast.expr:
    if len(source) > MAX_LENGTH:
        raise ValueError(f"an expression may have at most {MAX_LENGTH} characters")
    goes_on_after_hash = re.search(r"#.*\n\s*[^\s#]", source)
    source = " ".join(source.split())
    pitfalls.refuse_dates(source)
    try:
        tree = ast.parse(source, mode="eval").body
    except (SyntaxError, MemoryError, RecursionError) as error:
        cause = getattr(error, "msg", "it nests too deeply")
        raise ValueError(
            f"cannot read the expression {source!r}: {cause}."
            " Compare with ==, and join with and, or, not"
        ) from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise ValueError(f"an expression may nest at most {MAX_DEPTH} operations")
    if goes_on_after_hash and source.count("#") > ast.unparse(tree).count("#"):
        raise ValueError("a # would hide the lines after it. Put the comment last, or outside")
    _check_operand(tree)
    return tree


def _function(call: ast.Call) -> str:
    return ast.unparse(call.func)


def _names(nodes: Sequence[ast.AST]) -> frozenset[str]:
    functions = {node.func for node in nodes if isinstance(node, ast.Call)}
    return frozenset(n.id for n in nodes if isinstance(n, ast.Name) and n not in functions)


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _text_test(node: ast.AST) -> TextTest | None:
    match node:
        case ast.Compare(ast.Name() as name, [ast.Eq() | ast.NotEq() as op], [other]):
            items = [other]
        case ast.Compare(other, [ast.Eq() | ast.NotEq() as op], [ast.Name() as name]):
            items = [other]
        case ast.Compare(
            ast.Name() as name, [ast.In() | ast.NotIn() as op], [ast.List(items) | ast.Tuple(items)]
        ):
            pass
        case _:
            return None
    if not items or not all(map(_is_text, items)) or name.id in CONSTANTS:
        return None
    texts = [unpadded(ast.literal_eval(item)) for item in items]
    return TextTest(name, texts, isinstance(op, ast.NotEq | ast.NotIn))


def _is_bitwise(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and type(node.op) in _BITWISE


def _is_condition(node: ast.AST) -> bool:
    match node:
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not() | ast.Invert()):
            return True
        case ast.BinOp(op=ast.BitAnd() | ast.BitOr()):
            return _is_condition(node.left) or _is_condition(node.right)
    return isinstance(node, ast.Call) and _function(node) in ("bit", "flag", "isnan")


def _check(node: ast.AST) -> None:
    if isinstance(node, ast.BitXor):
        raise ValueError("^ is not allowed: write a power as x ** 2")
    if not isinstance(node, _SYNTAX):
        what = ast.unparse(node) or type(node).__name__
        raise ValueError(f"{what!r} is not allowed: use names, numbers, operators and functions")
    operands = list(ast.iter_child_nodes(node))
    match node:
        case ast.Compare() if _text_test(node):
            operands = []
        case ast.List(items) | ast.Tuple(items) if all(map(_is_text, items)):
            operands = []  # what holds the list has been checked
        case ast.Call():
            operands = _check_call(node)
        case ast.Compare():
            operands = _check_comparison(node)
        case ast.UnaryOp(op=ast.Invert()) if not _is_condition(node.operand):
            raise ValueError("~ negates only a condition")
        case ast.BinOp() if _is_condition(node) and not (
            _is_condition(node.left) and _is_condition(node.right)
        ):
            raise ValueError("& and | bind tighter than a comparison: join with and, or")
    for operand in operands:
        _check_operand(operand)


def _check_operand(node: ast.AST) -> None:
    if isinstance(node, ast.Tuple | ast.List):
        raise ValueError("a list may only follow `in`, and a decimal point is written as a dot")
    if isinstance(node, ast.Constant):
        if not isinstance(node.value, int | float):
            raise ValueError(
                f"{node.value!r} is not a number. Names are written without quotes, and text is "
                "compared with a variable, as in `qc == '1'` or `qc in ['1', '2']`"
            )
        if abs(node.value) > 1e308:
            raise ValueError("a number is too large")


def _check_call(call: ast.Call) -> list[ast.AST]:
    """Return the arguments that are ordinary operands."""
    name = _function(call)
    if name not in _ARGUMENTS:
        known = pitfalls.OTHER_NAMES.get(name)
        hint = f"Did you mean {known}?" if known else nearest_names(name, _ARGUMENTS)
        raise ValueError(f"there is no function {name}. {hint}")
    if call.keywords or len(call.args) != _ARGUMENTS[name]:
        raise ValueError(f"{name} takes {_ARGUMENTS[name]} unnamed argument(s)")
    match name, call.args:
        case "flag", [ast.Name(), ast.Constant(str())]:
            return []
        case "flag", _:
            raise ValueError("write flag(variable, 'meaning')")
        case "bit", [value, ast.Constant(int(number))] if number < 64:
            return [value]
        case "bit", _:
            raise ValueError("write bit(variable, number), with a number from 0 to 63")
    return list(call.args)


def _check_comparison(node: ast.Compare) -> list[ast.AST]:
    """Return the sides that are ordinary operands."""
    pitfalls.refuse_impossible_bounds(node)
    if any(_is_bitwise(middle) for middle in node.comparators[:-1]):
        raise ValueError("& and | bind tighter than a comparison: join with and, or")
    if not any(isinstance(op, ast.In | ast.NotIn) for op in node.ops):
        return [node.left, *node.comparators]
    match node.comparators:
        case [ast.List(items) | ast.Tuple(items)] if not any(
            _names(list(ast.walk(item))) or _is_text(item) for item in items
        ):
            return [node.left]
    raise ValueError(
        "`in` takes one list of numbers or of texts, as in `q in [4, 5]` or `qc in ['1', '2']`"
    )


def _whole_literal(node: ast.expr) -> int | None:
    match node:
        case ast.Constant(int(number) | float(number)) if number == int(number):
            return int(number)
        case ast.UnaryOp(ast.USub(), operand):
            size = _whole_literal(operand)
            return None if size is None else -size
    return None


def as_bits(values: NDArray) -> NDArray[np.uint64]:
    """Whole numbers as bit patterns. What a NaN gives means nothing."""
    with np.errstate(invalid="ignore"):
        return np.asarray(values).astype(np.int64).astype(np.uint64)


class _Evaluator(NamedTuple):
    """Makes logic element-wise, and all arithmetic float64 so that no power can run away."""

    values: Mapping[str, NDArray]
    stored: Mapping[str, Stored]
    integers: Columns

    def value(self, node: ast.expr) -> ArrayLike:
        match node:
            case ast.Constant(int(number) | float(number)):
                return number
            case ast.Name(name):
                return CONSTANTS[name] if name in CONSTANTS else self.values[name]
            case ast.List(items) | ast.Tuple(items):
                return [self.number(item) for item in items]
            case ast.BinOp() if _is_bitwise(node):
                missing = self.lacks_bits(node)
                return (
                    np.where(missing, np.nan, self.bits(node)) if missing.any() else self.bits(node)
                )
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](self.number(left), self.number(right))
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return ~self.truth(operand)
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](self.number(operand))
            case ast.BoolOp(op, operands):
                join = operator.and_ if isinstance(op, ast.And) else operator.or_
                return reduce(join, map(self.truth, operands))
            case ast.IfExp(test, if_true, if_false):
                return np.where(self.truth(test), self.number(if_true), self.number(if_false))
            case ast.Compare():
                return self.compare(node)
            case ast.Call(ast.Name("flag"), [ast.Name(name), ast.Constant(str(meaning))]):
                return self.stored[name].flag(meaning) & ~np.isnan(self.values[name])
            case ast.Call(ast.Name("bit"), [operand, ast.Constant(int(position))]):
                is_set = self.bits(operand) & np.uint64(1 << position) != 0
                return is_set & ~self.lacks_bits(operand)
            case ast.Call(ast.Name(name), arguments):
                return FUNCTIONS[name](*map(self.number, arguments))
        raise AssertionError(f"{ast.unparse(node)} should not have passed the check")

    def number(self, node: ast.expr) -> NDArray[np.float64]:
        return np.asarray(self.value(node), np.float64)

    def truth(self, node: ast.expr) -> NDArray[np.bool_]:
        if isinstance(node, ast.Name) or _is_bitwise(node):  # a missing value is not true
            return holds(np.asarray(self.value(node)))
        return np.asarray(self.value(node), bool)

    def lacks_bits(self, node: ast.expr) -> NDArray[np.bool_]:
        """Where a value that this takes bits of is missing."""
        missing = np.zeros((), np.bool_)
        if isinstance(node, ast.BinOp) and _is_bitwise(node):
            return self.lacks_bits(node.left) | self.lacks_bits(node.right)
        if not _is_condition(node):
            for name in _names(list(ast.walk(node))) - CONSTANTS.keys():
                missing = missing | np.isnan(self.values[name])
        return missing

    def bits(self, node: ast.expr) -> NDArray[np.uint64]:
        """Bits come from the stored integers, since float64 holds only 53 of them."""
        match node:
            case ast.Name(name) if name in self.stored:
                return self.stored[name].bits()
            case ast.Name(name) if name in self.integers:
                return as_bits(self.integers[name])
            case ast.Constant(int(number)):
                return np.array(number % 2**64, np.uint64)
            case ast.BinOp(left, op, right) if _is_bitwise(node):
                return _BITWISE[type(op)](self.bits(left), self.bits(right))
        return as_bits(self.number(node))

    def compare(self, node: ast.Compare) -> NDArray[np.bool_]:
        text_test = _text_test(node)
        if text_test:
            return self.compare_text(text_test)
        sides = [node.left, *node.comparators]
        values = [self.number(side) for side in sides]
        tests = []
        for i, op in enumerate(node.ops):
            found = self.test(op, sides[i : i + 2], values[i : i + 2])
            exact = self.test_integers(op, *sides[i : i + 2])
            if exact is not None:
                is_missing = self.lacks_bits(sides[i]) | self.lacks_bits(sides[i + 1])
                found = np.where(is_missing, found, exact)
            tests.append(found)
        return reduce(operator.and_, tests)

    def integer(self, node: ast.expr) -> NDArray | int | None:
        return self.integers.get(node.id) if isinstance(node, ast.Name) else _whole_literal(node)

    def test_integers(self, op: ast.cmpop, left: ast.expr, right: ast.expr) -> NDArray | None:
        """Compare without rounding, if one side is a large integer and the other is whole."""
        if _names([left, right]).isdisjoint(self.integers):
            return None
        first = self.integer(left)
        if isinstance(right, ast.List | ast.Tuple) and isinstance(first, np.ndarray):
            wholes = [_whole_literal(item) for item in right.elts]
            limits = np.iinfo(first.dtype)
            choices = [n for n in wholes if n is not None and limits.min <= n <= limits.max]
            found = np.isin(first, np.array(choices, first.dtype))
            others = [item for item, n in zip(right.elts, wholes, strict=True) if n is None]
            found |= np.isin(self.number(left), self.number(ast.List(others)))
            return found if isinstance(op, ast.In) else ~found
        second = self.integer(right)
        if first is None or second is None:
            return None
        return _COMPARISONS[type(op)](np.asarray(first), np.asarray(second)).astype(bool)

    def compare_text(self, test: TextTest) -> NDArray[np.bool_]:
        name = test.variable.id
        found = self.stored[name].is_one_of(name, test.texts)
        if found is None:
            numbers = ast.List([ast.Constant(spelled_number(text)) for text in test.texts])
            found = self.compare(ast.Compare(test.variable, [ast.In()], [numbers]))
        return ~found if test.is_negated else found

    def test(self, op: ast.cmpop, sides: list[ast.expr], pair: list[NDArray]) -> NDArray[np.bool_]:
        # A float32 that was written as 0.7 must pass `>= 0.7`.
        if any(map(self.is_single, sides)):
            pair = [side.astype(np.float32) for side in pair]
        return _COMPARISONS[type(op)](*pair)

    def is_single(self, node: ast.expr) -> bool:
        stored = self.stored.get(node.id) if isinstance(node, ast.Name) else None
        return stored is not None and stored.single_precision


class _ColumnEvaluator(_Evaluator):
    """A fraction that float32 holds exactly was stored as one, and is compared as one."""

    def test(self, op: ast.cmpop, sides: list[ast.expr], pair: list[NDArray]) -> NDArray[np.bool_]:
        found = _COMPARISONS[type(op)](*pair)
        for side, values in zip(sides, pair, strict=True):
            if isinstance(side, ast.Name):
                is_single = (values.astype(np.float32) == values) & (values != np.rint(values))
                single = _COMPARISONS[type(op)](*(each.astype(np.float32) for each in pair))
                found = np.where(is_single, single, found)
        return found
