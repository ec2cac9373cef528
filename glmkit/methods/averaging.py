"""Averaged predictions: `emmeans` and `marginal_effects`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from glmkit.core.tails import critical, two_sided
from glmkit.design.design import OFFSET_KEYWORDS
from glmkit.design.rows import array_name
from glmkit.errors import GlmkitError, one_of
from glmkit.families import as_link
from glmkit.inference.grid import (
    ReferenceGrid,
    check_columns,
    keyword_means,
    predictor_columns,
    reference_grid,
)
from glmkit.inference.marginal_effects import average_effects
from glmkit.inference.marginal_means import Means
from glmkit.inference.typical_values import labels
from glmkit.methods.covariances import CovarianceMethods
from glmkit.methods.intervals import Names, as_names, covariance_note
from glmkit.methods.pairs import Pairs
from glmkit.report import Table
from glmkit.report import means as layout
from glmkit.report.results import p_values


class AverageMethods(CovarianceMethods):
    """Both work on the data's columns, whatever terms the formula makes of them."""

    def emmeans(
        self,
        specs: Names,
        by: Names = None,
        at: Mapping[str, Any] | None = None,
        *,
        type: str = "response",
        level: float = 0.95,
        offset: float | None = None,
        exposure: float | None = None,
        vcov: str | None = None,
        cluster: object = None,
        lags: int | None = None,
    ) -> layout.MarginalMeans:
        """Give estimated marginal means, as R's emmeans does.

        Other factors, and numbers with only two values, are averaged with equal weights on the
        scale of the link. Other numbers are held at their means.

        Parameters
        ----------
        specs : str or list of str
            The columns whose levels are wanted.
        by : str or list of str, optional
            Columns within whose levels the means are shown and compared.
        at : dict, optional
            The value or values at which to hold a column.
        type : {"response", "link"}, default "response"
        level : float, default 0.95
        offset, exposure : float, optional
            These replace the whole offset: ``exposure=1`` or ``offset=0`` gives rates. As in R, the
            default is the mean of a keyword's offset, and an ``offset()`` at its columns' means.
        vcov, cluster, lags : optional
            Another covariance, as in `vcov`.

        Returns
        -------
        Report
            With ``estimate``, ``se``, ``df``, ``lower`` and ``upper``: NaN where the fit cannot
            estimate a mean. ``.pairs()`` compares the means.

        Examples
        --------
        >>> from glmkit import datasets, glm_nb
        >>> fit = glm_nb("number ~ treat + age", datasets.load("polyps"))
        >>> fit.emmeans("treat", at={"age": 20}).to_frame()["estimate"].round(1).to_dict()
        {'drug': 10.9, 'placebo': 42.7}
        """
        model = self._model
        names, within = self._specs(specs, by)
        linked = one_of("type", type, ("response", "link")) == "link"
        covariance = self._covariance(vcov, cluster, lags)
        # emmeans keeps the t distribution for these families only.
        exact = model.family.name in ("gaussian", "Gamma")
        covariance = replace(covariance, df=model.df_residual if exact else math.inf)
        grid = self._grid([*names, *within], at, offset, exposure)
        with np.errstate(all="ignore"):
            means = Means.on(model, grid, covariance)
            link = as_link("identity") if linked else means.link
            table = means.table(link, level)
        written = {str(name): labels(column) for name, column in grid.cells.items()}
        notes = [f"Results are averaged over the levels of: {', '.join(grid.averaged)}"] * bool(
            grid.averaged
        )
        notes += covariance_note(covariance)
        if np.isnan(table["estimate"]).any():
            notes.append(
                "NA: the mean takes in a cell that has no data. Choose cells with by= or at=."
            )
        scale = [f"Intervals are back-transformed from the {link.name} scale"] * (
            link.name != "identity"
        )
        if linked and means.link.name != "identity":
            notes.append(f"Results are given on the {means.link.name} (not the response) scale.")
        keys = {str(name): list(column) for name, column in grid.cells.items()}
        return layout.MarginalMeans(
            **layout.fields(
                keys, written, within, table, self._mean_name(link.name), covariance.df
            ),
            notes=[*notes, f"Confidence level used: {level:g}", *scale],
            compare=Pairs(means, keys, written, names, within, level, linked, notes),
        )

    def _specs(self, specs: Names, by: Names) -> tuple[list[str], list[str]]:
        names, within = as_names(specs), as_names(by)
        if isinstance(specs, str) and specs not in self._model.design.columns:  # R's ~ a * b | c
            left, _, right = (
                specs.strip().removeprefix("~").replace("*", "+").replace(":", "+").partition("|")
            )
            names, more = (
                [name.strip(" `") for name in side.split("+") if name.strip()]
                for side in (left, right)
            )
            within += more
        names = [name for name in dict.fromkeys(names) if name not in within]
        if not names:
            raise GlmkitError(
                'emmeans() needs a column whose means are wanted, as in emmeans("treat").'
            )
        return names, list(dict.fromkeys(within))

    def _grid(
        self,
        names: Sequence[str],
        at: Mapping[str, Any] | None,
        offset: float | None = None,
        exposure: float | None = None,
    ) -> ReferenceGrid:
        if not isinstance(at, Mapping | None):
            raise GlmkitError('at= takes a dict, such as {"age": [40, 60]}.')
        grid = reference_grid(
            self._model, names, at or {}, keyword_means(self._model, self._arrays())
        )
        if offset is None and exposure is None:
            return grid
        if exposure is not None:
            self.family.check_exposure()
        offset = 0.0 if offset is None else offset
        exposure = 1.0 if exposure is None else exposure
        if not (isinstance(offset, Real) and isinstance(exposure, Real) and exposure > 0):
            raise GlmkitError("offset= takes one number, and exposure= one positive number.")
        total = np.full(len(grid.cells), offset + math.log(exposure))
        return replace(grid, offsets=[total, *grid.offsets[1:]])

    def _arrays(self) -> dict[str, object]:
        """Give the offset and exposure, if they were arrays."""
        design = self._model.design
        given = self._call.keywords
        return {
            k: given[k]
            for k in OFFSET_KEYWORDS
            if design.keywords.get(k) == array_name(k) and k in given
        }

    def _mean_name(self, link: str) -> str:
        family = self.family
        if link == "identity":
            return "emmean"
        rates = family.name in ("poisson", "quasipoisson") and link == "log"
        return "prob" if family.takes_proportions else "rate" if rates else "response"

    def marginal_effects(
        self,
        variables: Names = None,
        *,
        level: float = 0.95,
        vcov: str | None = None,
        cluster: object = None,
        lags: int | None = None,
        progress: bool | None = None,
    ) -> Table:
        """Give average marginal effects on the mean, with errors by the delta method.

        A number gets its slope, averaged over the observations. A factor, or a number with only
        two values, gets the average difference from its first level: for a binomial model, the
        risk difference. Every term that uses the column moves with it.

        Parameters
        ----------
        variables : str or list of str, optional
            The data's columns. The default is all the predictors'.
        level : float, default 0.95
        vcov, cluster, lags : optional
            Another covariance, as in `vcov`.
        progress : bool, optional
            Whether slow work shows a bar. The default is the fit's own setting.

        Returns
        -------
        Report
            With ``contrast``, ``estimate``, ``se``, ``statistic``, ``p``, ``lower`` and ``upper``.

        Examples
        --------
        >>> from glmkit import datasets, glm
        >>> fit = glm("low ~ smoke + age", datasets.load("birthwt"), family="binomial")
        >>> fit.marginal_effects().to_frame()[["contrast", "estimate", "se"]].round(3)
              contrast  estimate     se
        smoke    1 - 0     0.148  0.069
        age      dY/dX    -0.010  0.006
        """
        model, known = self._model, predictor_columns(self._model.design)
        names = as_names(variables) or known
        covariance = self._covariance(vcov, cluster, lags)
        check_columns(model.design, names, known)
        multiplier = critical(level, covariance.df)
        with (
            self._progress("marginal_effects", progress, len(names), " columns") as bar,
            np.errstate(all="ignore"),
        ):
            effects = list(average_effects(model, names, self._arrays(), bar.advance))
            estimate = np.array([effect.estimate for effect in effects])
            gradients = np.reshape(
                [e.gradient for e in effects], (len(effects), len(covariance.inverse.root))
            )
            se = np.where(np.isfinite(estimate), np.sqrt(covariance.variances(gradients)), np.nan)
            statistic = estimate / se
        return Table(
            title="Average marginal effects",
            rows=[effect.term for effect in effects],
            columns={
                "contrast": [effect.contrast for effect in effects],
                "estimate": estimate, "se": se, "statistic": statistic,
                "p": two_sided(statistic, covariance.df),
                "lower": estimate - multiplier * se, "upper": estimate + multiplier * se,
            },
            digits=3,
            formats={"p": p_values},
            notes=[f"Confidence level used: {level:g}", *covariance_note(covariance)],
        )  # fmt: skip
