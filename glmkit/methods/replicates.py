"""Drawing samples of a fit's rows or clusters, and fitting its model to them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers
from glmkit.core.call import FitCall
from glmkit.design.block import Block
from glmkit.errors import (
    ConvergenceError,
    DataError,
    GlmkitError,
    LimitError,
    whole_number,
)
from glmkit.formula.limits import MAX_CELLS
from glmkit.formula.nodes import variable_names
from glmkit.methods.assessing import chosen_clusters, group_codes, rows_in_memory
from glmkit.sources.source import MemorySource

if TYPE_CHECKING:
    from glmkit.fit import Fit

Seed: TypeAlias = np.random.Generator | int | None
_GROUP_ROLES = ("random", "strata", "id")  # groupings whose rows are not independent


@dataclass(frozen=True, eq=False)
class Resampler:
    """A sample is the number of times that each unit is drawn: each row, or each cluster."""

    fit: Fit
    call: FitCall
    source: MemorySource
    clusters: Integers | None  # of each row used
    units: str
    selects: bool  # whether each replicate repeats the search that chose the fit's terms

    @classmethod
    def of(cls, fit: Fit, cluster: object, with_selection: bool = False) -> Resampler:
        source, call = rows_in_memory(fit._model), fit._call
        fit._model.check_resampling()
        assert isinstance(call, FitCall)
        selects = with_selection and call.selection is not None
        found = _own_clusters(fit, source) if cluster is None else chosen_clusters(cluster, source)
        if found is None:
            return cls(fit, call, source, None, "rows", selects)
        codes, distinct = pd.factorize(found[0])
        if len(distinct) < 2:
            raise DataError(f"{found[1]} has one value, so there are no clusters to resample.")
        units = f"the {len(distinct):,} clusters of {found[1]}"
        return cls(fit, call, source, codes, units, selects)

    @cached_property
    def frequency(self) -> Floats:
        return self.source.values(lambda block: block.occurrences)

    @cached_property
    def _sizes(self) -> Integers:
        """How many there are of each unit."""
        if self.clusters is None:
            return self.frequency.astype(np.int64)
        return np.ones(self.clusters.max() + 1, np.int64)

    def bootstrap_samples(self, count: int, rng: np.random.Generator) -> Iterator[Integers]:
        sizes, total = self._sizes, int(self._sizes.sum())
        are_single = bool((sizes == 1).all())
        for _ in range(count):
            if are_single:
                yield np.bincount(rng.integers(0, total, total), minlength=total)
            else:
                yield rng.multinomial(total, sizes / total)

    def training_samples(self, folds: int, rng: np.random.Generator) -> Iterator[Integers]:
        """Deal the units to folds like cards, and give the sample without each fold."""
        sizes = self._sizes
        if folds > sizes.sum():
            raise GlmkitError(f"{sizes.sum():,} units are too few to deal to {folds} folds.")
        order, ends = rng.permutation(len(sizes)), np.zeros(len(sizes), np.int64)
        ends[order] = np.cumsum(sizes[order]) - 1
        for fold in range(folds):
            yield sizes - ((ends - fold) // folds - (ends - sizes - fold) // folds)

    def by_row(self, draws: Integers) -> Floats:
        """Give each row's frequency in a sample."""
        if self.clusters is None:
            return draws.astype(float)
        return np.asarray(draws[self.clusters] * self.frequency)

    @property
    def reweights(self) -> bool:
        """Whether a replicate is the fit's own blocks with other weights."""
        model = self.fit._model
        return model.problem.can_reweight and not (model.design.groupings or self.selects)

    def refit(self, draws: Integers, start: Floats | None = None) -> Fit:
        """Fit the model to a sample."""
        return self._reweighted(draws, start) if self.reweights else self._from_data(draws)

    def _reweighted(self, draws: Integers, start: Floats | None) -> Fit:
        model, source, counts = self.fit._model, self.source, self.by_row(draws)
        blocks, used = [], 0
        for block in source.blocks:
            blocks.append(_drawn_rows(block, counts[block.start : block.start + len(block)], used))
            used += len(blocks[-1])
        kept = np.flatnonzero(counts > 0)
        rows = kept if source.rows is None else source.rows[kept]
        sample = replace(source, blocks=tuple(block for block in blocks if len(block)), rows=rows)
        problem = replace(model.problem, source=sample)
        if start is None and model.solution.limit is None and not model.solution.on_boundary:
            start = model.solution.coef
        frequency = np.zeros(source.table.size)
        frequency[rows] = counts[kept]
        call = replace(self.call, keywords={**self.call.keywords, "frequency": frequency})
        solution = problem.solve(None, start)
        return type(self.fit)(replace(model, solution=solution, rows=problem), call)

    def _from_data(self, draws: Integers) -> Fit:
        """Copy the rows drawn, and fit anew."""
        table, call = self.source.table, self.call
        times = draws if self.clusters is None else draws[self.clusters]
        places = np.repeat(np.arange(len(times)), times)
        rows = places if self.source.rows is None else self.source.rows[places]
        # A search or a statistic may read any column.
        data = pd.DataFrame({name: table.series(name, rows).array for name in table.names})
        changes: dict[str, Any] = {
            name: np.asarray(table.aligned(value, f"{name}="))[rows]
            for name, value in call.keywords.items()
            if np.shape(value)[:1] == (table.size,) and name not in ("subset", "start")
        }
        spent = {"subset", "frequency"} if self.clusters is None else {"subset"}
        changes |= dict.fromkeys(spent & call.keywords.keys())
        copy = np.arange(len(places)) - np.repeat(np.cumsum(times) - times, times)
        self._relabel(data, changes, copy)
        changes |= self.fit._model.replicate_keywords(self._originals(places))
        formula, select = self.fit.formula, None
        if self.selects and call.selection is not None:
            formula, select = call.selection
        replicate: Fit = call.again(formula, data, **changes)
        return replicate if select is None else select(replicate)

    def _originals(self, places: Integers) -> Integers:
        """Number the observations drawn. From a row with a frequency, each is any of so many."""
        if self.clusters is not None:
            return places
        sizes, rng = self._sizes, np.random.default_rng(0)
        return np.asarray((sizes.cumsum() - sizes)[places] + rng.integers(sizes[places]))

    def _relabel(self, data: pd.DataFrame, keywords: dict[str, Any], copy: Integers) -> None:
        """Make each copy of a cluster's groups a group of its own."""
        design = self.fit._model.design
        predictors = {name for variable in design.variables for name in variable.reads}
        columns: set[str] = set()
        for i, grouping in enumerate(design.groupings):
            if self.clusters is None or grouping.role not in _GROUP_ROLES:
                continue
            if not _is_nested(group_codes(self.source, i), self.clusters):
                continue
            if grouping.role in keywords:
                keywords[grouping.role] = _relabelled(keywords[grouping.role], copy)
                continue
            read = {name for key in grouping.term.keys for name in variable_names(key)}
            if not (own := read & set(data) - predictors):
                raise GlmkitError(
                    f"A group that is drawn twice needs a second label, and {grouping.label} is "
                    "also a predictor or is no column. Give the groups a column of their own."
                )
            columns |= own
        for name in columns:
            data[name] = _relabelled(data[name], copy)


