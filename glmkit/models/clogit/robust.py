"""Robust errors. The rows of a set are not independent given its cases, so the unit is the set."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from glmkit.arrays import Integers
from glmkit.core.covariance import Covariance
from glmkit.core.model import Model
from glmkit.errors import DataError, GlmkitError
from glmkit.inference.clusters import Clustering
from glmkit.inference.sandwich import flagged
from glmkit.inference.unmeasured import without_scores
from glmkit.models.clogit.problem import ConditionalProblem
from glmkit.sources.source import MemorySource


def by_sets(model: Model, problem: ConditionalProblem, kind: str, cluster: object) -> Covariance:
    """Give the sandwich that R's vcovHC or vcovCL would, if each informative set were a row."""
    if kind not in ("HC0", "HC1"):
        raise GlmkitError(
            f"A conditional logit's units are its sets, which have no leverage or order, as {kind} "
            'needs. Use vcov="HC0" or "HC1", with cluster= if some sets belong together.'
        )
    inverse = model.solution.inverse
    strata, scores = problem.scores_of_strata(model.solution)
    sets, rank = scores.shape
    if cluster is None:
        units, label = strata, f"robust ({kind}) by set ({sets:,} informative sets)"
    else:
        clustering = Clustering.read(cluster, problem.source)
        units = _clusters_of(strata, clustering, problem)
        label = f"clustered ({kind}) by {clustering.labels[0]} ({units.max() + 1:,} clusters)"
    totals = pd.DataFrame(scores).groupby(units).sum().to_numpy()
    if (count := len(totals)) < 2:
        raise DataError("Robust errors need at least two informative sets, or clusters of them.")
    scale = 1.0 if cluster is None and kind == "HC0" else count / (count - 1)
    if kind == "HC1":
        scale *= (sets - 1) / (sets - rank) if sets > rank else math.nan
    meat = np.dot(totals.T, totals)
    found = Covariance(inverse, count - 1, half=scale * inverse.root @ meat / 2)
    unmeasured = without_scores(model, inverse, meat, None)
    return replace(flagged(found, unmeasured, "a single set or cluster"), label=label)


def _clusters_of(strata: Integers, clustering: Clustering, problem: ConditionalProblem) -> Integers:
    """Give the cluster that each of these strata lies in."""
    if len(clustering.ways) > 1:
        raise GlmkitError("A conditional logit takes one grouping, and cluster= gives two.")

    def pairs(rows: MemorySource) -> list[pd.DataFrame]:
        codes, keys = clustering.of_rows(rows)[0]
        own = np.concatenate(rows.each(lambda block: block.groupings[0].codes))
        return [pd.DataFrame({"stratum": own, "cluster": keys[codes]}).drop_duplicates()]

    found = pd.concat(problem.source.portions(pairs, list.__add__, clustering.columns))
    clusters = found.drop_duplicates().set_index("stratum").loc[strata, "cluster"]
    if len(clusters) > len(strata):
        raise DataError(
            f"{clustering.labels[0]} varies within a set of {problem.label}. Each cluster must "
            "hold whole sets, as a person holds all their choices."
        )
    return np.asarray(pd.factorize(clusters)[0])
