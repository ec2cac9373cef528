"""The random terms in a saved file: numbers for each level, and none for any row."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.design import Design
from glmkit.linalg.pattern import Pattern
from glmkit.models.mixed.random_part import RandomPart
from glmkit.models.mixed.structure import FittedTerm, PlacedTerm, RandomStructure
from glmkit.models.mixed.uncertainty import ConditionalErrors


def saved(random: RandomPart, errors: ConditionalErrors) -> dict[str, Any]:
    """Give the arrays to write. With several factors, shifts alone would be of no use."""
    pairs = zip(random.structure.terms, random.terms, strict=True)
    return {
        "terms": [
            {"factor": placed.factor, "whitener": placed.whitener, **term._asdict()}
            for placed, term in pairs
        ],
        "blocks": list(errors.blocks),
        "shifts": errors.shifts[0] if len(errors.blocks) == 1 else None,
    }


def restored(saved: Mapping[str, Any], design: Design) -> tuple[RandomPart, ConditionalErrors]:
    """Undo `saved`."""

    def array(values: Any, *shape: int) -> Floats:
        return np.array(values, float).reshape(shape)

    count = len(saved["blocks"])
    widths, levels, placed, terms = [0] * count, [0] * count, [], []
    for grouping, term in zip(design.groupings, saved["terms"], strict=True):
        factor, size = term["factor"], len(grouping.names)
        runs = [slice(0, size)] if grouping.correlated else [slice(i, i + 1) for i in range(size)]
        effects = slice(widths[factor], widths[factor] + size)
        widths[factor], levels[factor] = effects.stop, len(grouping.levels)
        placed.append(PlacedTerm(factor, effects, array(term["whitener"], size, size), tuple(runs)))
        modes = array(term["modes"], levels[factor], size)
        terms.append(FittedTerm(array(term["root"], size, size), modes))
    structure = RandomStructure(tuple(placed), Pattern(tuple(levels), tuple(widths), (), ()))
    blocks = tuple(map(array, saved["blocks"], widths, widths, levels))
    shifts = () if count > 1 else (array(saved["shifts"], len(design.names), *widths, *levels),)
    random = RandomPart(design.groupings, structure, tuple(terms))
    return random, ConditionalErrors(structure, blocks, shifts)
