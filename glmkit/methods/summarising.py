"""`summary`, and the short text that stands for a fit."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from glmkit.core.covariance import Covariance, wald_table
from glmkit.errors import GlmkitError
from glmkit.methods.covariances import CovarianceMethods
from glmkit.methods.intervals import covariance_note
from glmkit.methods.notes import fit_notes
from glmkit.report import Coefficients, Report, Residuals
from glmkit.sources.source import MemorySource


@dataclass(frozen=True)
class SummaryChoices:
    """What the user asked of a summary."""

    covariance: Covariance
    dispersion: float | None  # if one was given
    show_residuals: bool | None

    @property
    def is_default(self) -> bool:
        """Whether the standard errors are the model's own."""
        return self.dispersion is None and self.covariance.label is None

    def refuse_dispersion(self) -> None:
        """For models that have no dispersion to set."""
        if self.dispersion is not None:
            raise GlmkitError("This model has no dispersion to set. For robust errors use vcov=.")


class SummaryMethods(CovarianceMethods):
    """Each kind of fit supplies `_summary` and `_text`."""

    def summary(
        self,
        dispersion: float | None = None,
        *,
        show_residuals: bool | None = None,
        vcov: str | None = None,
        cluster: object = None,
        lags: int | None = None,
    ) -> Report:
        """Summarise the fit as R does.

        Parameters
        ----------
        dispersion : float, optional
            A dispersion to take as known, in place of the family's or the estimated one.
        show_residuals : bool, optional
            Whether to show the residuals' quartiles. As in R, `lm` does and `glm` does not.
        vcov, cluster, lags : optional
            Another covariance for the standard errors, as in `vcov`.

        Returns
        -------
        Report
            It shows R's text; ``to_frame()`` gives the table of coefficients.

        Examples
        --------
        >>> from glmkit import datasets, glm
        >>> fit = glm("number ~ treat", datasets.load("polyps"), family="poisson")
        >>> fit.summary(dispersion=10).to_frame()["Std. Error"].round(3).tolist()
        [0.335, 0.371]
        """
        covariance = self._covariance(vcov, cluster, lags)
        if dispersion is not None:
            if not isinstance(dispersion, Real) or not 0 < dispersion < math.inf:
                raise GlmkitError(f"dispersion must be a positive number; got {dispersion!r}.")
            if covariance.label is not None:
                raise GlmkitError("Robust errors do not use a dispersion. Give one or the other.")
            covariance = Covariance.of(self._model, float(dispersion))
        return self._summary(SummaryChoices(covariance, dispersion, show_residuals))

    def _summary(self, choices: SummaryChoices) -> Report:
        raise NotImplementedError

    def _text(self) -> Report:
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self._text())

    def _repr_html_(self) -> str:
        return self._text()._repr_html_()

    def _summary_fields(self, choices: SummaryChoices, *notes: str) -> dict[str, Any]:
        """Give the fields that all summaries have."""
        model, covariance = self._model, choices.covariance
        test = "z" if math.isinf(covariance.df) else "t"
        table = wald_table(model, covariance)
        if covariance.label is not None and (covariance.diagonal() < 0).any():
            notes = (
                "Note: NaN marks a negative variance, which too few clusters can give.",
                *notes,
            )
        return {
            "call": str(self._call),
            "coefficients": Coefficients(model.design.names, *table, test, ~model.solution.kept),
            "deleted": model.missing,
            "notes": (*covariance_note(covariance), *fit_notes(model), *notes),
        }

    def _text_fields(self) -> dict[str, Any]:
        """Give the fields that all short texts have."""
        model = self._model
        return {
            "call": str(self._call),
            "names": model.design.names,
            "estimate": model.solution.estimates,
            "aliased": ~model.solution.kept,
            "notes": tuple(fit_notes(model)),
        }

    def _likelihood_fields(self) -> dict[str, Any]:
        own = {"loglik": self.loglik, "df": self._model.parameters, "deleted": self._model.missing}
        return self._text_fields() | own

    def _remember(self) -> None:
        """Compute every statistic of the rows that a model without them may be asked for."""
        self.summary(show_residuals=True)
        self._model.remember()

    def _residual_summary(self, kind: str, listed: bool = True) -> Residuals:
        """Give the quartiles or, as R does with up to five degrees of freedom, every residual."""
        model = self._model

        def quartiles() -> list[float]:
            residuals = model.problem.residuals(model.solution, kind)
            return list(map(float, model.problem.source.quantiles(residuals, np.linspace(0, 1, 5))))

        five = model.recall(f"{kind} quartiles", quartiles)
        if self.df_residual > 5 or model.rows is None or not listed:
            return Residuals(five)
        residuals = model.problem.residuals(model.solution, kind)

        def every(rows: MemorySource) -> list[tuple[str, float]]:
            copies = rows.values(lambda block: block.occurrences).astype(int)
            series = rows.series(residuals).repeat(copies)
            return [(str(label), value) for label, value in series.items()]

        labels, values = zip(*model.problem.source.portions(every), strict=True)
        return Residuals(values, labels)


def summary(fit: Any, *arguments: Any, **keywords: Any) -> Report:
    """Summarise a fit, as ``fit.summary(...)`` does.

    Parameters
    ----------
    fit : Fit
    *arguments, **keywords
        Passed on to the fit's `summary`.

    Returns
    -------
    Report

    Examples
    --------
    >>> from glmkit import lm
    >>> fit = lm("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]})
    >>> summary(fit).to_frame()["Estimate"].round(2).tolist()
    [0.0, 1.1]
    """
    if not type(fit).__module__.startswith("glmkit.") or not hasattr(fit, "summary"):
        raise GlmkitError(
            f"summary() needs a fitted model, not a {type(fit).__name__}. "
            "For a data frame, use its describe()."
        )
    report: Report = fit.summary(*arguments, **keywords)
    return report
