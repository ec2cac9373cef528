"""Functions that make factors, or choose their contrasts."""

import itertools
import math
from dataclasses import replace

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.errors import DataError, FormulaError, LimitError
from glmkit.formula.arguments import BUILTINS, Argument, Function, builtin, flag
from glmkit.formula.contrasts import CONTRAST_NAMES, POLYNOMIAL, TREATMENT, Contrast, numbering
from glmkit.formula.labels import listing
from glmkit.formula.levels import conformed, positions
from glmkit.formula.limits import MAX_COLUMNS, MAX_DENSE_LEVELS
from glmkit.formula.nodes import Call, Name, String
from glmkit.formula.sample import Sample
from glmkit.formula.untidy import check_spelling
from glmkit.formula.values import (
    Factor,
    Matrix,
    Value,
    Vector,
    as_factor,
    check_lengths,
    labelled,
    labels_of,
    recoded,
)


@builtin("factor", "droplevels")
def factor(
    x: Argument,
    levels: Argument | None = None,
    labels: Argument | None = None,
    exclude: Argument | None = None,
    ordered: Argument | None = None,
) -> Factor:
    source = as_factor(x.value())
    wanted = list(x.levels()) if levels is None else levels.strings()
    if levels and len(set(wanted)) < len(wanted):
        raise levels.wrong("distinct values")
    if levels and source.column is not None:
        check_spelling(source.column, source.levels, wanted)
    result = conformed(source, wanted)
    # Values outside the given levels are missing. Those new to learnt levels stay, to be refused.
    names = list(result.levels if levels is None else wanted)
    excluded = [None] if exclude is None else _excluded(exclude)
    left_out = set(positions([label for label in excluded if label is not None], names))
    kept = [code for code in range(len(names)) if code not in left_out]
    codes = result.codes
    if len(kept) < len(result.levels):
        new = {code: position for position, code in enumerate(kept)}
        codes = recoded(codes, [new.get(code, -1) for code in range(len(result.levels))])
        names = [names[code] for code in kept]
    if labels is not None:
        count = sum(code < len(wanted) for code in kept)
        names[:count] = _labels(labels, count)
    result = labelled(codes, names, ordered=flag(ordered, default=source.ordered))
    # pandas orders categories unasked, so only an order given in the formula means polynomials.
    if result.ordered and (ordered is not None or source.contrast == POLYNOMIAL):
        result = _polynomial(result)
    return result if None in excluded or levels else _with_na_level(result, source.codes < 0)


def _polynomial(factor: Factor) -> Factor:
    return replace(factor, ordered=True, contrast=POLYNOMIAL)


def _excluded(exclude: Argument) -> list[str | None]:
    return [] if exclude.node.text == "NULL" else labels_of(exclude.fixed.value())


def _with_na_level(factor: Factor, rows: Mask) -> Factor:
    codes = np.where(rows, len(factor.levels), factor.codes.astype(int))
    result = labelled(codes, [*factor.levels, "NA"], ordered=factor.ordered)
    return _polynomial(result) if factor.contrast == POLYNOMIAL else result


def _labels(labels: Argument, count: int) -> list[str]:
    names = labels.strings()
    if len(names) == count:
        return names
    if len(names) != 1:
        raise labels.wrong(f"{count} labels, one for each level")
    return [names[0] + number for number in numbering(count)]


@builtin("as.factor")
def keep_factor(x: Argument) -> Factor:
    """As factor(), but a Categorical keeps the levels that it declares and does not use."""
    ranks = x.ranks()
    return conformed(as_factor(x.value()), ranks[1]) if ranks else x.factor()


@builtin("ordered", "as.ordered")
def ordered(x: Argument, levels: Argument | None = None, labels: Argument | None = None) -> Factor:
    return _polynomial(factor(x, levels, labels))


@builtin("addNA")
def add_na(x: Argument) -> Factor:
    result = x.factor(tidy=True)
    return _with_na_level(result, result.codes < 0)


