"""From a fitter's arguments to blocks of rows: the steps that all the fitters share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmkit.arrays import Floats
from glmkit.core.call import PER_ROW, FitCall, origin
from glmkit.core.model import Model
from glmkit.core.problem import Problem
from glmkit.core.reader import ResponseReader
from glmkit.data.table import copied, is_partitioned
from glmkit.design import Design, kept_scope, learn, learn_partitions
from glmkit.design.layout import Layout, plan_layout
from glmkit.errors import GlmkitError, LimitError
from glmkit.families import Family
from glmkit.families.likelihood import LikelihoodFamily
from glmkit.sources.progress import progress_bar
from glmkit.sources.source import MemorySource, Source
from glmkit.sources.threads import thread_count

PerRow: TypeAlias = str | ArrayLike | None
Contrasts: TypeAlias = str | Mapping[str, object] | None
Functions: TypeAlias = Mapping[str, Callable[..., Any]] | None

_MUTABLE = (*PER_ROW, "contrasts", "start")
MAX_DENSE_COLUMNS = 10_000
MAX_ABSORBED_CELLS = 200_000_000


@dataclass(frozen=True)
class Setup:
    """A call, its design and its rows."""

    call: FitCall
    design: Design
    source: Source
    missing: int

    def solved(self, problem: Problem) -> Model:
        """Fit a problem on these rows."""
        start = _start(self.call.keywords.get("start"), self.design)
        with progress_bar(self.call.fitter.__name__, self.call.shows_progress):
            solution = problem.solve(None, start)
        if not solution.rank:  # counting the rows sooner would cost every fit a pass
            problem.require_rows()
        return Model(self.design, solution, problem, self.missing)


def set_up(
    fitter: Callable[..., Any],
    formula: str,
    data: object,
    family: Family,
    /,
    *,
    parts: int = 1,
    **keywords: Any,
) -> Setup:
    """Learn the design, and cut the rows into blocks with the response checked for the family."""
    given = {name: value for name, value in keywords.items() if value is not None}
    if "exposure" in given:
        family.check_exposure()
    data, data_name, scope = origin(data)
    threads = thread_count(given.get("threads"))
    choices = {name: given[name] for name in (*PER_ROW, "contrasts", "functions") if name in given}
    whole_for = fitter.__name__ if isinstance(family, LikelihoodFamily) else None

    def plan(design: Design, rows: int) -> tuple[Layout, ResponseReader]:
        layout = checked(design, plan_layout(design, rows, absorb=whole_for is None))
        return layout, ResponseReader(
            str(design.response_name), design.response_levels, family, whole_for
        )

    source: Source
    if is_partitioned(data):
        from glmkit.sources.partitioned import DaskSource, Stream

        stream = Stream(data)
        design, rows, missing = learn_partitions(
            formula, stream, scope=scope, parts=parts, **choices
        )
        source, data = DaskSource.of(design, stream, rows, *plan(design, rows)), stream
    else:
        design, frame = learn(formula, data, scope=scope, parts=parts, **choices)
        layout, reader = plan(design, frame.kept)
        data, missing = frame.table.snapshot(design.columns), frame.missing
        source = MemorySource.of(design, frame, threads, layout, finish=reader, table=data)
    kept = {name: copied(v) if name in _MUTABLE else v for name, v in given.items()}
    call = FitCall(
        fitter, design.formula, data, data_name, kept, kept_scope(scope, design.borrowed)
    )
    return Setup(call, design, source, missing)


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
