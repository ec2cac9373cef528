"""Whether one model is a special case of another, judged from their columns and offsets."""

from collections.abc import Callable

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.core.model import Model
from glmkit.design.block import Block
from glmkit.design.layout import Combination
from glmkit.linalg.gram import assemble
from glmkit.linalg.rank import find_rank, generic_weights
from glmkit.sources.source import MemorySource, Source


def contains(larger: Model, smaller: Model) -> bool:
    """Tell whether the larger model can give any linear predictor that the smaller one can."""
    if not larger.may_contain(smaller):
        return False
    if smaller.design.parts != larger.design.parts:
        return False
    with larger.problem.source.working(), np.errstate(all="ignore"):
        return all(_spans(larger, smaller, part) for part in range(larger.design.parts))


def _spans(larger: Model, smaller: Model, part: int) -> bool:
    """Regress a generic predictor of the smaller model on the larger one's columns."""
    source, free = larger.problem.source, larger.design.part_columns[part]
    layout = source.layout
    if larger.has_implicit_intercept:
        layout, free = layout.with_constant(), np.append(free, True)
        source = source.map(lambda block: block, layout)
    tables = source.sum(lambda block: block.tables(block.copies))
    gram = assemble(layout, tables)
    inverse = find_rank(gram, free, source, lambda block: block.copies, larger.nobs).inverse
    wanted = _generic_predictor(smaller, part)

    def left_over(coef: Floats) -> tuple[Combination, float]:
        combination = layout.expand(coef)

        def in_portion(rows: MemorySource) -> tuple[Combination, float]:
            target = wanted(rows)

            def sums(block: Block) -> tuple[Combination, float]:
                gap = target[block.start : block.start + len(block)]
                gap = gap - block.predictor(combination, part)
                return block.transposed(block.copies * gap), float(block.copies @ gap**2)

            return rows.sum(sums)

        found: tuple[Combination, float] = source.portions(in_portion, columns=columns)
        return found

    columns = () if isinstance(source, MemorySource) else smaller.design.columns
    coef = np.zeros(layout.width)
    for _ in range(2):  # the second solve mends the rounding error of the first
        coef += inverse.solve(layout.contract(left_over(coef)[0]))
    return left_over(coef)[1] < 1e-13 * larger.nobs


def _generic_predictor(model: Model, part: int) -> Callable[[MemorySource], Floats]:
    """Make the function that gives a predictor, with its offset, to which every column adds."""
    source, design = model.problem.source, model.design
    own = design.part_columns[part] & model.solution.kept
    coef = source.layout.expand(_balanced(source, own))

    def predictor(block: Block) -> Floats:
        return block.predictor(coef, part)

    if isinstance(source, MemorySource):
        values = source.values(predictor)
        return lambda rows: values
    layout = source.layout
    return lambda rows: MemorySource.of(
        design, design.encode(rows.table, response=True), 1, layout
    ).values(predictor)


def _balanced(source: Source, own: Mask) -> Floats:
    """Give coefficients of no pattern, with which each column moves the predictor by about 1."""
    tables = source.sum(lambda block: block.tables(block.copies))
    gram, rows = assemble(source.layout, tables), tables.numbers[0, 0]
    inverse = find_rank(gram, own, source, lambda block: block.copies, rows).inverse
    coef = inverse.root @ generic_weights(inverse.root.shape[1]) * np.sqrt(rows)
    if inverse.extra is not None:
        coef += (inverse.extra > 0) * generic_weights(len(coef))
    return np.asarray(coef)
