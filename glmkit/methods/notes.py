"""The notes that follow R's text when a fit needs a word of explanation."""

import math
from collections.abc import Iterator

import numpy as np

from glmkit.core.model import Model
from glmkit.core.tails import chi2_tail
from glmkit.families.distributions import Binomial
from glmkit.families.likelihood import LikelihoodFamily, TwoPartFamily

POISSON_LIMIT = (
    "Note: the counts are not overdispersed, so theta is infinite: this is the Poisson fit."
)


def fit_notes(model: Model) -> Iterator[str]:
    """Say where the maximum lies, if that is anywhere unusual."""
    solution, family = model.solution, model.family
    if solution.limit is not None:
        diverges = solution.limit.signs != 0
        terms = [
            t.label for t in model.design.terms if diverges[t.columns.start : t.columns.stop].any()
        ]
        named = ", ".join([term for term in terms if not term.endswith("(Intercept)")] or terms)
    if solution.limit is not None and model.design.parts > 1:
        yield (
            f"Note: the likelihood is highest at infinity in {named}, where a chance is 0 or 1 "
            f"in {solution.limit.rows:.0f} of {model.nobs} observations. NaN: it can go either way."
        )
        yield "      Likelihood-ratio tests and profile intervals still hold."
    elif solution.limit is not None:
        yield (
            f"Note: the data are separated by {named}: {solution.limit.rows:.0f} of {model.nobs} "
            "observations are fitted perfectly as estimates go to infinity"
            f"{' (NaN: either way)' if np.isnan(solution.limit.signs).any() else ''}."
        )
        yield (
            "      Likelihood-ratio tests and profile intervals still hold. "
            'For finite estimates use method="firth" in a binomial or Poisson glm().'
        )
    if isinstance(family, TwoPartFamily) and family.hurdle and math.isnan(model.pearson):
        yield (
            "Note: some rows are unlike any with a positive count, as in a level that has only "
            "zeros, so their means and residuals are NaN."
        )
    if solution.pearson == 0 and model.df_residual > 0 and solution.limit is None:
        yield "Note: the fit is exact, so there is no error against which to test."
    if solution.on_boundary and isinstance(family, LikelihoodFamily):
        yield (
            "Note: rho has gone to 1, as each row's trials are all alike."
            if family.takes_proportions
            else "Note: theta has gone to 0, where counts follow a logarithmic series. Theta and "
            "the count part's intercept mean nothing there; the other results hold."
        )
    elif solution.on_boundary:
        yield (
            f"Note: the maximum is on the boundary of the means that the {family.link.name} link "
            "allows, so Wald tests are unreliable. Use confint() and likelihood-ratio tests."
        )


def overdispersion_note(model: Model) -> Iterator[str]:
    """Name the remedies if a Poisson or grouped binomial fit is clearly overdispersed."""
    family, df = model.family, model.df_residual
    if not family.fixed_dispersion or model.solution.extra is not None or df <= 0:
        return
    grouped = isinstance(family.distribution, Binomial)
    if grouped and model.is_binary:
        return
    if model.pearson > 1.5 * df and chi2_tail(model.pearson, df) < 1e-3:
        remedies = "quasibinomial or glm_betabin()" if grouped else "quasipoisson or glm_nb()"
        yield (
            f"Note: overdispersed (Pearson chi-squared / df = {model.pearson / df:.3g}), so these "
            f'standard errors are too small. Try family={remedies}, or vcov="HC3".'
        )
