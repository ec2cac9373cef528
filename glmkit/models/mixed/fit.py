"""The values and methods that a mixed model has beside those of every fit."""

from dataclasses import replace

from glmkit.arrays import Floats
from glmkit.core.tails import critical
from glmkit.fit import Fit
from glmkit.models.mixed.components import VarianceComponents
from glmkit.models.mixed.effects import RandomEffects
from glmkit.models.mixed.explained import RSquared
from glmkit.models.mixed.model import MixedModel


class MixedFit(Fit, model=MixedModel):
    """A mixed model, as `lmer` and `glmer` return. `coef` holds the fixed effects.

    Examples
    --------
    >>> from glmkit import datasets, glmer
    >>> trial = datasets.load("betablocker")
    >>> deaths = "cbind(Deaths, Total - Deaths) ~ Treatment + (1 | Center)"
    >>> fit = glmer(deaths, trial, family="binomial")
    >>> fit.is_singular, round(fit.icc, 3)
    (False, 0.067)
    """

    _model: MixedModel

    def varcorr(self, interval: bool = False, *, level: float = 0.95) -> VarianceComponents:
        """Give the standard deviations and correlations of the random effects.

        Parameters
        ----------
        interval : bool, default False
            Whether to add profile likelihood intervals, as ``lower`` and ``upper``.
        level : float, default 0.95

        Returns
        -------
        Report
            ``to_frame()`` has lme4's rows and columns, and ``covariances`` holds the matrices.

        Examples
        --------
        >>> from glmkit import datasets, glmer
        >>> trial = datasets.load("betablocker")
        >>> fit = glmer("cbind(Deaths, Total - Deaths) ~ (1 | Center)", trial, family="binomial")
        >>> fit.varcorr(interval=True).to_frame()[["sdcor", "lower", "upper"]].round(2)
           sdcor  lower  upper
        0   0.49   0.35    0.7
        """
        model = self._model
        if not interval:
            return model.components
        key = "components", critical(level)
        if key not in model.profiles:
            with self._progress("varcorr", None, None, " passes"):
                model.profiles[key] = model.problem.component_limits(model.solution, level)
        return replace(model.components, limits=model.profiles[key], level=level)

    def ranef(self) -> RandomEffects:
        """Give the conditional modes of the random effects.

        Returns
        -------
        dict
            A frame for each grouping factor. Its ``se`` holds their conditional errors in the
            same form, ``to_frame()`` gives both in one table, and ``plot()`` draws them.

        Examples
        --------
        >>> from glmkit import datasets, glmer
        >>> trial = datasets.load("betablocker")
        >>> fit = glmer("cbind(Deaths, Total - Deaths) ~ (1 | Center)", trial, family="binomial")
        >>> fit.ranef()["Center"].shape
        (22, 1)
        """
        return RandomEffects(self._model.random, self._errors_of_modes)

    def _errors_of_modes(self, term: int) -> Floats:
        return self._model.errors.of_modes(term)

    @property
    def sigma(self) -> float:
        """The residual standard deviation; a Gamma's coefficient of variation; or else 1."""
        return float(self._model.solution.sigma)

    @property
    def is_singular(self) -> bool:
        """Whether a variance is exactly zero, or some effects are exactly dependent."""
        return any(each.rank < len(each.names) for each in self._model.random.components)

    @property
    def icc(self) -> float:
        """The random effects' share of the variance that the fixed effects leave."""
        _, between, within = self._model.variance_parts
        return between / (between + within)

    @property
    def r_squared(self) -> RSquared:
        """Nakagawa's ``marginal`` and ``conditional`` R-squared, on the link's scale."""
        fixed, between, within = self._model.variance_parts
        total = fixed + between + within
        return RSquared(fixed / total, (fixed + between) / total)
