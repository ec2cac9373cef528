"""Tests within one fit: `anova`, `drop1` and `test`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from glmkit.core.model import Comparison, Model
from glmkit.core.tails import f_tail
from glmkit.design import Term, formula_terms, update_formula
from glmkit.errors import GlmkitError, one_of
from glmkit.formula.labels import listing
from glmkit.inference import hypotheses
from glmkit.inference.nested import Submodels, droppable, effects
from glmkit.methods.anova_tables import AnovaBuilder
from glmkit.methods.comparing import models_of, several_fits
from glmkit.methods.covariances import chosen_covariance, table_notes
from glmkit.methods.term_tables import marginal_table, single_term_table
from glmkit.options import AnovaType, HypothesisKind, TermTest, VcovKind
from glmkit.report import AnovaTable, Report
from glmkit.report.parts import wrapped
from glmkit.report.results import HypothesisTest

if TYPE_CHECKING:
    from glmkit.fit import Fit

Scope = str | Sequence[str] | None

_TYPES: dict[object, int] = {1: 1, 2: 2, 3: 3, "I": 1, "II": 2, "III": 3}
KINDS = {"wald": "Wald", "score": "Score", "lrt": "Likelihood-ratio"}


def anova(
    fit: Fit,
    *others: Any,
    test: TermTest | Literal[False] | None = None,
    type: AnovaType | None = None,
    vcov: VcovKind | None = None,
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
    type : {1, 2, 3}, optional
        1 adds the terms in order. 2 tests each after all those that do not contain it, and
        3 after all the others, as car's ``Anova`` does with sum-to-zero contrasts.
        The default is 1, except that `lmer`'s is 3, as in lmerTest.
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
    model = fit._model
    default_kind = 1 if others else model.default_anova
    kind = default_kind if type is None else _TYPES[one_of("type", type, _TYPES)]
    chosen = not (vcov is None and cluster is None and lags is None)
    if others:
        if kind != 1 or chosen:
            raise GlmkitError("type=, vcov= and cluster= are for the terms of a single fit.")
        return several_fits(models_of("anova", [fit, *others]), test)
    if (own := _own_tests(model, test, chosen or kind == 3)) is not None:
        return own
    if not chosen:
        if (test is None or _is_wald(test)) and (own := model.f_tests(kind, effects(model))):
            return own
        model = model.for_comparison(())
    least_squares = model.comparison is Comparison.SQUARES
    default = "Wald" if chosen else "LRT" if kind > 1 and not least_squares else ""
    tables = AnovaBuilder.of(model, test, default)
    if chosen and tables.test != "Wald":
        raise GlmkitError('Only test="Wald" can use a robust covariance.')
    if tables.test == "Wald":
        tables = replace(tables, covariance=chosen_covariance(fit, vcov, cluster, lags))
    with_intercept = kind == 3 and (tables.test == "Wald" or least_squares)
    terms = list(model.terms) if with_intercept else effects(model)
    labels = [term.label for term in terms]
    # Wald's tests need no other fit, though R's sequential table shows their deviances.
    refits = tables.test != "Wald" or (
        kind == 1 and not chosen and model.comparison is not Comparison.WALD
    )
    with fit._progress("anova", progress, len(terms), " terms") as bar:
        fits = Submodels(model, tables.test, tables.covariance, bar, refits)
        if kind == 1 and refits:
            null = fits.fit(~model.columns_of(*terms))
            return tables.sequential(labels, null, fits.sequential())
        if kind == 3:
            return marginal_table(tables, kind, labels, [fits.uncoded(term) for term in terms])
        if kind == 1 and model.refits_in_sequence and not chosen:
            return marginal_table(tables, kind, labels, fits.refitted())
        steps = fits.sequential() if kind == 1 else fits.marginal(terms, respect_margins=True)
        return marginal_table(tables, kind, labels, steps)


def drop1(
    fit: Fit,
    scope: Scope = None,
    *,
    test: TermTest | None = None,
    k: float = 2,
    progress: bool | None = None,
) -> Report:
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
    if (own := _own_tests(fit._model, test, scope is not None)) is not None:
        return own
    terms = droppable(fit._model) if scope is None else find_terms(fit, scope)
    if _is_wald(test) and (own := fit._model.f_tests(2, terms)):
        return own
    return dropped_table(fit, terms, test, k, progress)


def _is_wald(test: object) -> bool:
    """A model's own F tests are Wald's, and answer to either name."""
    return str(test).lower() in ("f", "wald")


def _own_tests(model: Model, test: object, has_options: bool) -> Report | None:
    own = model.term_tests()
    if own is not None and (has_options or test not in (None, "Wald", "Chisq", "F")):
        raise GlmkitError(
            "This kind of model has one table of tests, of each term given all the others. Call "
            "anova() with no arguments, or give it another fit to compare."
        )
    return own


def dropped_table(
    fit: Fit, terms: list[Term], test: str | None, k: float, progress: bool | None
) -> AnovaTable:
    model = fit._model.for_comparison(())
    tables, k = AnovaBuilder.of(model, test, "none"), penalty(k)
    with fit._progress("drop1", progress, len(terms), " terms") as bar:
        refits = model.comparison is not Comparison.WALD
        steps = Submodels(model, tables.test, progress=bar, fits=refits).marginal(terms)
    return single_term_table(tables, [term.label for term in terms], steps, k)


def widened(fit: Fit, scope: str | Sequence[str]) -> str:
    """Write a scope as a whole formula, in which a dot has become this model's terms."""
    if not isinstance(scope, str):
        scope = " + ".join(scope) if isinstance(scope, Sequence) else repr(scope)
    text = scope if "~" in scope else f"~ {scope}"
    return update_formula(fit.formula, text, fit._model.design.parts)


