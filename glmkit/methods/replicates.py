"""Drawing samples of a fit's rows or clusters, and fitting its model to them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers
from glmkit.core.call import FitCall
from glmkit.core.model import Model
from glmkit.design.block import Block
from glmkit.design.rows import array_name
from glmkit.errors import GlmkitError
from glmkit.formula.nodes import variable_names
from glmkit.inference.clusters import Clustering
from glmkit.inference.performance import Predicted
from glmkit.methods.assessing import predicted_on, rows_in_memory, with_responses
from glmkit.sources.source import MemorySource

if TYPE_CHECKING:
    from glmkit.fit import Fit

_GROUP_ROLES = ("random", "strata", "id")  # groupings whose rows are not independent


@dataclass(frozen=True, eq=False)
class Resampler:
    """A sample is the number of times that each unit is drawn: each row, or each cluster."""

    fit: Fit
    source: MemorySource
    clusters: Integers | None  # of each row used
    units: str
    selects: bool

    @classmethod
    def of(cls, fit: Fit, cluster: object, with_selection: bool = False) -> Resampler:
        model = fit._model
        source = rows_in_memory(model)
        model.check_resampling()
        assert isinstance(fit._call, FitCall)
        selects = with_selection and fit._call.selection is not None
        if cluster is not None:
            clustering = Clustering.read(cluster, source)
            if len(clustering.ways) > 1:
                raise GlmkitError("Samples are drawn by one grouping, and cluster= gives two.")
            codes, label = clustering.of_rows(source)[0].codes, clustering.labels[0]
        else:
            own = [i for i, g in enumerate(model.design.groupings) if g.role in _GROUP_ROLES]
            if not own:
                return cls(fit, source, None, "rows", selects)
            outer = min(own, key=lambda i: len(model.design.groupings[i].levels))
            codes, label = _codes(source, outer), model.design.groupings[outer].label
            if not all(_is_nested(_codes(source, i), codes) for i in own):
                raise GlmkitError(
                    "The model's groupings are crossed, so no one of them can be resampled whole. "
                    "Choose the grouping with cluster=."
                )
        codes, distinct = pd.factorize(codes)
        return cls(fit, source, codes, f"the {len(distinct):,} clusters of {label}", selects)

    @cached_property
    def frequency(self) -> Floats:
        return self.source.values(lambda block: block.occurrences)

    @cached_property
    def _sizes(self) -> Integers:
        """How many there are of each unit."""
        if self.clusters is None:
            return self.frequency.astype(np.int64)
        return np.ones(self.clusters.max() + 1, np.int64)

    def drawn(self, rng: np.random.Generator) -> Integers:
        """Draw a bootstrap sample."""
        sizes, total = self._sizes, int(self._sizes.sum())
        if total == len(sizes):
            return np.bincount(rng.integers(0, total, total), minlength=total)
        return rng.multinomial(total, sizes / total)

    def folds(self, count: int, rng: np.random.Generator) -> Callable[[int], Integers]:
        """Deal the units to folds. Makes the function that gives the sample without one fold."""
        sizes = self._sizes
        if count > sizes.sum():
            raise GlmkitError(
                f"There are {sizes.sum():,} units to deal, too few for {count} folds."
            )
        order, starts = rng.permutation(len(sizes)), np.zeros(len(sizes), np.int64)
        starts[order] = np.cumsum(sizes[order]) - sizes[order]
        return lambda fold: (
            sizes - ((starts + sizes - 1 - fold) // count - (starts - 1 - fold) // count)
        )

    def by_row(self, draws: Integers) -> Floats:
        """Give each row's frequency in a sample."""
        return (
            draws.astype(float) if self.clusters is None else draws[self.clusters] * self.frequency
        )

    def refit(self, draws: Integers, keep_labels: bool = False) -> Fit:
        """Fit the model to a sample: by reweighting its blocks if it can be, or else anew."""
        fit, model, call = self.fit, self.fit._model, self.fit._call
        assert isinstance(call, FitCall)
        if model.design.groupings or self.selects or not model.problem.can_reweight:
            return self._from_data(call, draws, keep_labels)
        counts, source = self.by_row(draws), self.source
        kept = np.flatnonzero(counts)
        blocks, start = [], 0
        for block in source.blocks:
            blocks.append(_reweighted(block, counts[block.start : block.start + len(block)], start))
            start += len(blocks[-1])
        rows = kept if source.rows is None else source.rows[kept]
        sample = replace(source, blocks=tuple(block for block in blocks if len(block)), rows=rows)
        problem = replace(model.problem, source=sample)
        regular = model.solution.limit is None and not model.solution.on_boundary
        solution = problem.solve(None, model.solution.coef if regular else None)
        frequency = np.zeros(source.table.size)
        frequency[rows] = counts[kept]
        resampled = replace(call, keywords={**call.keywords, "frequency": frequency})
        return type(fit)(replace(model, solution=solution, rows=problem), resampled)

    def _from_data(self, call: FitCall, draws: Integers, keep_labels: bool) -> Fit:
        """Copy the rows drawn. Each copy of a cluster is a new group, with a label of its own."""
        source, design = self.source, self.fit._model.design
        times = draws if self.clusters is None else draws[self.clusters]
        places = np.repeat(np.arange(len(times)), times)
        copy = np.arange(len(places)) - np.repeat(np.cumsum(times) - times, times)
        rows = places if source.rows is None else source.rows[places]
        names = source.table.names if self.selects else design.columns
        data = pd.DataFrame({name: source.table.series(name, rows).array for name in names})
        changes: dict[str, Any] = {"subset": None} if "subset" in call.keywords else {}
        for name, value in call.keywords.items():
            if name != "subset" and np.shape(value)[:1] == (source.table.size,) and name != "start":
                changes[name] = np.asarray(source.table.aligned(value, f"{name}="))[rows]
        if self.clusters is None and "frequency" in call.keywords:
            changes["frequency"] = None
        for i, grouping in enumerate(design.groupings):
            if (
                self.clusters is None
                or keep_labels
                or not _is_nested(_codes(source, i), self.clusters)
            ):
                continue
            columns = [name for key in grouping.term.keys for name in variable_names(key)]
            fixed = {name for variable in design.variables for name in variable.reads}
            if grouping.role in changes:
                changes[grouping.role] = _relabelled(changes[grouping.role], copy)
            for name in set(columns) & set(data) - fixed:
                data[name] = _relabelled(data[name], copy)
        if self.selects and call.selection is not None:
            formula, select = call.selection
            chosen: Fit = select(call.again(formula, data, **changes))
            return chosen
        replicate: Fit = call.again(self.fit.formula, data, **changes)
        return replicate

    def predictions(self, model: Model) -> Predicted:
        """Give a replicate's predictions for the original rows: NaN in a level that it lacks."""
        original, source = self.fit._model, self.source
        if model.design is original.design:
            return predicted_on(model, source)
        arrays = {
            name: self.fit._call.keywords[name]
            for name, node in original.design.keywords.items()
            if node == array_name(name) and name != "subset"
        }
        design = replace(model.design, keywords=original.design.keywords)
        used = np.zeros(source.table.size, bool)
        used[slice(None) if source.rows is None else source.rows] = True
        found = with_responses(
            replace(model, design=design),
            source.table,
            source.threads,
            subset=used,
            unseen="nan",
            **arrays,
        )
        whole, own = self._original, predicted_on(model, found)
        mu = np.full(whole.mu.shape, np.nan)
        mu[slice(None) if found.rows is None else np.cumsum(used)[found.rows] - 1] = own.mu
        return replace(whole, mu=mu)

    @cached_property
    def _original(self) -> Predicted:
        return predicted_on(self.fit._model, self.source)


def _codes(source: MemorySource, grouping: int) -> Integers:
    return np.concatenate(source.each(lambda block: block.groupings[grouping].codes))


def _is_nested(inner: Integers, outer: Integers) -> bool:
    of_each = np.zeros(inner.max() + 1, outer.dtype)
    of_each[inner] = outer
    return bool((of_each[inner] == outer).all())


def _relabelled(labels: Any, copy: Integers) -> Integers:
    """Give new ids, none of which an original group is likely to have."""
    codes, distinct = pd.factorize(labels)
    return np.asarray(-1 - codes - len(distinct) * copy)


def _reweighted(block: Block, counts: Floats, start: int) -> Block:
    kept = np.flatnonzero(counts)
    some, frequency = block.take(kept), counts[kept]
    weights = frequency if block.weights is None else some.prior * frequency
    return replace(some, weights=weights, frequency=frequency, start=start)
