"""Reads the text of a rule with Python's `ast`. The text is never run."""

import ast
import re
from typing import Any, TypeGuard

import numpy as np
import pandas as pd

from glmkit.errors import FormulaError
from glmkit.rules.expressions import (
    DATE_PARTS,
    FUNCTIONS,
    TEXT_TESTS,
    Arithmetic,
    CategoryOrCondition,
    Condition,
    Constant,
    DatePart,
    Days,
    Expression,
    Flag,
    Indicator,
    Junction,
    Missing,
    Reference,
    Relation,
    TextTest,
)
from glmkit.rules.relations import MIRRORED

_TOKEN = re.compile(
    r"""(?P<text>[rR]?(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'))
    | `(?P<quoted>[^`]+)`
    | (?<![\w.])(?P<word>@?[^\W\d]\w*)
    | [&|\n\r\#]""",
    re.VERBOSE,
)
# As in pandas.eval, & and | bind as loosely as "and" and "or". A comment would hide the rest.
_RESPELLED = {"&": " and ", "|": " or ", "\n": " ", "\r": " ", "#": "?"}
_STARTS_AS_CONDITION = re.compile(r"\s*([<>=!]|\.(?!\d))")
# An f-string writes a list of NumPy values as [np.int64(1), np.int64(2)].
_NUMPY_SCALAR = re.compile(r"(u?int|float)\d+|str_")
_SIGNS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_ARITHMETIC: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
}
_BETWEEN = {"both": (">=", "<="), "left": (">=", "<"), "right": (">", "<="), "neither": (">", "<")}
_MISSING_TESTS = {"isna": True, "isnull": True, "notna": False, "notnull": False}
_SUBJECT = "_subject_"


class _UnreadableError(Exception):
    """Why the text cannot be read; `_Reader.read` adds which text it was."""


def parse_condition(text: str, subject: Reference | None) -> Condition | CategoryOrCondition:
    """Read a whole condition or, given a subject, what follows its name: ``"<5"``, ``"M"``."""
    if subject is None:
        condition: Condition = _Reader(None).read(text, as_condition=True)
        return condition
    if re.match(rf"""[(~ ]*{re.escape(subject.name)}(\s*[=!]=\s*["']|\.\w+\()""", text):
        raise FormulaError(
            f"Cannot read the condition {text!r}: leave out {subject}, or give the whole "
            "condition to a Predictor() without a name."
        )
    if not _STARTS_AS_CONDITION.match(text):
        return Relation(subject, "==", Constant(text))
    condition = _Reader(subject).read(text, as_condition=True)
    return CategoryOrCondition(subject, text, condition)


def parse_effect(text: str, subject: Reference | None) -> Expression:
    """Read an effect that varies by row, such as ``"0.02 * age"``."""
    value: Expression = _Reader(subject).read(text, as_condition=False)
    return value