@builtin("relevel")
def relevel(x: Argument, ref: Argument) -> Factor:
    levels = list(x.levels(tidy=True))
    result = keep_factor(x)
    if result.contrast == POLYNOMIAL:
        raise DataError(f"{x.label} has polynomial contrasts, so it has no reference level.")
    if isinstance(ref.fixed.value(), Factor):
        first = positions([ref.string()], result.levels)[0]
    else:
        first = ref.whole(1) - 1
    if not 0 <= first < len(result.levels):
        raise DataError(
            f"{x.label} has no level {ref.label}. Its levels are {listing(levels)}: "
            "give one in quotes, or its position."
        )
    return replace(conformed(result, [result.levels[first]]), ordered=False)


@builtin("interaction")
def interaction(
    *variables: Argument,
    sep: Argument | None = None,
    lex_order: Argument | None = None,
    drop: Argument | None = None,  # unused levels are dropped in any case
) -> Factor:
    factors = [x.factor(tidy=True) for x in variables]
    check_lengths("interaction()", *factors)
    count = math.prod(len(f.levels) for f in factors)
    if count > MAX_COLUMNS:
        names = ", ".join(x.label for x in variables)
        raise LimitError(
            f"interaction({names}) has {count:,} levels; the limit is {MAX_COLUMNS:,}. "
            "Is one of them an ID, or a number?"
        )
    step = 1 if flag(lex_order) else -1  # by default the first varies fastest
    codes, gaps = np.zeros(1, int), np.zeros(1, bool)
    for f in factors[::step]:
        codes, gaps = codes * len(f.levels) + f.codes, gaps | (f.codes < 0)
    separator = "." if sep is None else sep.string()
    cells = itertools.product(*(f.levels for f in factors[::step]))
    return labelled(np.where(gaps, -1, codes), [separator.join(cell[::step]) for cell in cells])


@builtin("cut")
def cut(
    x: Argument,
    breaks: Argument,
    labels: Argument | None = None,
    include_lowest: Argument | None = None,
    right: Argument | None = None,
    dig_lab: Argument | None = None,
    ordered_result: Argument | None = None,
) -> Value:
    values, edges = x.column(), cut_points(x, breaks)
    closed_right, closed_end = flag(right, default=True), flag(include_lowest)
    codes = np.searchsorted(edges, values, side="left" if closed_right else "right") - 1
    codes[codes == len(edges) - 1] = -1  # NaN sorts last too
    if closed_end:
        codes[values == edges[0 if closed_right else -1]] = 0 if closed_right else len(edges) - 2
    if labels is None:
        digits = 3 if dig_lab is None else min(dig_lab.whole(1), 22)
        names = _intervals(edges, digits, closed_right, closed_end)
    elif labels.strings() == ["FALSE"]:
        return Vector(np.where(codes < 0, np.nan, codes + 1.0))
    elif len(names := labels.strings()) != len(edges) - 1:
        raise labels.wrong(f"{len(edges) - 1} labels, one for each interval")
    result = labelled(codes, names)
    return _polynomial(result) if flag(ordered_result) else result


def cut_points(x: Argument, breaks: Argument) -> Floats:
    edges = np.sort(breaks.constants())
    if len(edges) == 1:
        count = breaks.whole(2)
        if count > MAX_DENSE_LEVELS:
            raise LimitError(f"cut() into {count:,} is past the limit of {MAX_DENSE_LEVELS:,}.")
        low, high = x.learnt("range", Sample.range)
        margin = ((high - low) or abs(low) or 1) / 1000
        edges = np.linspace(
            *((low, high) if low < high else (low - margin, high + margin)), count + 1
        )
        edges[[0, -1]] = low - margin, high + margin
    if len(edges) < 2 or (edges[1:] == edges[:-1]).any():
        raise DataError(
            f"The breaks for cut({x.label}) must be distinct, but are {listing(edges.tolist())}."
        )
    return edges


