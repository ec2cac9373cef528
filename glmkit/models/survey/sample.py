"""How a sample was drawn: its strata, and the clusters that were sampled in each."""

from dataclasses import dataclass, replace
from typing import NamedTuple, get_args

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.design import Design, Groups
from glmkit.design.block import Block
from glmkit.errors import DataError
from glmkit.formula.labels import listing
from glmkit.options import LonelyPsu
from glmkit.sources.source import Source

LONELY = get_args(LonelyPsu)


@dataclass(frozen=True, eq=False)
class Sampling:
    """Where a design's blocks hold the strata and the clusters. Either may be absent."""

    strata: Groups | None
    clusters: Groups | None

    @classmethod
    def of(cls, design: Design) -> "Sampling":
        levels = {grouping.role: grouping.levels for grouping in design.groupings}
        return cls(levels.get("strata"), levels.get("cluster"))

    @property
    def count(self) -> int:
        """The number of strata."""
        return 1 if self.strata is None else len(self.strata)

    def stratum_of_clusters(self) -> Integers:
        assert self.clusters is not None
        if self.strata is None:
            return np.zeros(len(self.clusters), np.intp)
        return self.strata.find(Groups(self.clusters.columns[: len(self.strata.columns)]))

    def units(self, source: Source) -> Floats:
        """Count each stratum's clusters, or else its rows, among those of positive weight."""
        stratified, clusters = self.strata is not None, self.clusters
        count = self.count if clusters is None else len(clusters)

        def rows(block: Block) -> Floats:
            codes = strata_of(block, stratified) if clusters is None else block.groupings[-1].codes
            return np.asarray(np.bincount(codes, block.copies, count), float)

        found = source.sum(rows)
        if clusters is None:
            return found
        return np.asarray(np.bincount(self.stratum_of_clusters(), found > 0, self.count), float)

    def name(self, strata: Integers) -> str:
        """Name some strata in a message."""
        if self.strata is None:
            return "the sample"
        labels = self.strata.take(strata[:6]).labels
        return f"{'stratum' if len(strata) == 1 else 'strata'} {listing(labels, 5)}"


def strata_of(block: Block, stratified: bool) -> Integers:
    return block.groupings[0].codes if stratified else np.zeros(len(block), np.int32)


class Sizes(NamedTuple):
    """For each stratum, the number of clusters sampled and their share of the population's."""

    sampled: Floats
    fraction: Floats

    @classmethod
    def of(cls, sampling: Sampling, source: Source, has_fpc: bool) -> "Sizes":
        """Take them from all the rows of the sample, whatever their weights."""
        sampled = sampling.units(source.map(lambda block: replace(block, weights=None)))
        return cls(sampled, _fractions(sampling, source, sampled) if has_fpc else 0 * sampled)


def _fractions(sampling: Sampling, source: Source, sampled: Floats) -> Floats:
    """Read `fpc` as R does: as sampling fractions if none is above 1, or else as populations."""
    count, stratified = sampling.count, sampling.strata is not None

    def extremes(block: Block) -> Floats:
        codes, found = strata_of(block, stratified), np.full((2, count), -np.inf)
        np.maximum.at(found[0], codes, block.extras["fpc"])
        np.maximum.at(found[1], codes, -block.extras["fpc"])
        return found

    high, low = source.sum(extremes, lambda a, b: np.maximum(a, b)) * [[1], [-1]]
    meaning = "Give the number of clusters in the stratum's population, or the share sampled."
    if (varying := np.flatnonzero(high - low > 1e-9 * np.abs(high))).size:
        first = varying[0]
        raise DataError(
            f"fpc= varies from {low[first]:g} to {high[first]:g} within "
            f"{sampling.name(varying[:1])}. {meaning}"
        )
    with np.errstate(divide="ignore"):
        fraction: Floats = high if high.max() <= 1 else sampled / high
    if (wrong := np.flatnonzero((fraction > 1 + 1e-9) | (high <= 0))).size:
        raise DataError(
            f"fpc= is {high[wrong[0]]:g} in {sampling.name(wrong[:1])}, where "
            f"{sampled[wrong[0]]:,.0f} were sampled. {meaning}"
        )
    return np.minimum(fraction, 1.0)


def multipliers(sampling: Sampling, sizes: Sizes, lonely_psu: str) -> Floats:
    """Give the factor (1 - f) n / (n - 1) of each stratum's sum of squares."""
    sampled, fraction = sizes
    lonely = (sampled == 1) & (fraction < 1)
    if lonely.all():
        where = "The sample" if sampling.count == 1 else "Every stratum"
        raise DataError(
            f"{where} has only one cluster, so there is no variance to estimate. Check strata= "
            "and cluster=."
        )
    if lonely.any() and lonely_psu == "fail":
        where = sampling.name(np.flatnonzero(lonely))
        raise DataError(
            f"There is only one cluster in {where}, so its variance "
            'cannot be estimated. Merge it with a like stratum, or choose lonely_psu="adjust" '
            '(centre it at the overall mean, which is conservative), "average" (give it the mean '
            'variance of the others) or "certainty" (it was sure to be sampled). If rows were '
            "removed beforehand, give all of them and use subset=."
        )
    factors: Floats = (1 - fraction) * sampled / np.maximum(sampled - 1, 1)
    if lonely_psu != "adjust":
        factors[lonely] = 0
    return factors / (1 - lonely.mean()) if lonely_psu == "average" else factors