def variables_of(fit: Fit, term: Term) -> frozenset[str]:
    return frozenset(fit._model.design.variables[v].name for v in term.variables)


def find_terms(fit: Fit, scope: str | Sequence[str]) -> list[Term]:
    """Find terms by their labels or from a formula, in which b:a is a:b."""
    terms = effects(fit._model)
    by_label, found = {term.label: term for term in terms}, []
    for text in [scope] if isinstance(scope, str) else scope:
        if text in by_label:
            found.append(by_label[text])
            continue
        for label, names in formula_terms(widened(fit, text)).items():
            same = [t for t in terms if variables_of(fit, t) == names]
            if not same:
                raise GlmkitError(
                    f"The model has no term {label!r}. It has {listing(by_label, 20)}."
                )
            found += same
    return list(dict.fromkeys(found))


def test(
    fit: Fit,
    hypothesis: Any,
    rhs: Any = None,
    *,
    kind: HypothesisKind = "wald",
    vcov: VcovKind | None = None,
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
        For `lm` all three are the same. They are F tests if the dispersion is estimated or the
        errors are clustered, and otherwise chi-squared tests.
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
    model = fit._model
    chosen = one_of("kind", "score" if kind == "Rao" else kind, KINDS)
    claim = hypotheses.read_hypothesis(hypothesis, rhs, model.names)
    covariance = chosen_covariance(fit, vcov, cluster, lags)
    if chosen != "wald":
        if model.comparison is Comparison.WALD:
            raise GlmkitError(f'This test refits, and the model {model.why_wald}. Use kind="wald".')
        if covariance.label is not None:
            raise GlmkitError('Only kind="wald" can use a robust covariance.')
        model = model.for_profile()
    size, df = hypotheses.statistic(model, claim, chosen, covariance), len(claim.matrix)
    df_error = covariance.df_joint(claim.matrix) if chosen == "wald" else model.df_test
    left = model.df_residual if math.isinf(df_error) else df_error
    columns: dict[str, list[float]] = {} if math.isnan(left) else {"Res.Df": [left + df, left]}
    if model.comparison is Comparison.SQUARES and covariance.label is None:
        change = size * fit.dispersion
        columns |= {"RSS": [fit.deviance + change, fit.deviance], "Df": [math.nan, df]}
        columns["Sum of Sq"] = [math.nan, change]
    columns["Df"] = [math.nan, df]
    p = float(f_tail(size / df, df, df_error))
    symbol, size = ("Chisq", size) if math.isinf(df_error) else ("F", size / df)
    columns |= {symbol: [math.nan, size], f"Pr(>{symbol})": [math.nan, p]}
    notes = [] if chosen == "wald" else [f"{KINDS[chosen]} test."]
    notes += table_notes(model, covariance)
    if np.isnan(size) and chosen == "wald":
        notes.append(
            "Note: there is no Wald test, as an estimate is infinite or its covariance is "
            'singular (too few clusters?). Try kind="lrt".'
        )
    heading = ["\nLinear hypothesis test:", *claim.describe(model.names)]
    heading += ["\nModel 1: restricted model", f"Model 2: {wrapped(model.description)}\n"]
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
