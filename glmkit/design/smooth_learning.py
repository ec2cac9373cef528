"""Learn the smooth terms: their knots from one pass over the rows, and their means from another."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Mask
from glmkit.design import splines
from glmkit.design.coding import Term, Variable
from glmkit.design.learner import Learner, keyword_numbers
from glmkit.design.smooth import Smooth
from glmkit.errors import DataError, FormulaError, LimitError
from glmkit.formula.arguments import Argument, flag
from glmkit.formula.contrasts import POLYNOMIAL
from glmkit.formula.evaluate import Evaluator
from glmkit.formula.formulas import Formula
from glmkit.formula.limits import MAX_BASIS, MAX_INTERACTION_COLUMNS
from glmkit.formula.nodes import Node
from glmkit.formula.smooths import SmoothTerm
from glmkit.formula.values import numbers

BASES = ("tp", "cr", "cc", "ps")
_LEAST_K = {"cr": 3, "cc": 4, "ps": 4}
_THIN_PLATE_K = {1: 10, 2: 30}  # mgcv's defaults, by the number of variables
_SAMPLE = 20_000  # distinct points; knots are placed among at most this many

KeptRows = Callable[[Evaluator], Mask | None]


class Points(NamedTuple):
    """The distinct points of some covariates, or a sample that no order of the rows changes."""

    sample: Floats  # points x covariates: those with the least hashes, in that order
    ranges: Floats

    @classmethod
    def among(cls, values: Floats) -> "Points":
        """Summarise covariates x rows."""
        ranges = np.column_stack([values.min(1, initial=np.inf), values.max(1, initial=-np.inf)])
        points = np.unique(values).reshape(-1, 1) if len(values) == 1 else None
        points = splines.distinct_points(values)[1] if points is None else points
        hashes = np.zeros(len(points), np.uint64)
        for column in points.T:
            hashes = pd.util.hash_array(hashes ^ (column + 0.0).view(np.uint64))
        least = np.argpartition(hashes, _SAMPLE)[:_SAMPLE] if len(points) > _SAMPLE else slice(None)
        return cls(points[least][np.argsort(hashes[least])], ranges)

    def merge(self, other: "Points") -> "Points":
        ends = np.hstack([self.ranges[:, :1], other.ranges[:, :1]]).min(axis=1)
        ends = np.column_stack([ends, np.maximum(self.ranges[:, 1], other.ranges[:, 1])])
        return Points(Points.among(np.vstack([self.sample, other.sample]).T).sample, ends)

    def sorted(self) -> Floats:
        """The distinct values of a single covariate, with both its ends."""
        return np.union1d(self.sample, self.ranges)


@dataclass(frozen=True)
class _Margin:
    """One basis to make: that of s(), or of one variable of te()."""

    covariates: tuple[Node, ...]
    kind: str
    k: int | None  # None for the default


def learn_smooths(
    learner: Learner,
    formula: Formula,
    variables: Sequence[Variable],
    kept: KeptRows,
    knots: Mapping[str, Sequence[float]],
) -> list[Smooth]:
    """Give a smooth for each term or, where `by` is a factor, for each of its levels."""
    known = dict(zip(formula.predictors.values(), variables, strict=True))
    margins = {term: _margins(learner, term, known) for term in formula.smooths}
    curved = {term: found for term, found in margins.items() if found}
    _check_knots(knots, [margin for found in curved.values() for margin in found])
    sets = list(dict.fromkeys(m.covariates for found in curved.values() for m in found))
    found = learner.reduce(
        partial(_points, sets=sets, kept=kept), lambda a, b: list(map(Points.merge, a, b))
    )
    points = dict(zip(sets, found, strict=True))
    raw = {term: _uncentred(term, each, points, knots) for term, each in curved.items()}
    totals = learner.reduce(
        partial(_totals, smooths=raw, kept=kept, frequency=learner.frequency),
        lambda a, b: list(map(np.add, a, b)),
    )
    sums = dict(zip(raw, totals, strict=True))
    smooths = []
    for position, term in enumerate(formula.smooths):
        smooth = replace(raw.get(term) or _random_effect(term, known), position=position)
        if term.fx is not None and flag(Argument(learner, term.fx, False, "fx")):
            smooth = replace(smooth, penalties=np.zeros_like(smooth.penalties[:1]))
        by = None if term.by is None else known[term.by]
        if term in raw:
            means = sums[term] / sums[term][-1]  # the last column is 1
            if by is None or by.levels is not None:
                centres = means[2 * len(term.covariates) : -1]
                smooth = replace(smooth, penalties=smooth.penalties[:, :-1], means=centres)
            is_plate = [margin.kind for margin in margins[term]] == ["tp"]
            smooth = replace(smooth, log_volume=_log_volume(smooth, means, is_plate))
        if term in raw and by is not None and by.levels is not None:
            # As in mgcv, an ordered factor's curves are differences from its first level.
            levels = range(by.contrast == POLYNOMIAL, len(by.levels))
            smooths += [replace(smooth, level=level) for level in levels]
        else:
            smooths.append(smooth)
    return smooths


def lay_out_smooths(
    formula: Formula,
    variables: Sequence[Variable],
    smooths: Sequence[Smooth],
    terms: tuple[Term, ...],
    names: tuple[str, ...],
) -> tuple[tuple[Term, ...], tuple[str, ...]]:
    """Put the smooths after the parametric terms, under mgcv's names."""
    position = {text: i for i, text in enumerate(formula.predictors)}
    for smooth in smooths:
        written = formula.smooths[smooth.position]
        indices = tuple(position[node.text] for node in written.variables)
        label, by = written.label, variables[indices[-1]]
        if written.by is not None:
            level = "" if smooth.level is None else (by.levels or ())[smooth.level]
            label = f"{label}:{by.name}{level}"
        if any(term.label == label for term in terms):
            raise FormulaError(f"The formula has {label} twice. Keep one.")
        columns = range(len(names), len(names) + smooth.penalties.shape[1])
        terms += (Term(label, indices, (False,) * len(indices), columns, 0, smooth),)
        names += tuple(f"{label}.{i + 1}" for i in range(len(columns)))
    return terms, names


