"""From a fitter's arguments to blocks of rows: the steps that all the fitters share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmkit.arrays import Floats
from glmkit.design import Design, kept_scope, learn
from glmkit.design.layout import Layout, plan_layout
from glmkit.design.table import copied
from glmkit.errors import DataError, GlmkitError, LimitError
from glmkit.families import Family
from glmkit.fitting.problem import Problem
from glmkit.fitting.progress import progress_bar
from glmkit.fitting.response import ResponseReader
from glmkit.fitting.source import MemorySource, Source
from glmkit.fitting.threads import thread_count
from glmkit.inference.model import Model
from glmkit.models.call import PER_ROW, Call, origin

PerRow: TypeAlias = str | ArrayLike | None
Contrasts: TypeAlias = str | Mapping[str, object] | None
Functions: TypeAlias = Mapping[str, Callable[..., Any]] | None

_MUTABLE = (*PER_ROW, "contrasts", "start")
MAX_DENSE_COLUMNS = 10_000
MAX_ABSORBED_CELLS = 200_000_000


@dataclass(frozen=True)
class Setup:
    """A call, its design and its rows."""

    call: Call
    design: Design
    source: Source
    missing: int

    def solved(self, problem: Problem) -> Model:
        """Fit a problem on these rows."""
        if not problem.counts.observations:
            raise DataError(
                "Every row has zero weight or no trials, so there is nothing to fit. "
                "Check weights= and the response."
            )
        start = _start(self.call.keywords.get("start"), self.design)
        with progress_bar(self.call.fitter.__name__, self.call.shows_progress):
            return Model(self.design, problem.solve(None, start), problem, self.missing)


def set_up(
    fitter: Callable[..., Any],
    formula: str,
    data: object,
    family: Family,
    /,
    *,
    parts: int = 1,
    whole_counts: bool = False,
    **keywords: Any,
) -> Setup:
    """Learn the design, and cut the rows into blocks with the response checked for the family."""
    given = {name: value for name, value in keywords.items() if value is not None}
    if "exposure" in given and family.link.name not in ("log", "cloglog"):
        raise GlmkitError(
            f"exposure= adds its log to the linear predictor, which scales a rate only with the "
            f'log or cloglog link, not {family.link.name}. Use link="log", or offset=.'
        )
    data, data_name, scope = origin(data)
    threads = thread_count(given.get("threads"))
    choices = {name: given[name] for name in (*PER_ROW, "contrasts", "functions") if name in given}
    design, frame = learn(formula, data, scope=scope, parts=parts, **choices)
    layout = checked(
        design, plan_layout(design, frame.kept)
    )
    whole_for = fitter.__name__ if whole_counts else None
    reader = ResponseReader(str(design.response_name), design.response_levels, family, whole_for)
    source = MemorySource.of(design, frame, threads, layout, finish=reader)
    call = Call(
        fitter,
        design.formula,
        frame.table.snapshot(design.columns),
        data_name,
        {name: copied(v) if name in _MUTABLE else v for name, v in given.items()},
        kept_scope(scope, design.borrowed),
    )
    return Setup(call, design, source, frame.missing)


def checked(design: Design, layout: Layout) -> Layout:
    """Refuse a layout whose sums would not fit in memory."""
    levels = len(layout.groups[-1].columns) if layout.absorbs else 0
    dense = layout.width - levels
    if dense > MAX_DENSE_COLUMNS or dense * levels > MAX_ABSORBED_CELLS:
        largest = sorted(design.terms, key=lambda term: -len(term.columns))[:2]
        sizes = " and ".join(f"{term.label} has {len(term.columns):,}" for term in largest)
        raise LimitError(
            f"The model has {layout.width:,} columns: {sizes}. Beside one large factor with "
            f"treatment contrasts, the limit is {MAX_DENSE_COLUMNS:,} columns, and "
            f"{MAX_ABSORBED_CELLS:,} for their number times its levels. Pool rare levels, or "
            "leave out a column that only identifies rows."
        )
    return layout


def _start(start: object, design: Design) -> Floats | None:
    """Read `start=`: one value for each coefficient, in order or by name."""
    if start is None:
        return None
    names = design.names
    if isinstance(start, Mapping | pd.Series) and set(start.keys()) == set(names):
        start = [start[name] for name in names]
    elif isinstance(start, pd.Series) and not isinstance(start.index, pd.RangeIndex):
        start = start.to_dict()
    try:
        values = np.atleast_1d(np.array(start, float))
    except (TypeError, ValueError):
        values = np.empty((0, 0))
    if values.shape != (len(names),):
        raise GlmkitError(
            f"start= needs one number for each of the {len(names)} coefficients, in order or by "
            f"name: {', '.join(names[:20])}{', ...' if names[20:] else ''}."
        )
    return np.where(np.isfinite(values), values, 0.0)
