"""The variables that a formula may take from the code in which it was written, as values only."""

import inspect
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from types import CodeType, FrameType, MappingProxyType, ModuleType

from glmkit.data.copies import copied
from glmkit.data.table import as_table
from glmkit.errors import DataError, FormulaError
from glmkit.formula.nodes import Call, Name, Node, String
from glmkit.formula.parser import parse

NO_SCOPE: Mapping[str, object] = MappingProxyType({})


class CallerScope(Mapping[str, object]):
    """The variables that a name in a formula can mean.

    Python gives a lambda or a generator only the outer variables that its code names, and a name
    inside a formula's text is not among those. So the search goes out along the stack: through
    the functions that enclose the caller, and through wrappers to where the text was written.
    """

    def __init__(self, frame: FrameType) -> None:
        self.frame = frame

    @property
    def maps(self) -> list[Mapping[str, object]]:
        """The variables that the calling code itself can name."""
        return [*(frame.f_locals for frame in _enclosing(self.frame)), self.frame.f_globals]

    def __iter__(self) -> Iterator[str]:
        return iter({name: None for variables in self.maps for name in variables})

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> object:
        modules, bystander = [self.frame.f_globals], None
        for frame in _callers(self.frame):
            if frame.f_globals is not modules[-1] and _is_installed(frame.f_code):
                continue
            frames = _enclosing(frame)
            written = any(_mentions(_constants(each.f_code), name) for each in frames)
            holder = next((each for each in frames if name in each.f_locals), None)
            at_top = _at_top(frame)
            if holder is not None and not at_top:
                handles_text = written or _mentions(frame.f_locals.values(), name)
                if frame is self.frame or handles_text:
                    return holder.f_locals[name]
                bystander = bystander or holder
            _check_reachable(frames[-1], name)
            modules.append(frame.f_globals)
            if written or at_top:
                break
        for variables in (modules[-1], modules[0]):
            if name in variables:
                if bystander is not None and bystander.f_locals[name] is not variables[name]:
                    raise _ambiguous(name, bystander.f_code)
                return variables[name]
        raise KeyError(name)


def caller_scope() -> Mapping[str, object]:
    """The variables of the nearest caller outside glmkit."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        # A docstring's example runs with its module's name, but from a file called <doctest ...>.
        is_ours = f"{frame.f_globals.get('__name__')}.".startswith("glmkit.")
        if not is_ours or frame.f_code.co_filename.startswith("<"):
            return CallerScope(frame)
        frame = frame.f_back
    return NO_SCOPE


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


@cache
def _library_folders() -> tuple[str, ...]:
    return tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


def _is_installed(code: CodeType) -> bool:
    return code.co_filename.startswith(_library_folders())


def _at_top(frame: FrameType) -> bool:
    """Is this a script, a module or a notebook's cell, rather than a function?"""
    return frame.f_locals is frame.f_globals


def _enclosing(frame: FrameType) -> list[FrameType]:
    """This frame, then those still running of the functions in whose text it is defined."""
    found = [frame]
    for outer in _callers(frame.f_back):
        name = found[-1].f_code.co_qualname
        if "<" not in name or name == "<module>":
            break
        same_module = outer.f_globals is frame.f_globals
        if same_module and not _at_top(outer) and found[-1].f_code in _nested(outer.f_code):
            found.append(outer)
    return found


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


def _constants(code: CodeType) -> list[object]:
    """A function's literals, apart from its docstring."""
    first = code.co_consts[0] if code.co_consts and "<" not in code.co_name else None
    is_docstring = isinstance(first, str) and ("~" not in first or "\n" in first)
    return list(code.co_consts[1:] if is_docstring else code.co_consts)


def _mentions(values: Iterable[object], name: str) -> bool:
    """Is the name a word of some text among these values, or in a short list or dict of them?"""
    word = re.compile(rf"(?<![\w.]){re.escape(name)}(?![\w.])")
    for value in list(values):
        items = list(value.values()) if type(value) is dict and len(value) < 100 else value
        texts = items[:100] if isinstance(items, list | tuple) else [items]
        if any(isinstance(text, str) and word.search(text) for text in texts):
            return True
    return False


def _check_reachable(frame: FrameType, name: str) -> None:
    """Refuse a name that is local to an enclosing function which has returned."""
    path, nested, _ = frame.f_code.co_qualname.partition(".<locals>.")
    if not nested:
        return
    first, *rest = path.split(".")
    owner = frame.f_globals.get(first)
    for attribute in rest:
        owner = getattr(owner, attribute, None)
    outermost = getattr(inspect.unwrap(owner), "__code__", None) if callable(owner) else None
    for code in (outermost, *_nested(outermost)) if outermost else ():
        if name in code.co_varnames + code.co_cellvars and frame.f_code in _nested(code):
            raise FormulaError(
                f"{name} is a variable of {code.co_name}(), which is not running here, so a "
                f"formula cannot reach it. Write its value into the text, as in f'{{{name}}}', "
                "or make it a column of the data."
            )


def _ambiguous(name: str, code: CodeType) -> FormulaError:
    return FormulaError(
        f"{name} could be the global variable or the one in {code.co_name}(). Rename one of "
        f"them, or write the value into the text, as in f'{{{name}}}'."
    )


def kept_scope(scope: Mapping[str, object], names: Iterable[str]) -> dict[str, object]:
    """Copies of just these variables, for a fit to keep. Of `d$x`, only that column is kept."""
    return {
        name: copied(scope[name] if name in scope else look_up(scope, parse(name), name))
        for name in names
    }


def look_up(scope: Mapping[str, object], node: Node, name: str) -> object:
    """The value of the caller's variable that `node` names; None if there is no such data."""
    value = scope.get(name)
    match node:
        case Call("$" | "[[" | "[", (Name(owner), String(column))) if value is None:
            if scope.get(owner) is None:
                raise FormulaError(f"{node.label}: there is no variable {owner!r}.")
            try:
                table = as_table(scope[owner])
            except DataError:
                raise FormulaError(
                    f"{node.label}: {owner} is a {type(scope[owner]).__name__}, and only a frame "
                    "or a dict has columns. Make the values a column of the data first."
                ) from None
            return table.series(column)
    if callable(value) or isinstance(value, ModuleType):
        return None
    return list(value) if isinstance(value, set | frozenset) else value