def _intervals(edges: Floats, digits: int, closed_right: bool, closed_end: bool) -> list[str]:
    infinity = " Inf" if edges[0] == -np.inf else "Inf"  # R pads it to the width of -Inf
    for precision in range(digits, max(digits, 12) + 1):
        shown = [f"{edge + 0:.{precision}g}" for edge in edges.tolist()]
        if len(set(shown)) == len(shown):
            break
    else:
        return [f"Range_{number}" for number in numbering(len(edges) - 1)]
    shown = [{"inf": infinity, "-inf": "-Inf"}.get(edge, edge) for edge in shown]
    opening, closing = "(]" if closed_right else "[)"
    names = [f"{opening}{low},{high}{closing}" for low, high in itertools.pairwise(shown)]
    if closed_end:
        end = 0 if closed_right else -1
        names[end] = f"[{names[end][1:-1]}]"
    return names


@builtin("C")
def with_contrasts(
    x: Argument,
    contr: Argument | None = None,
    how_many: Argument | None = None,
    *,
    base: Argument | None = None,
    levels: Argument | None = None,
) -> Factor:
    result = factor(x, levels)
    if contr is None:
        contrast = (result.contrast if base is None else None) or TREATMENT
    else:
        contrast = read_contrast(contr)
    if base is not None:
        contrast = replace(contrast, base=_base(base))
    if how_many is not None:
        contrast = replace(contrast, count=how_many.whole(1))
    elif contrast.kind == "matrix":
        contrast = contrast.completed()
    # A plain C(x) only says that x is a factor, so contrasts= may still choose.
    return replace(result, contrast=contrast if contr or base or how_many else result.contrast)


def read_contrast(argument: Argument) -> Contrast:
    """Contrasts given by name, as patsy's `Treatment("b")`, or as a matrix."""
    match argument.node:
        case Name(name) | String(name) | Call(name, ()) if name in CONTRAST_NAMES:
            return Contrast(CONTRAST_NAMES[name])
        case Call("Treatment", (reference,), (None | "reference",)):
            return Contrast("treatment", base=replace(argument, node=reference).string())
    value = argument.fixed.value()
    if isinstance(value, Matrix):
        return Contrast.from_matrix(value.values.T, value.names)
    if isinstance(value, Vector):
        return Contrast.from_matrix(argument.constants()[:, None], numbering(1))
    if argument.string() in CONTRAST_NAMES:
        return Contrast(CONTRAST_NAMES[argument.string()])
    raise FormulaError(
        f"{argument.label} names no contrasts. "
        "Use treatment, sum, helmert, poly or SAS, or give a matrix."
    )


def _base(base: Argument) -> int | str:
    """A reference level, given in quotes or as a position from 1."""
    return base.string() if isinstance(base.fixed.value(), Factor) else base.whole(1) - 1


def _contrast_matrix(kind: str) -> Function:
    def apply(n: Argument, base: Argument | None = None) -> Value:
        if len(n.fixed.value()) == 1 and n.whole(2) > MAX_DENSE_LEVELS:
            raise LimitError(f"contr.{kind}() is limited to {MAX_DENSE_LEVELS:,} levels.")
        levels = numbering(n.whole(2)) if len(n.fixed.value()) == 1 else tuple(n.strings())
        if len(levels) < 2:
            raise n.wrong("a number of levels, or two or more labels")
        contrast = Contrast(kind, 0 if base is None else _base(base))
        contrast = contrast.checked(f"contr.{kind}({n.label})", levels)
        coding = contrast.coding(len(levels))
        dense = coding if isinstance(coding, np.ndarray) else coding.toarray()
        return Matrix(dense.T, contrast.suffixes(levels))

    return apply


BUILTINS.update({f"contr.{kind}": _contrast_matrix(kind) for kind in CONTRAST_NAMES.values()})