def _margins(learner: Learner, term: SmoothTerm, known: Mapping[Node, Variable]) -> list[_Margin]:
    """Read a term's settings. A random effect has no margins."""
    label, sets = term.call.label, [term.covariates]
    kinds, sizes = ["tp"], list[int | None]([None])
    if term.is_tensor:
        sets, kinds, sizes = [(node,) for node in term.covariates], ["cr"], [5]
    if term.bs is not None:
        kinds = (bs := Argument(learner, term.bs, False, "bs")).strings()
        allowed = BASES if term.is_tensor else (*BASES, "re")
        if len(kinds) not in (1, len(sets)) or not set(kinds) <= set(allowed):
            raise bs.wrong("one of " + ", ".join(f'"{kind}"' for kind in allowed))
    if kinds == ["re"]:
        return []
    if term.k is not None:
        given = (k := Argument(learner, term.k, False, "k")).constants()
        if len(given) not in (1, len(sets)) or not np.isfinite(given).all() or (given % 1).any():
            raise k.wrong("a whole number" + (", or one for each variable" if sets[1:] else ""))
        sizes = [default if size == -1 else int(size) for size in given for default in sizes]
    for node in term.variables:
        if known[node].width > 1:
            raise FormulaError(f"In {label}, {node.label} has several columns where one is needed.")
        if known[node].levels is not None and node in term.covariates:
            raise DataError(
                f"In {label}, {node.label} is a factor, which has no curve. Write it as a plain "
                f'term, as s({node.label}, bs = "re"), or as by = {node.label}. If it should hold '
                "numbers, convert it with pd.to_numeric."
            )
    if len(sets[0]) > (2 if kinds == ["tp"] else 1):
        raise FormulaError(f"{label} has too many variables for its basis. Use te().")
    kinds, sizes = kinds * (len(sets) // len(kinds)), sizes * (len(sets) // len(sizes))
    if (columns := np.prod([abs(size or 1) for size in sizes], dtype=float)) > MAX_BASIS:
        raise LimitError(f"{label} has {columns:,.0f} columns; the limit is {MAX_BASIS:,}.")
    return list(map(_Margin, sets, kinds, sizes))


def _check_knots(knots: Mapping[str, Sequence[float]], margins: Sequence[_Margin]) -> None:
    placed = {m.covariates[0].label for m in margins if m.kind != "tp"}
    for name in knots.keys() - placed:
        raise FormulaError(
            f'knots= names {name!r}, which has no smooth with bs = "cr", "cc" or "ps".'
        )


def _values(evaluator: Evaluator, nodes: Sequence[Node], keep: Mask | None) -> Floats:
    values = np.array([numbers(evaluator.value(node), node.label).ravel() for node in nodes])
    return values if keep is None else values[:, keep]


def _points(evaluator: Evaluator, sets: Sequence[Sequence[Node]], kept: KeptRows) -> list[Points]:
    keep = kept(evaluator)
    return [Points.among(_values(evaluator, nodes, keep)) for nodes in sets]


def _totals(
    evaluator: Evaluator,
    smooths: Mapping[SmoothTerm, Smooth],
    kept: KeptRows,
    frequency: Node | None,
) -> list[Floats]:
    """Sum each smooth's covariates, scaled to [0, 1], then their squares, and then its columns."""
    keep, size = kept(evaluator), evaluator.table.size
    counts = np.ones(size)
    if frequency is not None:
        counts = keyword_numbers("frequency", evaluator.value(frequency), size)
    counts = counts if keep is None else counts[keep]
    totals = []
    for term, smooth in smooths.items():
        points = _values(evaluator, term.covariates, keep)
        unit = (points - smooth.ranges[:, :1]) / np.diff(smooth.ranges)
        totals.append(np.hstack([unit @ counts, unit**2 @ counts, smooth.totals(points, counts)]))
    return totals


def _log_volume(smooth: Smooth, means: Floats, is_plate: bool) -> float:
    """Give the log of the squared volume that the unpenalised columns span in mgcv's coefficients.

    Those are orthonormal, but for a thin plate, whose plane has columns of variance 1.
    """
    free, count = ~smooth.penalties.any(axis=0), len(smooth.ranges)
    if is_plate:
        variances = means[count : 2 * count] - means[:count] ** 2
        rises = np.diff(smooth.bases[0](smooth.ranges)[-count - 1 : -1])[:, 0]
        return float(np.log(variances * rises**2).sum())
    centres = np.zeros(0) if smooth.means is None else smooth.means[free]
    size = len(means) - 2 * count
    return float(np.count_nonzero(free) * np.log(size) + np.log1p(centres @ centres))


def _uncentred(
    term: SmoothTerm,
    margins: Sequence[_Margin],
    points: Mapping[tuple[Node, ...], Points],
    knots: Mapping[str, Sequence[float]],
) -> Smooth:
    made = []
    for margin in margins:
        own = points[margin.covariates]
        penalised = _basis(term, margin, own, knots.get(margin.covariates[0].label))
        if len(margins) > 1 and margin.kind in ("tp", "ps"):
            penalised = splines.by_values(penalised, *own.ranges[0])
        made.append(penalised)
    # Each margin's penalty applies to every function of the others.
    penalties = [
        _kronecker([m.penalty if m is one else np.ones_like(m.penalty) for m in made])
        for one in made
    ]
    ranges = np.vstack([points[margin.covariates].ranges for margin in margins])
    return Smooth(tuple(m.basis for m in made), np.array(penalties), ranges)


def _kronecker(vectors: Sequence[Floats]) -> Floats:
    return reduce(lambda slow, fast: np.outer(slow, fast).ravel(), vectors)


def _basis(
    term: SmoothTerm, margin: _Margin, points: Points, given: Sequence[float] | None
) -> splines.Penalised:
    label, variables = term.call.label, len(margin.covariates)
    names = " and ".join(node.label for node in margin.covariates)
    k = _THIN_PLATE_K[variables] if margin.k is None else margin.k
    if k < (least := _LEAST_K.get(margin.kind, variables + 2)):
        raise FormulaError(f"In {label}, k must be {least} or more.")
    for node, (low, high) in zip(margin.covariates, points.ranges, strict=True):
        if low == high:
            raise DataError(f"In {label}, {node.label} is {low:g} in every row used. Leave it out.")
    if (distinct := len(points.sample)) < k:
        fix = f"Set k = {distinct} or less" if least <= distinct else "Use an ordinary term"
        raise DataError(
            f"{label} has k = {k}, but the rows used have too few distinct values of {names} "
            f"({distinct}). {fix}."
        )
    if variables > 1:
        return splines.thin_plate(points.sample, k)
    x = points.sorted()
    if margin.kind == "tp":
        return splines.thin_line(x, k)
    knots = None if given is None else np.unique(np.asarray(given, float))
    if knots is not None and (len(knots) != k or margin.kind == "ps"):
        if len(knots) != 2 or knots[0] > x[0] or knots[1] < x[-1]:
            raise DataError(
                f"knots= for {names} must be two values that enclose its range, {x[0]:g} to "
                f'{x[-1]:g}, or for "cr" and "cc", k = {k} distinct values.'
            )
        x, knots = np.union1d(x, knots), None
    if margin.kind == "ps":
        return splines.p_spline(x[0], x[-1], k)
    if knots is None:
        knots = np.interp(np.linspace(0, len(x) - 1, k), np.arange(len(x)), x)
    return splines.cubic_regression(knots, cyclic=margin.kind == "cc")


def _random_effect(term: SmoothTerm, known: Mapping[Node, Variable]) -> Smooth:
    variables = [known[node] for node in term.variables]
    if not any(known[node].levels for node in term.covariates):
        raise DataError(
            f"{term.call.label} needs a factor, and {term.covariates[0].label} holds numbers. "
            f'If they name groups, write s(factor({term.covariates[0].label}), bs = "re").'
        )
    if term.by is not None and variables[-1].levels:
        raise FormulaError(
            f"{term.call.label} cannot have a factor as by. For an effect of each combination, "
            'list both factors, as in s(a, b, bs = "re").'
        )
    count = np.prod([len(v.levels) if v.levels else v.width for v in variables], dtype=float)
    if len(variables) > 1 and count > MAX_INTERACTION_COLUMNS:
        raise LimitError(
            f"{term.call.label} has {count:,.0f} columns; the limit is {MAX_INTERACTION_COLUMNS:,}."
        )
    return Smooth((), np.ones((1, int(count))), np.empty(0))
