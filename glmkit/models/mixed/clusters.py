"""Which clusters a mixed model's sandwich can take: those that keep every group whole."""

from collections.abc import Sequence

import numpy as np

from glmkit.arrays import Floats
from glmkit.design import Grouping
from glmkit.errors import DataError, GlmkitError
from glmkit.inference.clusters import Clustering
from glmkit.sources.source import MemorySource, Source


def check_clusters(
    source: Source, groupings: Sequence[Grouping], kind: str, cluster: object
) -> None:
    """Refuse any other kind of sandwich, and clusters that split a group."""
    outermost = min(groupings, key=lambda grouping: len(grouping.levels)).label
    if cluster is None or kind not in ("HC0", "HC1"):
        raise GlmkitError(
            "A mixed model's rows are not independent, so its robust errors need whole groups: "
            f'use cluster="{outermost}", with vcov="HC0" or "HC1".'
        )
    clustering = Clustering.read(cluster, source)

    def extremes(rows: MemorySource) -> list[Floats]:
        """For each grouping, the greatest and least mark of a cluster in each level."""
        marks = [sign * way.marks()[0] for way in clustering.of_rows(rows) for sign in (1, -1)]
        found = [np.full((len(marks), len(each.levels)), -np.inf) for each in groupings]
        for block in rows.each(lambda block: block):
            for highest, membership in zip(found, block.groupings, strict=True):
                for own, mark in zip(highest, marks, strict=True):
                    np.maximum.at(own, membership.codes, mark[block.start :][: len(block)])
        return found

    def merge(a: list[Floats], b: list[Floats]) -> list[Floats]:
        return list(map(np.maximum, a, b))

    found = source.portions(extremes, merge, clustering.columns)
    for grouping, highest in zip(groupings, found, strict=True):
        split = np.flatnonzero((highest[::2] + highest[1::2] > 0).any(axis=0))
        if split.size:
            raise DataError(
                f"Level {grouping.levels.take(split[:1]).labels[0]!r} of {grouping.label} lies in "
                "several clusters, and a mixed model's robust errors need whole groups. Cluster "
                "by a column that every grouping factor nests in; crossed factors have none."
            )
