"""What a formula takes from its caller: variables, as values only, and functions given by name."""

import sys
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import FrameType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from glmkit.data.dtypes import to_value
from glmkit.data.table import as_table, copied
from glmkit.errors import FormulaError, GlmkitError
from glmkit.formula.arguments import Argument
from glmkit.formula.nodes import Call, Name, Node, String
from glmkit.formula.values import Factor, Matrix, Value, numbers

NO_SCOPE: Mapping[str, object] = MappingProxyType({})


def caller_scope() -> Mapping[str, object]:
    """The variables of the nearest caller outside glmkit: its locals, then its globals."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _inside_glmkit(frame):
        frame = frame.f_back
    if frame is None:
        return NO_SCOPE
    outer = frame.f_back
    if outer is not None and frame.f_code.co_name in ("<listcomp>", "<dictcomp>"):  # Python 3.11
        return ChainMap(frame.f_locals, outer.f_locals, frame.f_globals)
    return ChainMap(frame.f_locals, frame.f_globals)


def _inside_glmkit(frame: FrameType) -> bool:
    # A docstring's example runs with its module's name, but from a file called <doctest ...>.
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package == "glmkit" and not frame.f_code.co_filename.startswith("<")


def kept_scope(scope: Mapping[str, object], names: Iterable[str]) -> dict[str, object]:
    """Copies of just these variables, for a fit to keep."""
    return {name: copied(scope[name]) for name in names if name in scope}


def look_up(scope: Mapping[str, object], node: Node, name: str) -> tuple[str, object] | None:
    """The caller's variable that `node` names, and its value; None if there is no such data."""
    match node:
        case Call(_, (Name(owner), String(column))):
            if scope.get(owner) is None:
                raise FormulaError(f"{node.label}: there is no variable {owner!r}.")
            table = as_table(scope[owner])
            return owner, table.series(column)
    value = scope.get(name)
    if value is None or callable(value) or isinstance(value, ModuleType):
        return None
    return name, list(value) if isinstance(value, set | frozenset) else value


@dataclass(frozen=True)
class OwnFunction:
    """One of the user's functions. It is given NumPy arrays of its own, or single values."""

    function: Callable[..., Any]

    def __call__(self, call: Call, arguments: list[Argument]) -> Value:
        given = [_plain(argument) for argument in arguments]
        pairs = list(zip(call.keywords, given, strict=True))
        try:
            result = self.function(
                *(value for keyword, value in pairs if keyword is None),
                **{keyword: value for keyword, value in pairs if keyword is not None},
            )
        except Exception as error:
            raise FormulaError(f"{call.label} failed with {error!r}.") from error
        if result is None:
            raise FormulaError(f"{call.label} returned nothing. It must return a column.")
        return to_value(result, call.label)


def own_functions(functions: Mapping[str, Callable[..., Any]] | None) -> dict[str, OwnFunction]:
    if functions is None:
        return {}
    if not isinstance(functions, Mapping) or not all(map(callable, functions.values())):
        raise GlmkitError('functions= takes a dict of functions, such as {"f": f}.')
    return {name: OwnFunction(function) for name, function in functions.items()}


def _plain(argument: Argument) -> object:
    value = argument.value()
    if isinstance(value, Matrix):
        return value.values.T.copy()
    array: Any
    if isinstance(value, Factor):
        array = np.array([*value.levels, None], object)[value.codes]
    elif value.logical and value.gaps is None:
        array = value.values.copy()
    else:
        array = numbers(value, argument.label).copy()
    if len(array) != 1 or argument.environment.reads_rows(argument.node):
        return array
    single = array.tolist()[0]
    return int(single) if isinstance(single, float) and single.is_integer() else single
