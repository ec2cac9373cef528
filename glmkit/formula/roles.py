"""Terms that put rows into groups: random effects, absorbed factors and strata."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from glmkit.errors import FormulaError
from glmkit.formula.nodes import Call, Chain, Name, Node, Unary
from glmkit.formula.terms import expand

ROLES = ("random", "absorbed", "strata", "smooth")

_WHERE_ACCEPTED = {
    "random": "{} is a random effect. Use lmer, or glmer for other families. "
    "For 'or', write I(a | b).",
    "absorbed": "The | before {} has no meaning here. lm, glm and glm_nb absorb the factors after "
    "a |, and zeroinfl, hurdle and betareg take a second part. A random effect needs brackets, "
    "as in (1 | g). For 'or', write I(a | b).",
    "strata": "{} is for matched sets: use clogit. For a survey's strata, use svyglm with strata=.",
    "smooth": "{} is a smooth: use gam. For a spline of fixed flexibility, write ns(x, 4).",
}


@dataclass(frozen=True)
class GroupTerm:
    """A grouping as it was written."""

    role: str  # one of ROLES, or the name of a keyword such as "id"
    keys: tuple[Node, ...]  # rows are in one group if they agree in all of these
    effects: Node | None = None  # what stands before the bar of a random term
    correlated: bool = True  # false for ||

    @property
    def label(self) -> str:
        return ":".join(key.name if isinstance(key, Name) else key.label for key in self.keys)


def group_terms(node: Node) -> list[GroupTerm]:
    """Read `(x | g)` or `strata(g)`.

    >>> from glmkit.formula.parser import parse
    >>> [term.label for term in group_terms(parse("(1 | school/class)"))]
    ['class:school', 'school']
    """
    match node:
        case Unary("(", Chain((effects, groups), (bar,))):
            terms = expand(effects)
            if terms.grouped or terms.offsets:
                raise FormulaError(f"In {node.text}, only predictors can stand before the bar.")
            if not (terms.terms or terms.intercept):
                raise FormulaError(f"{node.text} has no effects. Write (1 | {groups.text}).")
            return [GroupTerm("random", keys, effects, bar == "|") for keys in _nested(groups)]
        case Call("strata", arguments, keywords) if arguments and not any(keywords):
            return [GroupTerm("strata", tuple(k for each in arguments for k in crossed(each)))]
        case Call():
            raise FormulaError(f"{node.text} must list columns alone, as in strata(set, sex).")
    raise FormulaError(f"{node.text} has more than one bar. For nested groups, write (1 | a/b).")


def absorbed_terms(side: Node) -> list[GroupTerm]:
    """Read the factors after the bar of `y ~ x | firm + year`."""
    for node in side.walk():
        if isinstance(node, Call) and node.function == "[":
            raise FormulaError(
                f"{node.text}: slopes cannot be absorbed. Write factor(g):x before the bar."
            )
    written = [crossed(each) for each in side.children]
    places = {keys: place for place, keys in enumerate(written)}
    in_order = sorted(_factors(side), key=lambda keys: places.get(keys, len(places)))
    return [GroupTerm("absorbed", keys) for keys in in_order]


def with_colons(side: Node) -> Node:
    """Read fixest's `firm^year` as `firm:year`."""
    match side:
        case Chain((base, power), ("^",)) if not isinstance(base, Unary):
            others = crossed(with_colons(power))
            return Chain((base, *others), (":",) * len(others))
        case Chain() | Unary():
            return side.map(with_colons)
    return side


def crossed(node: Node) -> tuple[Node, ...]:
    """The variables of `a:b`."""
    return node.operands if isinstance(node, Chain) and node.operators[0] == ":" else (node,)


def check_roles(found: Iterable[tuple[str, Node]], accepted: Collection[str]) -> None:
    """Refuse a term that this fitter has no use for, and name the fitter that has."""
    for role, node in found:
        if role not in accepted:
            if role == "random" and "smooth" in accepted:
                raise FormulaError(f'In gam, write {node.text} as a smooth: s(g, bs = "re").')
            raise FormulaError(_WHERE_ACCEPTED[role].format(node.text))


def _factors(node: Node) -> list[tuple[Node, ...]]:
    terms = expand(node)
    for other in (*terms.grouped, *terms.offsets):
        raise FormulaError(f"{other.text} cannot follow a bar. Move it to the other terms.")
    written = {frozenset(crossed(each)): crossed(each) for each in node.walk()}
    found = (tuple(terms.variables[i] for i in term) for term in terms.terms)
    return [written.get(frozenset(keys), keys) for keys in found]


def _nested(node: Node) -> list[tuple[Node, ...]]:
    """The grouping factors after a bar. As in lme4, `a/b` is `b:a` and then `a`."""
    match node:
        case Unary("(", inner):
            return _nested(inner)
        case Chain((outer, *inners), operators) if set(operators) == {"/"}:
            found = _nested(outer)
            for inner in inners:
                around = dict.fromkeys(key for keys in found for key in keys)
                found = [(*keys, *around) for keys in _nested(inner)] + found
            return found
    if factors := _factors(node):
        return factors
    raise FormulaError(f"The bar is followed by {node.text}, where a grouping column is needed.")
