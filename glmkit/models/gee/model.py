"""A marginal model for clustered rows. It has a mean and a robust covariance, and no likelihood."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.covariance import Covariance
from glmkit.core.model import Comparison
from glmkit.core.statistics import statistic
from glmkit.core.summary import SummaryParts, TextParts
from glmkit.design.block import Block
from glmkit.errors import GlmkitError
from glmkit.inference import few_clusters
from glmkit.inference.cluster_sandwich import within_groups
from glmkit.models.gee.problem import GeeProblem, GeeSolution
from glmkit.models.gee.summary import GeeSummary, GeeText, SquaredWald
from glmkit.models.generalized.model import Generalized
from glmkit.report import Parameter, Report


class Marginal(Generalized):
    """Its groupings are the ids and, if the correlation needs them, the waves."""

    kind = "gee"
    comparison = Comparison.WALD
    default_interval = "wald"
    default_residuals = "pearson"
    refits_in_sequence = True
    default_plots = ("residuals", "scale_location")

    @property
    def _solved(self) -> tuple[GeeProblem, GeeSolution]:
        problem, solution = self.problem, self.solution
        assert isinstance(problem, GeeProblem)
        assert isinstance(solution, GeeSolution)
        return problem, solution

    @statistic
    def corstr(self) -> str:
        return self._solved[0].correlation.name

    @statistic
    def scale(self) -> float:
        return self._solved[1].scale

    @statistic
    def alpha(self) -> list[float]:
        return list(map(float, self._solved[1].alpha))

    @statistic
    def alpha_names(self) -> list[str]:
        return list(self._solved[0].correlation.labels())

    @statistic
    def shrinkage(self) -> float:
        return self._solved[1].shrinkage

    @statistic
    def nuisance_errors(self) -> list[float]:
        """The standard errors of the scale and then of alpha."""
        problem, solution = self._solved
        if not solution.scale:
            return [math.nan] * (1 + len(solution.alpha))
        with problem.source.working(), np.errstate(all="ignore"):
            errors = problem.equations(solution).nuisance_errors(solution.scale, solution.alpha)
        if solution.shrinkage < 1:
            errors[1:] = math.nan
        return list(map(float, errors))

    @statistic
    def clusters(self) -> int:
        return self._solved[0].sizes[0]

    @statistic
    def largest_cluster(self) -> int:
        return self._solved[0].sizes[1]

    @statistic
    def qic(self) -> float:
        """Pan's (2001) criterion. As in geepack, the quasi-likelihood has a scale of 1."""
        variance = self.family.variance

        def saturated(block: Block) -> float:
            return float(block.prior @ variance.saturated_quasi(block.y))

        quasi = self.problem.source.sum(saturated) - self.solution.deviance / 2
        return 2 * (self._solved[1].cic - quasi)

    @statistic
    def has_uneven_waves(self) -> bool:
        """Whether AR(1) took as equal some steps between numbers that are not."""
        if not self._solved[0].correlation.uses_lags:
            return False
        times = self.design.groupings[1].levels.columns[0]
        steps = np.diff(times) if times.dtype.kind in "iuf" else np.zeros(0)
        return not np.allclose(steps, steps[:1], atol=0)

    @property
    def dispersion(self) -> float:
        return self.scale

    @property
    def df_test(self) -> float:
        return self.clusters - 1

    @property
    def is_quadratic(self) -> bool:
        return False

    @property
    def likelihood_name(self) -> Hashable:
        return self.kind, self.family.variance, self.family.link, self.corstr, self.clusters

    @statistic
    def robust_covariance(self) -> Covariance:
        """Liang and Zeger's sandwich, which like geepack's has no small-sample factor."""
        inverse, meat, count = self.solution.inverse, self._solved[1].meat, self.clusters
        label = f"clustered by {self._id} ({count:,} clusters), with tests on {count - 1:,} df"
        found = Covariance(inverse, count - 1, half=inverse.root @ meat / 2, label=label)
        found = within_groups(self, found, meat, 0)
        return replace(found, notes=(*found.notes, *few_clusters.pointer(count)))

    @property
    def _id(self) -> str:
        return self.design.groupings[0].label.strip("`")

    def covariance(self) -> Covariance:
        return self.robust_covariance

    def own_sandwich(self, kind: str, cluster: object) -> Covariance:
        if cluster is not None or not kind.startswith("HC"):
            raise GlmkitError(
                'A GEE fit is clustered by its id= already. Give vcov="HC0" to "HC3" alone, or '
                "fit again with another id=."
            )
        if kind in few_clusters.POWERS:
            problem, solution = self._solved
            rows = problem.equations(solution).cluster_rows(solution.alpha)
            return few_clusters.adjusted(rows, solution.inverse, kind, self._id)
        found = self.robust_covariance
        if kind == "HC0":
            return found
        factor = (
            self.clusters / (self.clusters - 1) * (self.nobs - 1) / (self.df_residual or np.nan)
        )
        half: Floats = factor * np.asarray(found.half)
        return replace(found, half=half, label=str(found.label).replace(" by", " (HC1) by", 1))

    @property
    def title(self) -> str:
        return f"{super().title} GEE"

    def shown_parameters(self) -> list[Parameter]:
        return self._alpha_parameters() if len(self.alpha) == 1 else []

    def _alpha_parameters(self) -> list[Parameter]:
        return list(map(Parameter, self.alpha_names, self.alpha, self.nuisance_errors[1:]))

    def glance(self) -> dict[str, float]:
        return {
            "df.residual": self.df_residual,
            "n.clusters": self.clusters,
            "max.cluster.size": self.largest_cluster,
            **({"alpha": self.alpha[0]} if len(self.alpha) == 1 else {}),
            "gamma": self.scale,
            "QIC": self.qic,
            "nobs": self.nobs,
        }

    def summary(self, parts: SummaryParts) -> Report:
        parts.refuse_dispersion()
        return GeeSummary(
            **replace(parts, coefficients=SquaredWald(**vars(parts.coefficients))).fields(),
            corstr=self.corstr,
            scale=Parameter("(Intercept)", self.scale, self.nuisance_errors[0]),
            alpha=self._alpha_parameters(),
            clusters=self.clusters,
            largest=self.largest_cluster,
        )

    def text(self, parts: TextParts) -> Report:
        return GeeText(
            **parts.fields(),
            df_null=self.nobs,  # as geepack prints it
            df_residual=self.df_residual,
            corstr=self.corstr,
            scale=self.scale,
            alpha=dict(zip(self.alpha_names, self.alpha, strict=True)),
            clusters=self.clusters,
            largest=self.largest_cluster,
        )

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        if self.shrinkage < 1:
            used = f"{self.shrinkage:.2g} times them" if self.shrinkage else "0"
            yield (
                "Note: the estimates of alpha give no valid correlation matrix, so the fit uses "
                f"{used}. Its errors still hold."
            )

    def model_based_notes(self) -> Iterator[str]:
        yield "Note: these are the naive errors, which take the working correlation to be true."

    def summary_notes(self) -> Iterator[str]:
        if self.has_uneven_waves:
            yield (
                "Note: the waves are unevenly spaced, and AR(1) counts each as one step. To keep "
                "their spacing, give a Categorical whose categories include the unused times."
            )
