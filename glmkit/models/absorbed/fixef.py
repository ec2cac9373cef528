"""The levels' effects as a reader sees them: labelled, in order, and with references at zero."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmkit.design import Grouping
from glmkit.models.absorbed.solution import AbsorbedEffects


def level_effects(
    groupings: Sequence[Grouping], effects: AbsorbedEffects
) -> "dict[str, pd.Series[float]]":
    values, spans = effects.values.copy(), effects.factors.spans
    # From the last factor back, since each shift falls on an earlier one.
    for (i, j), found in sorted(effects.sets.items(), key=lambda item: -item[0][1]):
        order = groupings[j].levels.order
        order = order[found.later[order] >= 0]
        references = order[np.unique(found.later[order], return_index=True)[1]]
        shifts = np.append(values[spans[j]][references], 0.0)
        values[spans[j]] -= shifts[found.later]
        values[spans[i]] += shifts[found.earlier]
    values[~effects.used] = np.nan
    for escape in reversed(effects.escapes):
        moved = ~effects.used & (np.abs(escape.effects) > 1e-4)
        values[moved] = np.copysign(np.inf, escape.effects[moved])
    series = {}
    for grouping, span in zip(groupings, spans, strict=True):
        levels = grouping.levels
        index = pd.Index(levels.labels, name=grouping.label)[levels.order]
        series[grouping.label] = pd.Series(values[span][levels.order], index)
    return series
