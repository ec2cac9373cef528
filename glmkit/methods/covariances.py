"""A fit's covariance, which is chosen after fitting."""

import math
from collections.abc import Sized
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.core.covariance import Covariance
from glmkit.design import as_factor, as_table, caller_scope, formula_terms, per_row
from glmkit.errors import DataError, GlmkitError, one_of
from glmkit.formula.values import Factor, missing
from glmkit.inference import sandwich
from glmkit.methods.values import FitValues
from glmkit.sources.source import MemorySource

KINDS = ("model", "HC0", "HC1", "HC2", "HC3", "NW", "Newey-West", "NeweyWest", "HAC")
MAX_LAGS = 10_000


class CovarianceMethods(FitValues):
    """`vcov`, and the choice of covariance that other methods share."""

    def vcov(
        self, vcov: str | None = None, *, cluster: object = None, lags: int | None = None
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
            The groups within which rows may be correlated, as in R's ``vcovCL``. It goes with
            "HC1", the default for `lm`, or "HC0", the default for other fits.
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
        regular = self._model.solution.regular
        matrix = self._covariance(vcov, cluster, lags).matrix(np.arange(len(regular)))
        matrix[~regular] = matrix[:, ~regular] = np.nan
        return pd.DataFrame(matrix, self._names.view(), self._names.view(), copy=False)

    def _covariance(
        self, vcov: str | None = None, cluster: object = None, lags: int | None = None
    ) -> Covariance:
        model = self._model
        default = "NW" if lags is not None else "model"
        if cluster is not None:
            default = "HC1" if self._LEAST_SQUARES else "HC0"
        kind = default if vcov is None else one_of("vcov", vcov, KINDS)
        serial = kind in KINDS[5:]
        if cluster is not None and kind not in ("HC0", "HC1"):
            raise GlmkitError(f'cluster= goes with vcov="HC0" or "HC1", not {kind!r}.')
        if lags is not None and not serial:
            raise GlmkitError(
                'lags= is for vcov="NW". It does not go with cluster= or the HC types.'
            )
        if kind == "model":
            return Covariance.of(model)
        with model.problem.source.working(), np.errstate(all="ignore"):
            if serial:
                lags = self._lags(lags)
                found = sandwich.newey_west(model, lags)
                label = f"Newey-West with {lags} lag(s)"
            elif cluster is None:
                found, label = sandwich.heteroskedastic(model, kind), f"robust ({kind})"
            else:
                found, label = self._clustered(cluster, kind)
        # As in R's coeftest, only a linear model keeps its t distribution.
        return replace(
            found, df=model.df_residual if self._LEAST_SQUARES else math.inf, label=label
        )

    def _lags(self, lags: object) -> int:
        most = min(self.nobs - 1, MAX_LAGS)
        if lags is None:
            return min(math.floor(4 * (self.nobs / 100) ** (2 / 9)), most)
        if not isinstance(lags, int | np.integer) or not 0 <= lags <= most:
            raise GlmkitError(f"lags must be a whole number from 0 to {most:,}; got {lags!r}.")
        return int(lags)

    def _clustered(self, cluster: object, kind: str) -> tuple[Covariance, str]:
        source = self._model.problem.source
        ways, in_memory = _ways(cluster, source), isinstance(source, MemorySource)
        names = [way for way in ways if isinstance(way, str)]
        if not in_memory and len(names) < len(ways):
            raise DataError("On partitioned data, cluster= must name one or two columns.")
        scope = caller_scope() if in_memory else {}
        found, counts = sandwich.clustered(
            self._model, lambda rows: [_clusters(way, rows, scope) for way in ways], names, kind
        )
        labels = [way if isinstance(way, str) else getattr(way, "name", None) for way in ways]
        each = (
            f"{label or 'group'} ({n:,} clusters)" for label, n in zip(labels, counts, strict=True)
        )
        return found, f"clustered ({kind}) by {' and '.join(each)}"


def _ways(cluster: object, source: object) -> list[object]:
    """Read one or two ways of clustering, each a name, an expression or an array."""
    ways = [cluster]
    if isinstance(cluster, str) and not (
        isinstance(source, MemorySource) and cluster in source.table
    ):
        if "+" in cluster or "~" in cluster:  # R's ~ firm + year
            ways = list(formula_terms("~" + cluster.strip().removeprefix("~")))
    elif isinstance(cluster, pd.DataFrame):
        ways = [column for _, column in cluster.items()]
    elif isinstance(cluster, list | tuple) and len(cluster) <= 3:
        ways = list(cluster) if all(isinstance(way, Sized) for way in cluster) else ways
    if not 1 <= len(ways) <= 2:
        raise GlmkitError(f"cluster= takes one or two groupings; got {len(ways)}.")
    return ways


def _clusters(way: Any, rows: MemorySource, scope: Any) -> sandwich.Clusters:
    """Find the cluster of each row used."""
    table, used = rows.table, rows.rows
    if not isinstance(way, str) and used is not None and np.shape(way) == used.shape:
        table, used = as_table(pd.DataFrame(index=rows.index)), None
    if isinstance(way, str) and way not in table and ":" in way:
        way = f"interaction({', '.join(way.split(':'))})"
    if isinstance(way, str) and way in table:
        value = table.column(way)  # IDs may well be numbers held as text
    else:
        value = per_row(way, table, scope, "cluster")
    chosen = slice(None) if used is None else used
    if lacking := np.count_nonzero(missing(value)[chosen]):
        raise DataError(
            f"{way if isinstance(way, str) else 'cluster='} is missing in {lacking:,} of the rows "
            "used, so they have no cluster. Fill it in, or fit without those rows."
        )
    if isinstance(value, Factor) or value.values.ndim > 1:
        factor = as_factor(value)
        hashes = pd.util.hash_array(np.array(factor.levels, object), categorize=False)
        return sandwich.Clusters(factor.codes[chosen], hashes)
    codes, values = pd.factorize(value.values[chosen])
    whole = values.astype(np.int64)
    # Equal numbers get one key whatever their dtype, and long IDs are not rounded.
    keys = (
        whole
        if values.dtype.kind != "f"
        else np.where(whole == values, whole, values.astype(float).view(np.int64))
    )
    return sandwich.Clusters(codes, pd.util.hash_array(keys))
