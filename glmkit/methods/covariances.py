"""A fit's covariance, which is chosen after fitting."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, get_args

import numpy as np
import pandas as pd

from glmkit.core.covariance import Covariance
from glmkit.core.model import Comparison, Model
from glmkit.errors import GlmkitError, one_of, whole_number
from glmkit.inference import few_clusters
from glmkit.inference.cluster_sandwich import clustered
from glmkit.inference.clusters import Clustering
from glmkit.inference.newey_west import newey_west
from glmkit.inference.sandwich import heteroskedastic
from glmkit.options import VcovKind

if TYPE_CHECKING:
    from glmkit.fit import Fit

KINDS = get_args(VcovKind)
MAX_LAGS = 10_000


def vcov(
    fit: Fit, vcov: VcovKind | None = None, *, cluster: object = None, lags: int | None = None
) -> pd.DataFrame:
    """Give the covariance of the coefficients: the model's own, or a sandwich.

    `summary`, `confint`, `ratios`, `test`, `predict`, `emmeans`, `marginal_effects` and `tidy`
    take the same three keywords.

    Parameters
    ----------
    vcov : {"HC0", "HC1", "HC2", "HC3", "NW"}, optional
        Robust to a wrong variance, as in R's ``vcovHC``. "NW" (Newey-West) is also robust to
        serial correlation in the order of the rows.
    cluster : str, array, or a list of two, optional
        The groups within which rows may be correlated, as in R's ``vcovCL``. Text is read as
        terms: ``"a:b"`` is the joint cells, and ``"a + b"`` two ways. It goes with "HC1", the
        default for `lm`, or "HC0", the default for other fits. Tests use t on clusters - 1 df.
        For few clusters, "HC2" is Bell and McCaffrey's CR2, with Satterthwaite's df, and "HC3" is
        CR3, which is close to the jackknife. Those two take one way of clustering.
    lags : int, optional
        The lags that Newey-West allows for. The default is ``floor(4 * (n/100)**(2/9))``.

    Returns
    -------
    DataFrame
        NaN for aliased and infinite coefficients.

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> fit = glm("number ~ treat", datasets.load("polyps"), family="poisson")
    >>> fit.vcov("HC3").round(3)
                  (Intercept)  treatplacebo
    (Intercept)         0.186        -0.186
    treatplacebo       -0.186         0.216
    """
    regular = fit._model.solution.regular
    matrix = chosen_covariance(fit, vcov, cluster, lags).matrix(np.arange(len(regular)))
    matrix[~regular] = matrix[:, ~regular] = np.nan
    return pd.DataFrame(matrix, fit._names.view(), fit._names.view(), copy=False)


def chosen_covariance(
    fit: Fit, vcov: VcovKind | None = None, cluster: object = None, lags: int | None = None
) -> Covariance:
    """Give the covariance that a method's keywords ask for."""
    model = fit._model
    if vcov is None and cluster is None and lags is None:
        return model.covariance()
    least_squares = model.comparison is Comparison.SQUARES
    by_cluster = "HC1" if least_squares or model.follows_fixest else "HC0"
    default = "NW" if cluster is None else by_cluster
    kind = default if vcov is None else one_of("vcov", vcov, KINDS)
    serial = kind in KINDS[5:]
    if cluster is not None and kind not in KINDS[1:5]:
        raise GlmkitError(f'cluster= goes with vcov="HC0", "HC1", "HC2" or "HC3", not {kind!r}.')
    if lags is not None and not serial:
        raise GlmkitError('lags= is for vcov="NW". It does not go with cluster= or the HC types.')
    if kind == "model":
        return model.model_based()
    with model.problem.source.working(), np.errstate(all="ignore"):
        if (own := model.own_sandwich(kind, cluster)) is not None:
            return own
        if cluster is not None:
            return _clustered(model, cluster, kind)
        scores = model.for_scores(kind)
        if serial:
            lags = _lags(fit, lags)
            found, label = newey_west(scores, lags), f"Newey-West with {lags} lag(s)"
        else:
            found, label = heteroskedastic(scores, kind), f"robust ({kind})"
    # As in R's coeftest, only a linear model keeps its t distribution.
    return replace(found, df=model.df_residual if least_squares else math.inf, label=label)


def table_notes(model: Model, covariance: Covariance | None = None) -> list[str]:
    """Give the notes that follow a fit into every table: those that can change a conclusion."""
    if covariance is None or covariance.label is None:
        return [*model.notes(), *model.model_based_notes()]
    return [f"Standard errors: {covariance.label}.", *covariance.notes, *model.notes()]


def _lags(fit: Fit, lags: object) -> int:
    most = min(fit.nobs - 1, MAX_LAGS)
    if lags is None:
        return min(math.floor(4 * (fit.nobs / 100) ** (2 / 9)), most)
    return whole_number("lags", lags, 0, most)


def _clustered(model: Model, cluster: object, kind: str) -> Covariance:
    clustering = Clustering.read(cluster, model.problem.source, model.design.groupings)
    model = model.for_scores(kind, clustering)
    if kind in few_clusters.POWERS:
        return few_clusters.by_clustering(model, clustering, kind)
    found, counts = clustered(model, clustering.of_rows, clustering.columns, kind)
    if len(counts) == 1 and model.problem.has_leverage:
        found = replace(found, notes=(*found.notes, *few_clusters.pointer(counts[0])))
    each = zip(clustering.labels, counts, strict=True)
    ways = " and ".join(f"{label} ({count:,} clusters)" for label, count in each)
    return replace(found, label=f"clustered ({kind}) by {ways}")
