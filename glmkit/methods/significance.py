"""Tests within one fit: `anova`, `drop1` and `test`."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from glmkit.core.tails import chi2_tail, f_tail
from glmkit.design import Term, formula_terms, update_formula
from glmkit.errors import GlmkitError, one_of
from glmkit.formula.labels import listing
from glmkit.inference import hypotheses
from glmkit.inference.nested import Submodels, droppable, effects
from glmkit.methods.anova_tables import Tables
from glmkit.methods.comparing import several_fits
from glmkit.methods.covariances import CovarianceMethods
from glmkit.methods.term_tables import marginal_table, single_term_table
from glmkit.report import AnovaTable, Report
from glmkit.report.parts import wrapped
from glmkit.report.results import HypothesisTest

Scope = str | Sequence[str] | None

_TYPES: dict[object, int] = {1: 1, 2: 2, 3: 3, "I": 1, "II": 2, "III": 3}
KINDS = {"wald": "Wald", "score": "Score", "lrt": "Likelihood-ratio"}


class TestMethods(CovarianceMethods):
    """Every sub-model is fitted to the same rows as the fit."""

    def anova(
        self,
        *others: Any,
        test: str | bool | None = None,
        type: int | str = 1,
        vcov: str | None = None,
        cluster: object = None,
        lags: int | None = None,
        progress: bool | None = None,
    ) -> Report:
        """Give the analysis of variance or deviance, for this fit's terms or for several fits.

        Parameters
        ----------
        *others : Fit
            Nested fits to the same rows, to compare with this one in the order given.
        test : {"LRT", "Rao", "Wald", "F", "none"}, optional
            As in R, the default is "F" if the dispersion is estimated, and otherwise "LRT"
            (or "Chisq"). As in car, it is "LRT" for all types 2 and 3 but `lm`'s.
        type : {1, 2, 3}, default 1
            1 adds the terms in order. 2 tests each after all those that do not contain it, and
            3 after all the others, as car's ``Anova`` does.
        vcov, cluster, lags : optional
            Another covariance, as in `vcov`. The tests are then Wald's.
        progress : bool, optional
            Whether slow work shows a bar. The default is the fit's own setting.

        Returns
        -------
        Report

        Examples
        --------
        >>> from glmkit import datasets, glm
        >>> fit = glm("low ~ smoke + ht", datasets.load("birthwt"), family="binomial")
        >>> fit.anova(type=2).to_frame().round(3)
               LR Chisq   Df  Pr(>Chisq)
        smoke     4.858  1.0       0.028
        ht        4.013  1.0       0.045
        """
        kind, model = _TYPES[one_of("type", type, _TYPES)], self._model
        robust = not (vcov is None and cluster is None and lags is None)
        if others:
            if kind != 1 or robust:
                raise GlmkitError("type=, vcov= and cluster= are for the terms of a single fit.")
            return several_fits([self, *others], test)
        default = "Wald" if robust else "LRT" if kind > 1 and not self._LEAST_SQUARES else ""
        tables = Tables.of(model, self._LEAST_SQUARES, test, default)
        if robust and tables.test != "Wald":
            raise GlmkitError('Only test="Wald" can use a robust covariance.')
        covariance, terms = self._covariance(vcov, cluster, lags), effects(model)
        if kind == 3 and (tables.test == "Wald" or self._LEAST_SQUARES):
            terms = list(model.design.terms)
        labels = [term.label for term in terms]
        with self._progress("anova", progress, len(terms), " terms") as bar:
            fits = Submodels(
                model, tables.test, covariance, bar, kind == 1 or tables.test != "Wald"
            )
            if kind == 1:
                return tables.sequential(
                    labels, fits.fit(~model.columns_of(*terms)), fits.sequential()
                )
            return marginal_table(tables, kind, labels, fits.marginal(terms, kind == 2), covariance)

    def drop1(
        self,
        scope: Scope = None,
        *,
        test: str | None = None,
        k: float = 2,
        progress: bool | None = None,
    ) -> AnovaTable:
        """Fit the model without each term in turn.

        Parameters
        ----------
        scope : str or list of str, optional
            The terms to drop, as a formula or by name. The default is all that no other contains.
        test : {"LRT", "Rao", "Wald", "F"}, optional
            As in R, the default is no test.
        k : float, default 2
            The penalty for each coefficient in the AIC column: log(n) gives BIC.
        progress : bool, optional
            Whether slow work shows a bar. The default is the fit's own setting.

        Returns
        -------
        Report

        Examples
        --------
        >>> from glmkit import datasets, glm_nb
        >>> fit = glm_nb("number ~ treat + age", datasets.load("polyps"))
        >>> fit.drop1(test="LRT").to_frame()["LRT"].round(2).tolist()
        [nan, 9.94, 2.92]
        """
        terms = droppable(self._model) if scope is None else self._terms(scope)
        return self._dropped(terms, test, k, progress)

    def _dropped(
        self, terms: list[Term], test: str | None, k: float, progress: bool | None
    ) -> AnovaTable:
        tables = Tables.of(self._model, self._LEAST_SQUARES, test, "none")
        k = penalty(k)
        with self._progress("drop1", progress, len(terms), " terms") as bar:
            steps = Submodels(self._model, tables.test, progress=bar).marginal(terms)
        return single_term_table(tables, [term.label for term in terms], steps, False, k)

    def _widened(self, scope: str | Sequence[str]) -> str:
        """Write a scope as a whole formula, in which a dot has become this model's terms."""
        if not isinstance(scope, str):
            scope = " + ".join(scope) if isinstance(scope, Sequence) else repr(scope)
        text = scope if "~" in scope else f"~ {scope}"
        return update_formula(self.formula, text)

    def _members(self, term: Term) -> frozenset[str]:
        return frozenset(self._model.design.variables[v].name for v in term.variables)

    def _terms(self, scope: str | Sequence[str]) -> list[Term]:
        """Find terms by their labels or from a formula, in which b:a is a:b."""
        terms = effects(self._model)
        by_label, found = {term.label: term for term in terms}, []
        for text in [scope] if isinstance(scope, str) else scope:
            if text in by_label:
                found.append(by_label[text])
                continue
            for label, names in formula_terms(self._widened(text)).items():
                same = [t for t in terms if self._members(t) == names]
                if not same:
                    raise GlmkitError(
                        f"The model has no term {label!r}. It has {listing(by_label, 20)}."
                    )
                found += same
        return list(dict.fromkeys(found))

    def test(
        self,
        hypothesis: Any,
        rhs: Any = None,
        *,
        kind: str = "wald",
        vcov: str | None = None,
        cluster: object = None,
        lags: int | None = None,
    ) -> HypothesisTest:
        """Test linear hypotheses about the coefficients, all together.

        Parameters
        ----------
        hypothesis : str, list of str, dict or matrix
            Equations in the coefficients' names, such as ``"a = 0, b - 2*c = 1"``; values by
            name; or a matrix L with a column for each coefficient, for L b = rhs.
        rhs : array, optional
            The right side of a matrix. The default is zeros.
        kind : {"wald", "score", "lrt"}, default "wald"
            For `lm` all three are the F test. For other fits they are chi-squared tests.
        vcov, cluster, lags : optional
            Another covariance for Wald's test, as in `vcov`.

        Returns
        -------
        Report
            With the attributes ``statistic``, ``df`` and ``p``.

        Examples
        --------
        >>> from glmkit import datasets, glm
        >>> fit = glm("low ~ smoke + ht", datasets.load("birthwt"), family="binomial")
        >>> result = fit.test("smoke = ht", kind="lrt")
        >>> round(result.statistic, 3), result.df, round(result.p, 3)
        (0.574, 1, 0.449)
        """
        model = self._model
        kind = one_of("kind", "score" if kind == "Rao" else kind, KINDS)
        claim = hypotheses.read_hypothesis(hypothesis, rhs, model.design.names)
        covariance = self._covariance(vcov, cluster, lags)
        if covariance.label is not None and kind != "wald":
            raise GlmkitError('Only kind="wald" can use a robust covariance.')
        size = hypotheses.statistic(model, claim, kind, covariance)
        df = len(claim.matrix)
        left, notes = model.df_residual, []
        columns: dict[str, list[float]] = {"Res.Df": [left + df, left]}
        if self._LEAST_SQUARES and covariance.label is None:
            change = size * self.dispersion
            columns |= {"RSS": [self.deviance + change, self.deviance], "Df": [math.nan, df]}
            columns["Sum of Sq"] = [math.nan, change]
        columns["Df"] = [math.nan, df]
        name, size = ("F", size / df) if self._LEAST_SQUARES else ("Chisq", size)
        p = float(f_tail(size, df, left) if self._LEAST_SQUARES else chi2_tail(size, df))
        columns |= {name: [math.nan, size], f"Pr(>{name})": [math.nan, p]}
        if covariance.label is not None:
            notes.append(f"Covariance: {covariance.label}.")
        elif kind != "wald":
            notes.append(f"{KINDS[kind]} test.")
        if np.isnan(size) and kind == "wald":
            notes.append(
                "Note: there is no Wald test, as an estimate is infinite or its covariance is "
                'singular (too few clusters?). Try kind="lrt".'
            )
        heading = ["\nLinear hypothesis test:", *claim.describe(model.design.names)]
        heading += ["\nModel 1: restricted model", f"Model 2: {wrapped(self.formula)}\n"]
        return HypothesisTest(
            heading=heading,
            rows=["1", "2"],
            columns=columns,
            notes=notes,
            statistic=size,
            df=df,
            p=p,
        )


def penalty(k: object) -> float:
    if not isinstance(k, Real) or not 0 <= float(k) < math.inf:
        raise GlmkitError(f"k must be a number, 0 or more, such as 2 for AIC; got {k!r}.")
    return float(k)