class _Reader:
    """Turns one text into expressions, refusing any syntax that it does not know."""

    def __init__(self, subject: Reference | None) -> None:
        self.subject = subject
        self.variables = {_SUBJECT: subject, subject.name: subject} if subject else {}

    def read(self, text: str, *, as_condition: bool) -> Any:
        follows_subject = as_condition and self.subject is not None
        source = (_SUBJECT if follows_subject else "") + _TOKEN.sub(self._respell, text)
        try:
            tree = ast.parse(source.strip(), mode="eval").body
            return self.condition(tree) if as_condition else self.number(tree)
        except _UnreadableError as error:
            reason = str(error)
        except (RecursionError, MemoryError):
            reason = "it is nested too deeply. Split it up"
        except (SyntaxError, ValueError, OverflowError):
            reason = (
                "check its brackets and quotes, write == for equality, "
                "and put `backticks` round an unusual name"
            )
            if follows_subject:
                reason += f". If it is the name of a category, write {'== ' + repr(text)!r}"
        kind = "condition" if as_condition else "effect"
        raise FormulaError(f"Cannot read the {kind} {text!r}: {reason}.")

    def _respell(self, token: re.Match[str]) -> str:
        """Rewrite one token as Python, with stand-ins for names that Python cannot hold."""
        word = token["word"]
        if token["quoted"]:
            variable = self.variables.get(token["quoted"]) or Reference(token["quoted"], "either")
        elif word is None:
            return _RESPELLED.get(token[0], token[0])
        elif word.startswith("@"):
            variable = Reference(word[1:], "external")
        elif dunder := re.fullmatch("__(.+)__", word):
            variable = Reference(dunder[1], "external")
        elif word.isascii():
            return word
        else:  # Python would normalize the name, turning a micro sign into a Greek mu.
            variable = self.variables.get(word) or Reference(word, "either")
        stand_in = f"_name{len(self.variables)}_"
        self.variables[stand_in] = variable
        return f" {stand_in} "

    def condition(self, node: ast.expr) -> Condition:
        match node:
            case ast.BoolOp(op, parts):
                return Junction(isinstance(op, ast.And), tuple(map(self.condition, parts)))
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return self.condition(operand).opposite()
            case ast.Compare(first, ops, others):
                links = tuple(map(self._comparison, [first, *others], ops, others))
                return links[0] if len(links) == 1 else Junction(True, links)
            case ast.Call(ast.Attribute(owner, method)) if not _is_numpy(owner):
                return self._method(owner, method, node)
        value = self.value(node)
        if isinstance(value, Reference) or value in (Constant(True), Constant(False)):
            return Flag(value)
        if isinstance(value, Arithmetic) and value.function is np.multiply:
            return Flag(value)
        raise _UnreadableError(f"{self._show(node)} is not true or false. Compare it with a value")

    def value(self, node: ast.expr) -> Expression:
        match node:
            case ast.Constant(bool() | int() | float() | str() as constant):
                return Constant(constant)
            case ast.Constant(None):
                raise _UnreadableError("use .isna() or .notna() to test for missing values")
            case ast.Name(name):
                return self.variables.get(name) or Reference(name, "either")
            case ast.Attribute(owner, "inf") if _is_numpy(owner):
                return Constant(np.inf)
            case ast.Attribute(ast.Attribute(owner, "dt"), part) if part in DATE_PARTS:
                return DatePart(self.value(owner), part)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() as whole)):
                return Constant(-whole)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as op, operand):
                function = np.negative if isinstance(op, ast.USub) else np.positive
                return self._arithmetic(function, operand)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return self._arithmetic(_ARITHMETIC[type(op)], left, right)
            case ast.BinOp(_, ast.BitXor()):
                raise _UnreadableError("write ** for a power, or != for an exclusive or")
            case ast.Call(ast.Name(name), [argument], []) if name in FUNCTIONS:
                return self._arithmetic(FUNCTIONS[name], argument)
            case ast.Call(ast.Name("days"), [argument], []):
                return Days(self.value(argument))
            case ast.Call(
                ast.Name("Timestamp") | ast.Attribute(ast.Name("pd"), "Timestamp"),
                [ast.Constant(str() as date)],
                [],
            ):
                return Constant(pd.Timestamp(date))
            case ast.Call(ast.Attribute(owner, name), [argument], []) if _is_numpy(owner):
                if _NUMPY_SCALAR.fullmatch(name):
                    return self.value(argument)
                if name in FUNCTIONS:
                    return self._arithmetic(FUNCTIONS[name], argument)
            case ast.Call(ast.Attribute(owner, "abs"), [], []):
                return self._arithmetic(np.abs, owner)
            case ast.Call(ast.Attribute(owner)) if not _is_numpy(owner):
                return Indicator(self.condition(node))
            case ast.BoolOp() | ast.Compare() | ast.UnaryOp():
                return Indicator(self.condition(node))
        raise _UnreadableError(
            f"{self._show(node)} is not supported. Work it out in a column, or use .apply"
        )

    def number(self, node: ast.expr) -> Expression:
        value = self.value(node)
        if isinstance(value, Constant) and isinstance(value.value, str):
            raise _UnreadableError(f"{value} is text where a number is needed")
        return value

    def _arithmetic(self, function: np.ufunc, *nodes: ast.expr) -> Expression:
        arguments = tuple(map(self.number, nodes))
        constants = [float(each.value) for each in arguments if _is_number(each)]
        if len(constants) < len(arguments):
            return Arithmetic(function, arguments)
        with np.errstate(all="ignore"):
            result = float(function(*constants))
        if np.isnan(result):
            raise _UnreadableError("its arithmetic gives NaN")
        return Constant(result)

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Condition:
        is_list = isinstance(right, ast.List | ast.Tuple | ast.Set)
        if isinstance(op, ast.In) or (is_list and isinstance(op, ast.Eq)):
            return self._membership(left, right)
        if isinstance(op, ast.NotIn) or (is_list and isinstance(op, ast.NotEq)):
            return self._membership(left, right).opposite()
        if type(op) not in _SIGNS:
            raise _UnreadableError("write == or .isna() in place of 'is'")
        first = self._compared(left)
        sign = _SIGNS[type(op)]
        second = self._compared(right)
        if isinstance(first, Constant):
            return Relation(second, MIRRORED[sign], first)
        return Relation(first, sign, second)

    def _compared(self, node: ast.expr) -> Expression:
        if isinstance(node, ast.Name) and node.id == "nan":
            raise _UnreadableError("use .isna() or .notna() to test for missing values")
        return self.value(node)

    def _membership(self, owner: ast.expr, choices: ast.expr) -> Condition:
        value = self.value(owner)
        match choices:
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                options = tuple(Relation(value, "==", self._compared(item)) for item in items)
                # No row is in an empty list, and only rows with a value are outside it.
                return Junction(False, options) if options else Relation(value, "!=", value)
        raise _UnreadableError(f"give a list, such as [1, 2], in place of {self._show(choices)}")

    def _method(self, owner: ast.expr, method: str, call: ast.Call) -> Condition:
        if method in _MISSING_TESTS:
            _arguments(call, method)
            return Missing(self.value(owner), _MISSING_TESTS[method])
        if method == "isin":
            return self._membership(owner, *_arguments(call, method, "values"))
        if method == "between":
            return self._between(owner, call)
        if method in TEXT_TESTS and isinstance(owner, ast.Attribute) and owner.attr == "str":
            return TextTest(self.value(owner.value), method, _pattern(call, method))
        raise _UnreadableError(
            f".{method}() is not supported. Use .between, .isin, .isna, .notna, "
            ".str.startswith, .str.endswith or .str.contains"
        )

    def _between(self, owner: ast.expr, call: ast.Call) -> Condition:
        names = ["left", "right", "inclusive"][: max(2, len(call.args) + len(call.keywords))]
        low, high, *rest = _arguments(call, "between", *names)
        inclusive = getattr(rest[0], "value", None) if rest else "both"
        if inclusive not in _BETWEEN:
            raise _UnreadableError(f"inclusive must be one of {', '.join(map(repr, _BETWEEN))}")
        value = self.value(owner)
        above, below = _BETWEEN[inclusive]
        from_low = Relation(value, above, self._compared(low))
        return Junction(True, (from_low, Relation(value, below, self._compared(high))))

    def _show(self, node: ast.expr) -> str:
        def name(word: re.Match[str]) -> str:
            return self.variables[word[0]].name if word[0] in self.variables else word[0]

        return re.sub(r"\w+", name, ast.unparse(node))


def _is_number(value: Expression) -> TypeGuard[Constant]:
    return isinstance(value, Constant) and isinstance(value.value, int | float)


def _is_numpy(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id in ("np", "numpy")


def _arguments(call: ast.Call, method: str, *names: str) -> list[ast.expr]:
    """The call's arguments in the order of `names`, whether given by position or keyword."""
    given = dict(zip(names, call.args, strict=False))
    given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    if set(given) != set(names) or len(call.args) + len(call.keywords) != len(names):
        raise _UnreadableError(f"write .{method}({', '.join(names)})")
    return [given[name] for name in names]


def _pattern(call: ast.Call, method: str) -> str:
    (node,) = _arguments(call, f"str.{method}", "pat")
    if not isinstance(node, ast.Constant) or not isinstance(node.value, str):
        raise _UnreadableError(f".str.{method} needs text in quotes")
    if method == "contains":
        try:
            re.compile(node.value)
        except re.error as error:
            raise _UnreadableError(f"its regular expression is wrong ({error})") from None
    return node.value
