"""Smooth terms as they are written: mgcv's s() and te()."""

from dataclasses import dataclass

from glmkit.errors import FormulaError
from glmkit.formula.nodes import Call, Node

_SETTINGS = ("k", "bs", "by", "fx")


@dataclass(frozen=True)
class SmoothTerm:
    """A call of s() or te(). A setting that is left out is None."""

    call: Call
    covariates: tuple[Node, ...]
    k: Node | None = None
    bs: Node | None = None
    by: Node | None = None
    fx: Node | None = None

    @property
    def is_tensor(self) -> bool:
        return self.call.function == "te"

    @property
    def label(self) -> str:
        """mgcv's name for the term, before any `by` is added."""
        return f"{self.call.function}({','.join(node.label for node in self.covariates)})"

    @property
    def variables(self) -> tuple[Node, ...]:
        """All that is evaluated for each row."""
        return self.covariates if self.by is None else (*self.covariates, self.by)


def smooth_term(call: Call) -> SmoothTerm:
    """Read a call of s() or te().

    >>> from glmkit.formula.parser import parse
    >>> smooth_term(parse("te(x, log(z), k = 4)")).label
    'te(x,log(z))'
    """
    covariates, settings = list[Node](), dict[str, Node]()
    for keyword, node in zip(call.keywords, call.arguments, strict=True):
        if keyword is None:
            covariates.append(node)
        elif keyword not in _SETTINGS:
            raise FormulaError(
                f"{call.function}() has no argument {keyword!r}. It takes {', '.join(_SETTINGS)}."
            )
        elif settings.setdefault(keyword, node) is not node:
            raise FormulaError(f"{call.label} gives {keyword} twice.")
    if not covariates or len(set(covariates)) < len(covariates):
        raise FormulaError(f"{call.label} must name each of its variables once, as in s(age).")
    if any(node.text[0].isdigit() and not node.children for node in covariates):
        raise FormulaError(f"In {call.label}, the number needs its name, as in s(age, k = 5).")
    given = {name: node for name, node in settings.items() if node.text not in ("NA", "NULL")}
    return SmoothTerm(call, tuple(covariates), **given)