def _own_clusters(fit: Fit, source: MemorySource) -> tuple[Integers, str] | None:
    """Give the model's outermost grouping, if it has any."""
    groupings = fit._model.design.groupings
    own = [i for i, grouping in enumerate(groupings) if grouping.role in _GROUP_ROLES]
    if not own:
        return None
    outer = min(own, key=lambda i: len(groupings[i].levels))
    codes = group_codes(source, outer)
    if not all(_is_nested(group_codes(source, i), codes) for i in own):
        raise GlmkitError(
            "The model's groupings are crossed, so no one of them can be resampled whole. "
            "Choose the grouping with cluster=."
        )
    return codes, groupings[outer].label


def _is_nested(inner: Integers, outer: Integers) -> bool:
    of_each = np.zeros(inner.max() + 1, outer.dtype)
    of_each[inner] = outer
    return bool((of_each[inner] == outer).all())


def _relabelled(labels: Any, copy: Integers) -> Integers:
    codes, distinct = pd.factorize(labels)
    return np.asarray(codes + len(distinct) * copy)


def _drawn_rows(block: Block, counts: Floats, start: int) -> Block:
    kept = np.flatnonzero(counts > 0)
    some, frequency = block.take(kept), counts[kept]
    weights = frequency if block.weights is None else some.prior * frequency
    return replace(some, weights=weights, frequency=frequency, start=start)


@dataclass
class Mishaps:
    """The replicates that were separated, and those that failed."""

    count: int  # of all the replicates
    separated: int = 0
    failed: int = 0
    reason: str = ""  # of the first failure

    def note_fit(self, replicate: Fit) -> None:
        self.separated += replicate._model.solution.limit is not None

    def note_failure(self, error: GlmkitError) -> None:
        self.failed, self.reason = self.failed + 1, self.reason or str(error)
        if self.failed == self.count:
            raise ConvergenceError(f"Every replicate failed. The first said: {self.reason}")

    def notes(self) -> Iterator[str]:
        if self.separated:
            yield f"Note: the data were separated in {self.separated:,} of the replicates."
        if self.failed:
            yield f"Note: {self.failed:,} of the replicates failed. The first said: {self.reason}"


def read_count(name: str, value: object, each: int = 1) -> int:
    """Check a number of replicates, each of which gives some numbers."""
    count = whole_number(name, value, 2)
    if count * each > MAX_CELLS:
        raise LimitError(
            f"{count:,} replicates of {each:,} numbers are past the limit of {MAX_CELLS:,}."
        )
    return count
