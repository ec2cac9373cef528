"""The model of `glm(family=tweedie())`, whose power and dispersion maximise the likelihood."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from glmkit.core.model import Comparison, Model
from glmkit.core.summary import SummaryParts, TextParts
from glmkit.errors import GlmkitError
from glmkit.families import Family, Link, tweedie
from glmkit.families.records import restored_link, saved_link
from glmkit.fit import Fit
from glmkit.models.generalized.model import Generalized
from glmkit.models.tweedie.problem import POWERS, TweedieProblem, family_at
from glmkit.preparing import Setup
from glmkit.report import Report


class EstimatedPower(Generalized):
    """The family has the dispersion within it, so the deviance and residuals are scaled."""

    kind = "tweedie"
    comparison = Comparison.LIKELIHOOD

    @property
    def parameter_count(self) -> float:
        return self.solution.df

    @property
    def shown_dispersion(self) -> float:
        return self.shown_parameters()[1].estimate

    @property
    def likelihood_name(self) -> Hashable:
        return self.kind, self.family.link

    def summary(self, parts: SummaryParts) -> Report:
        return Model.summary(self, parts)

    def text(self, parts: TextParts) -> Report:
        return Model.text(self, parts)

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        yield from self._edge_notes()

    def warnings(self) -> Iterator[str]:
        yield from super().warnings()
        yield from (note.replace("Note: the", "The") for note in self._edge_notes())

    def _edge_notes(self) -> Iterator[str]:
        power = self.shown_parameters()[0].estimate
        if power in POWERS:
            advice = "For counts use poisson, quasipoisson or glm_nb()"
            if power > 1.5:
                advice = "If there are no zeros, compare the AICs of tweedie(2) and tweedie(3)"
            yield f"Note: the power is at the edge of its range, {power}. {advice}."

    def saved_family(self) -> dict[str, Any]:
        values = {each.name.lower(): each.estimate for each in self.shown_parameters()}
        return {"link": saved_link(self.family.link), **values}

    @classmethod
    def restored_family(cls, saved: Mapping[str, Any], link: Link | None) -> Family:
        return family_at(saved["power"], saved["dispersion"], restored_link(saved["link"], link))


class TweedieFit(Fit, model=EstimatedPower):
    """A Tweedie model with its power estimated, as ``glm(family=tweedie())`` returns.

    Its `deviance` and residuals are scaled by the `dispersion`, which maximises the likelihood.

    Examples
    --------
    >>> from glmkit import glm
    >>> fit = glm("y ~ 1", {"y": [0, 0, 0, 0.2, 0.9, 1.7, 3.1, 8.4]}, family=tweedie())
    >>> round(fit.power, 2), round(fit.dispersion, 2)
    (1.54, 2.91)
    """

    @property
    def power(self) -> float:
        """The variance is ``dispersion * mu**power``."""
        return self._model.shown_parameters()[0].estimate

    @property
    def power_se(self) -> float:
        """The standard error of the power; NaN at the edge of its range."""
        return self._model.shown_parameters()[0].se

    @property
    def family(self) -> Family:
        """The Tweedie family at the estimated power."""
        return tweedie(self.power, self._model.family.link)


def fit_tweedie(setup: Setup, family: Family) -> TweedieFit:
    """Estimate the power along with the coefficients."""
    if setup.design.groupings:
        raise GlmkitError(
            "With absorbed factors the Tweedie needs its power, as in tweedie(1.5). To estimate "
            "it, write the factors as ordinary terms."
        )
    problem = TweedieProblem(setup.source, family)
    return TweedieFit(setup.solve(EstimatedPower, problem), setup.call)
