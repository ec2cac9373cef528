"""What a table calls its variables and levels: the user's own labels, or plain names."""

from collections.abc import Mapping
from itertools import product
from typing import Any, TypeAlias

from glmkit.core.model import Model
from glmkit.design import Term, Variable
from glmkit.errors import GlmkitError
from glmkit.formula.labels import listing
from glmkit.formula.nodes import Call, Name
from glmkit.formula.parser import parse

Labels: TypeAlias = Mapping[Any, str] | None
_Key: TypeAlias = str | tuple[str, ...]
_FACTOR_MAKERS = ("factor", "as.factor", "relevel", "C", "ordered")


def plain_name(variable: Variable) -> str:
    """Name a variable without the calls that only make it a factor, or its backticks."""
    node = parse(variable.name)
    while isinstance(node, Call) and node.function in _FACTOR_MAKERS and node.arguments:
        node = node.arguments[0]
    return node.name if isinstance(node, Name) else node.label


def factor_of(model: Model, term: Term) -> Variable | None:
    """Give the factor of a main effect whose coefficients are those of its levels."""
    if len(term.variables) != 1:
        return None
    variable, contrasted = model.design.variables[term.variables[0]], term.contrasted[0]
    return variable if _is_by_level(variable, contrasted) else None


def _is_by_level(variable: Variable, contrasted: bool) -> bool:
    if not variable.levels:
        return False
    is_named = set(variable.column_suffixes(contrasted)) <= set(variable.levels)
    return is_named and (not contrasted or variable.contrast.kind in ("treatment", "SAS"))


class Labeller:
    """Looks up labels, and notes the names that it was asked for."""

    def __init__(self, labels: Labels) -> None:
        if not isinstance(labels, Mapping | None):
            raise GlmkitError('labels= takes a dict, such as {"lwt": "Weight (lb)"}.')
        self._given: dict[_Key, str] = {
            tuple(map(str, key)) if isinstance(key, tuple) else str(key): str(label)
            for key, label in (labels or {}).items()
        }
        self._asked: set[_Key] = set()

    def get(self, *keys: _Key) -> str:
        """Give the label of the first key that has one, or else the last key."""
        key = next((key for key in keys if key in self._given), keys[-1])
        self._asked.add(key)
        return self._given.get(key, str(key))

    def level(self, variable: str, level: str) -> str:
        return self.get((variable, level), variable + level, level)

    def term(self, model: Model, term: Term) -> str:
        if term.label in self._given or not term.variables:
            return self.get(term.label)
        variables = [model.design.variables[v] for v in term.variables]
        names = " × ".join(self.get(v.name, plain_name(v)) for v in variables)
        prefix = model.design.prefixes[term.part].rstrip("_:")
        return f"{self.get(prefix)}: {names}" if prefix else names

    def coefficients(self, model: Model, term: Term) -> list[str]:
        """Name each of a term's coefficients: in an interaction, by its levels."""
        names = [model.names[j] for j in term.columns]
        variables = (model.design.variables[v] for v in term.variables)
        each = [self._parts(*pair) for pair in zip(variables, term.contrasted, strict=False)]
        crossed = [" × ".join(filter(None, parts[::-1])) for parts in product(*each[::-1])]
        if len(each) < 2 or len(crossed) != len(names):
            return [self.get(name) for name in names]
        pairs = zip(names, crossed, strict=True)
        return [self.get(name) if name in self._given else own for name, own in pairs]

    def _parts(self, variable: Variable, contrasted: bool) -> list[str]:
        suffixes = variable.column_suffixes(contrasted)
        if _is_by_level(variable, contrasted):
            return [self.level(plain_name(variable), level) for level in suffixes]
        return [suffix and variable.stem + suffix for suffix in suffixes]

    def check_used(self) -> None:
        """Refuse labels that all miss. One dict may serve several tables, so some may."""
        if self._given and not self._given.keys() & self._asked:
            raise GlmkitError(
                f"labels= names {listing(map(str, self._given))}, and the table has none of those. "
                f"It has {listing(sorted(map(str, self._asked)), 20)}."
            )
