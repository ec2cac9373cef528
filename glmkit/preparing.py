"""From a fitter's arguments to blocks of rows: the steps that all the fitters share."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.core.call import PER_ROW, Contrasts, FitCall, Functions, PerRow, origin
from glmkit.core.model import Model
from glmkit.core.problem import Problem
from glmkit.core.reader import ResponseReader
from glmkit.core.solution import Solution
from glmkit.data.copies import copied
from glmkit.data.table import is_partitioned
from glmkit.design import Design, Syntax, kept_scope, learn, learn_partitions
from glmkit.design.layout import Layout, plan_layout
from glmkit.design.learner import names_in
from glmkit.design.syntax import PLAIN
from glmkit.errors import GlmkitError, LimitError, warn
from glmkit.families import Family
from glmkit.families.naming import names_family
from glmkit.immutable import immutable
from glmkit.sources.progress import progress_bar
from glmkit.sources.source import Change, MemorySource, Source
from glmkit.sources.threads import thread_count

__all__ = [
    "Contrasts",
    "Functions",
    "PerRow",
    "Setup",
    "checked",
    "set_up",
]  # all that a fitter needs

M = TypeVar("M", bound=Model)
F = TypeVar("F", bound=Callable[..., Any])


MAX_DENSE_COLUMNS = 10_000
MAX_ABSORBED_CELLS = 200_000_000
_SLOW_COLUMNS = 1_000  # of a factor in the dense part of X'WX


@immutable
class Setup:
    """A call, its design and its rows."""

    call: FitCall
    design: Design
    source: Source
    missing: int

    def solve(self, kind: type[M], problem: Problem) -> M:
        """Fit a problem on these rows."""
        return self.model(kind, problem, self.solution(problem))

    def solution(self, problem: Problem) -> Solution:
        """Find the maximum, from the user's start if there is one."""
        start = _start(self.call.keywords.get("start"), self.design)
        with progress_bar(self.call.fitter.__name__, self.call.shows_progress):
            solution = problem.solve(None, start)
        if not solution.rank:  # counting the rows sooner would cost every fit a pass
            problem.require_rows()
        return solution

    def model(self, kind: type[M], problem: Problem, solution: Solution) -> M:
        """Make the model, and warn of whatever it has to say."""
        model = kind(self.design, solution, problem, self.missing)
        for message in model.warnings():
            warn(message)
        return model


def family_in_either_place(fitter: F) -> F:
    """Let a fitter of (formula, data, family) take R's order too: (formula, family, data)."""

    @wraps(fitter)
    def reordered(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) in (2, 3) and "family" not in keywords:
            formula, second, *third = arguments
            has_data = "data" in keywords or (third and not names_family(third[0]))
            if names_family(second) or (has_data and isinstance(second, str)):
                return fitter(formula, *third, family=second, **keywords)
        return fitter(*arguments, **keywords)

    return cast(F, reordered)


def set_up(
    fitter: Callable[..., Any],
    formula: str,
    data: object,
    family: Family,
    /,
    *,
    syntax: Syntax = PLAIN,
    reader: Callable[[Design], Change] | None = None,
    absorb: bool = True,
    **keywords: Any,
) -> Setup:
    """Learn the design, and cut the rows into blocks with the response checked for the family.

    `reader` makes the function that checks a block's response, in place of `ResponseReader`.
    Without `absorb`, a large factor is not set apart from the dense part of X'WX.
    """
    given = {name: value for name, value in keywords.items() if value is not None}
    if "exposure" in given:
        family.check_exposure()
    data, data_name, scope = origin(data)
    threads = thread_count(given.get("threads"))
    per_row = (*PER_ROW, *syntax.keywords)
    choices = {name: given[name] for name in (*per_row, "contrasts", "functions") if name in given}

    def plan(design: Design, rows: int) -> tuple[Layout, Change]:
        layout = checked(design, plan_layout(design, rows, absorb))
        if "absorbed" in syntax.roles and layout.width > _SLOW_COLUMNS:
            _point_to_the_bar(design, layout)
        return layout, reader(design) if reader else ResponseReader.of(design, family)

    source: Source
    if is_partitioned(data):
        from glmkit.sources.partitioned import DaskSource, Stream

        stream = Stream(data)
        stream.expect(names_in(v for v in (formula, *choices.values()) if isinstance(v, str)))
        design, rows, missing = learn_partitions(
            formula, stream, scope=scope, syntax=syntax, **choices
        )
        source, data = DaskSource.of(design, stream, rows, *plan(design, rows)), stream
    else:
        design, frame = learn(formula, data, scope=scope, syntax=syntax, **choices)
        layout, finish = plan(design, frame.kept)
        data, missing = frame.table.snapshot(design.columns), frame.missing
        source = MemorySource.of(design, frame, threads, layout, finish=finish, table=data)
    mutable = (*per_row, "contrasts", "start")
    kept = {name: copied(v) if name in mutable else v for name, v in given.items()}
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
            f"{MAX_ABSORBED_CELLS:,} for their number times its levels. Pool rare levels, "
            "leave out a column that only identifies rows or, in lm, glm and glm_nb, absorb the "
            "factors after a bar, as in y ~ x | firm + year."
        )
    return layout


def _point_to_the_bar(design: Design, layout: Layout) -> None:
    """Say, before a slow fit begins, that its large factors could be absorbed."""
    large = [
        term.label
        for term in design.terms
        if len(term.columns) >= _SLOW_COLUMNS
        and all(design.variables[v].levels for v in term.variables)
    ]
    if len(large) > layout.absorbs:
        warn(
            f"With {layout.width:,} columns this fit is slow. If the coefficients of "
            f"{' and '.join(large)} are not needed, absorb them: {design.response_name} ~ ... | "
            f"{' + '.join(large)} gives the same slopes much sooner."
        )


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
