"""`glm`: generalized linear models, by maximum likelihood or Firth's method."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glmkit.arrays import Floats
from glmkit.core.covariance import Covariance
from glmkit.core.tails import chi2_tail
from glmkit.errors import GlmkitError
from glmkit.families import Family, FamilyLike, as_family, gaussian
from glmkit.fit import Fit
from glmkit.inference.nested import Submodels, effects
from glmkit.methods.notes import overdispersion_note
from glmkit.methods.summarising import SummaryChoices
from glmkit.models.firth.problem import FirthProblem
from glmkit.preparing import Contrasts, Functions, PerRow, set_up
from glmkit.report import GlmSummary, GlmText, LikelihoodSummary, ProfileCoefficients, Report
from glmkit.solvers.glm import GlmProblem


class GlmFit(Fit):
    """A generalized linear model, as `glm` returns.

    Examples
    --------
    >>> glm("y ~ 1", {"y": [2, 3, 7]}, family="poisson").fitted.round(3).tolist()
    [4.0, 4.0, 4.0]
    """

    _KIND = "glm"

    def _deviance_fields(self) -> dict[str, Any]:
        names = ("null_deviance", "df_null", "deviance", "df_residual", "aic")
        return {name: getattr(self, name) for name in names}

    def _glm_fields(self, choices: SummaryChoices, *notes: str) -> dict[str, Any]:
        return {
            **self._summary_fields(choices, *notes),
            **self._deviance_fields(),
            "family": self.family.name,
            "dispersion": choices.dispersion or self.dispersion,
            "iterations": self.iterations,
            "residuals": self._residual_summary("deviance") if choices.show_residuals else None,
        }

    def _summary(self, choices: SummaryChoices) -> Report:
        notes = overdispersion_note(self._model) if choices.is_default else ()
        return GlmSummary(**self._glm_fields(choices, *notes))

    def _text(self) -> Report:
        fields = self._text_fields() | self._deviance_fields()
        return GlmText(**fields, deleted=self._model.missing)


class FirthFit(GlmFit):
    """A fit by Firth's penalised likelihood, as ``glm(..., method="firth")`` returns.

    Examples
    --------
    >>> fit = glm("y ~ 1", {"y": [0, 0, 0, 0]}, family="binomial", method="firth")
    >>> fit.fitted.round(3).tolist()
    [0.1, 0.1, 0.1, 0.1]
    """

    _KIND = "firth"

    def _statistics(self) -> Floats:
        """Give the penalised likelihood-ratio statistic of each coefficient, then of all terms."""
        model, kept = self._model, self._model.solution.kept

        def compute() -> list[float]:
            fits, each = Submodels(model), np.arange(len(kept))
            sets = [*(each != j for j in each), ~model.columns_of(*effects(model))]
            with self._progress("summary", None, len(sets), " tests") as fits.progress:
                return [fits.step(free, free | True).change for free in sets]

        return np.where(np.append(kept, True), model.recall("penalised tests", compute), np.nan)

    def _p_values(self, covariance: Covariance) -> Floats:
        return (
            chi2_tail(self._statistics()[:-1], 1)
            if covariance.label is None
            else super()._p_values(covariance)
        )

    def _summary(self, choices: SummaryChoices) -> Report:
        if not choices.is_default:
            return super()._summary(choices)
        model = self._model
        *statistics, whole = self._statistics()
        lower, upper = model.recall("profile limits", lambda: self.confint().to_numpy().T.tolist())
        df, p = self.df_null - self.df_residual, self._p_values(choices.covariance)
        coefficients = ProfileCoefficients(
            model.design.names, self.coef.tolist(), self.se.tolist(), statistics, p,
            aliased=~model.solution.kept, lower=lower, upper=upper,
        )  # fmt: skip
        tail = float(chi2_tail(whole, df))
        test = f"Likelihood ratio test={whole:.7g} on {df} df, p={tail:.7g}, n={self.nobs}"
        fields = self._summary_fields(choices)
        fields["coefficients"] = coefficients
        return LikelihoodSummary(
            **fields,
            description=[
                f"Model fitted by Penalized ML: {self.family.name}, {self.family.link.name} link"
            ],
            details=[
                "Limits and p-values are from the profile penalized likelihood.",
                *[test] * (df > 0),
            ],
            loglik=self.loglik,
            df=model.parameters,
            iterations=self.iterations,
        )

    def _remember(self) -> None:
        super()._remember()
        self.summary(1, show_residuals=True)


def glm(
    formula: str,
    data: object = None,
    *,
    family: FamilyLike = gaussian,
    weights: PerRow = None,
    frequency: PerRow = None,
    offset: PerRow = None,
    exposure: PerRow = None,
    subset: PerRow = None,
    contrasts: Contrasts = None,
    start: ArrayLike | dict[str, float] | None = None,
    method: str | None = None,
    functions: Functions = None,
    progress: bool = True,
    threads: int | None = None,
) -> GlmFit:
    """Fit a generalized linear model.

    `weights`, `frequency`, `offset`, `exposure` and `subset` each take an array, or an R
    expression over the data such as ``"1/dist^2"``. Rows with missing values are dropped.

    Parameters
    ----------
    formula : str
        An R formula. A binomial response is 0/1, boolean, two-level text (the second level is
        the event), ``cbind(successes, failures)``, or a proportion with its trials as `weights`.
    data : DataFrame, dict or table, optional
        pandas, polars, Arrow or Dask. Other names are looked up in the caller's variables.
    family : family, default gaussian
        As in R: ``binomial``, ``binomial()``, ``binomial(link="probit")`` or ``"binomial"``.
    weights : array or str, optional
        R's prior weights. They divide a row's variance and do not add observations.
    frequency : array or str, optional
        How many times each row occurs. Every result equals that of repeating the rows.
    offset : array or str, optional
        Added to the linear predictor, like ``offset()`` in the formula.
    exposure : array or str, optional
        Time or population at risk: its log is added to the offset.
    subset : array or str, optional
        The rows to use.
    contrasts : str or dict, optional
        "treatment", "sum", "helmert", "poly" or a matrix, for each named factor.
    start : array or dict, optional
        Coefficients to start from. No fit needs them.
    method : {"ml", "firth"}, optional
        "firth" reduces bias and keeps binomial and Poisson estimates finite under separation.
    functions : dict, optional
        Functions of your own that the formula may call.
    progress : bool, default True
        Whether work that lasts over two seconds shows a bar.
    threads : int, optional
        The default is one for each core, up to 8. Results are identical for any number.

    Returns
    -------
    GlmFit

    Raises
    ------
    GlmkitError
        For input that the model cannot use; `ConvergenceError` if no maximum is found.

    Examples
    --------
    >>> from glmkit import binomial, datasets
    >>> trial = datasets.load("betablocker")
    >>> fit = glm("cbind(Deaths, Total - Deaths) ~ Treatment", trial, family=binomial)
    >>> fit.coef.round(4).to_dict()
    {'(Intercept)': -2.1971, 'TreatmentTreated': -0.2574}
    """
    family = as_family(family)
    if method not in (None, "ml", "firth"):
        raise GlmkitError(f'There is no method {method!r}. Use "ml" (the default) or "firth".')
    if method == "firth":
        _check_firth(family)
    setup = set_up(
        glm, formula, data, family, family=family, weights=weights, frequency=frequency,
        offset=offset, exposure=exposure, subset=subset, contrasts=contrasts, start=start,
        method=method, functions=functions, progress=progress, threads=threads,
    )  # fmt: skip
    if method == "firth":
        return FirthFit(setup.solved(FirthProblem(setup.source, family)), setup.call)
    return GlmFit(setup.solved(GlmProblem(setup.source, family)), setup.call)


def _check_firth(family: Family) -> None:
    if not family.fixed_dispersion or family.is_bounded:
        raise GlmkitError(
            'method="firth" is for the binomial family with the logit, probit, cloglog or cauchit '
            f"link and the Poisson with the log link, not {family.name} with {family.link.name}."
        )
