"""`pool`: one fit that stands for the fits to several imputed copies of the data."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.call import Echo
from glmkit.core.covariance import Covariance
from glmkit.core.model import Comparison, Model
from glmkit.core.problem import Problem
from glmkit.core.quantity import Quantities
from glmkit.core.solution import Solution
from glmkit.core.summary import SummaryParts, TextParts
from glmkit.design import Term
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.design.saving import saved_design
from glmkit.errors import GlmkitError
from glmkit.fit import Fit
from glmkit.formula.labels import listing
from glmkit.habits import guided
from glmkit.inference.imputations import Imputations, PooledCovariance, factored
from glmkit.linalg.inverse import Inverse
from glmkit.methods.comparing import models_of
from glmkit.methods.covariances import chosen_covariance
from glmkit.options import VcovKind
from glmkit.report import FitText, PlainTable, Report
from glmkit.report.results import p_values


@dataclass(frozen=True, eq=False)
class Pooled(Model):
    """The copies' model at their mean estimates. It has no rows of its own."""

    imputations: Imputations = field(kw_only=True)
    copies: Sequence[Model] = field(kw_only=True)

    comparison = Comparison.WALD
    default_interval = "wald"
    prediction_types = ("response", "link")

    @property
    def problem(self) -> Problem:
        raise GlmkitError(
            "This needs the rows of one data set, and a pooled fit stands for several. Call it on "
            "each copy's fit. For robust errors, give vcov= or cluster= to pool()."
        )

    @property
    def _one(self) -> Model:
        """One copy's model, for rows in no group, at the pooled estimates."""
        one = self.copies[0].for_means()
        pooled = {name: getattr(self.solution, name) for name in ("coef", "parameters", "family")}
        return replace(one, solution=replace(one.solution, **pooled))

    @property
    def names(self) -> tuple[str, ...]:
        return self.copies[0].names

    @property
    def parametric_count(self) -> int:
        return self.copies[0].parametric_count

    @property
    def response_dispersion(self) -> float:
        return float(np.mean([copy.response_dispersion for copy in self.copies]))

    @property
    def shown_dispersion(self) -> float:
        return float(np.mean([copy.shown_dispersion for copy in self.copies]))

    @property
    def terms(self) -> Sequence[Term]:
        return self.copies[0].terms

    def members(self, term: Term) -> Sequence[Term]:
        return self.copies[0].members(term)

    @property
    def samples(self) -> Sequence[Model]:
        return self.copies

    def etas(self, layout: Layout) -> Callable[[Block], list[Floats]]:
        return self._one.etas(layout)

    def response(self) -> Quantities:
        return self._one.response()

    def ratios_title(self) -> str:
        return self.copies[0].ratios_title()

    @property
    def title(self) -> str:
        return f"pooled {self.copies[0].title}"

    def model_based(self) -> Covariance:
        imputations = self.imputations
        labels = [imputations.complete.label, f"pooled over {imputations.count} imputations"]
        return PooledCovariance(
            self.solution.inverse,
            float(imputations.each(np.eye(len(self.names))).min(initial=math.inf)),
            label=", ".join(filter(None, labels)),
            contrast_df=imputations,
        )

    def notes(self) -> Iterator[str]:
        first = self.copies[0]
        yield from first.notes()
        if self.imputations.complete.label is None:
            yield from first.model_based_notes()

    def glance(self) -> dict[str, float]:
        return {"nimp": len(self.copies), "nobs": self.nobs}

    def summary(self, parts: SummaryParts) -> Report:
        parts.refuse_dispersion()
        table, share = parts.coefficients, self.imputations.missing_share(np.eye(len(self.names)))
        columns = {"estimate": table.estimate, "std.error": table.se, "statistic": table.statistic}
        columns |= {
            "df": parts.df,
            "p.value": table.p,
            "fmi": share + (1 - share) * 2 / (parts.df + 3),
        }
        return PlainTable(
            title=f"Call:\n{parts.call}\n",
            rows=self.names,
            columns=columns,
            digits=4,
            formats={"p.value": p_values},
            notes=["fmi: the fraction of information that is missing.", *parts.notes],
        )

    def text(self, parts: TextParts) -> Report:
        return FitText(**parts.fields())

    def saved(self) -> NoReturn:
        raise GlmkitError(
            "A pooled fit is not saved. Save each copy's fit, and pool the loaded ones."
        )


@dataclass(frozen=True, eq=False)
class _PooledCall(Echo):
    fits: Sequence[Fit] = ()
    errors: dict[str, Any] = field(default_factory=dict)

    def again(self, formula: str, data: object = None, **changes: object) -> Any:
        if data is not None:
            raise GlmkitError(
                "A pooled fit has several data sets. Fit each new one, and pool those."
            )
        return pool([fit.update(formula, **changes) for fit in self.fits], **self.errors)


@guided
def pool(
    fits: Iterable[Fit],
    *,
    vcov: VcovKind | None = None,
    cluster: object = None,
    lags: int | None = None,
) -> Fit:
    """Combine the fits to several imputed copies of the data by Rubin's rules, as mice does.

    Each coefficient has Barnard and Rubin's degrees of freedom, and joint tests are D1.

    Parameters
    ----------
    fits : list of Fit
        Two or more, all of one model.
    vcov, cluster, lags : optional
        Another covariance within each copy, as in `Fit.vcov`.

    Returns
    -------
    Fit
        It has all that needs no rows, such as `summary`, `ratios`, `test`, `table` and `predict`.

    Examples
    --------
    >>> from glmkit import lm
    >>> copies = [{"x": [1, 2, 3, 4, 5], "y": [2, 4, y, 7, 11]} for y in (4, 6, 8)]
    >>> pool(lm("y ~ x", copy) for copy in copies).tidy()[["estimate", "std.error", "df"]].round(2)
       estimate  std.error    df
    0      -0.3       1.30  1.72
    1       2.1       0.37  2.00
    """
    given = list(fits) if isinstance(fits, Iterable) else [fits]
    models = models_of("pool", given)
    _check_alike(models)
    covariances = [chosen_covariance(fit, vcov, cluster, lags) for fit in given]
    estimates = np.array([np.append(m.solution.coef, m.solution.auxiliary) for m in models])
    count, every = len(models), np.arange(estimates.shape[1])
    within = np.mean([covariance.matrix(every) for covariance in covariances], axis=0)
    if not np.isfinite(within).all():
        raise GlmkitError(
            "Some estimates have no standard error, so there is nothing to pool them by."
        )
    between = np.atleast_2d(np.cov(estimates.T)) * (1 + 1 / count)
    first = models[0]
    imputations = Imputations(within, between, count, covariances[0], first.df_residual)
    solution = _mean_solution(first.solution, estimates.mean(axis=0), factored(within + between))
    unknown = dict.fromkeys(("loglik", "null_deviance"), math.nan)
    recorded = unknown | {name: getattr(first, name) for name in ("nobs", "is_binary")}
    design = first.design.without_groupings()
    model = Pooled(
        design, solution, None, first.missing, recorded, imputations=imputations, copies=models
    )
    errors = {"vcov": vcov, "cluster": cluster, "lags": lags}
    return Fit(model, _PooledCall(f"pool of {count} fits of {given[0]._call}", {}, given, errors))


def _mean_solution(first: Solution, means: Floats, inverse: Inverse) -> Solution:
    width, errors, blocks = len(first.coef), np.sqrt(inverse.diagonal()), []
    start = width
    for block in (block for block in first.parameters if block.auxiliary):
        own = slice(start, start := start + len(block.estimate))
        back = block.transform.means(means[own])
        blocks.append(replace(block, estimate=back.mu, se=errors[own] * back.slope))
    family = first.family.with_auxiliary(means[width:])
    fields = family, means[:width], first.kept, first.rank, inverse, math.nan, math.nan, 0
    return Solution(*fields, probe=first.probe, parameters=tuple(blocks))


def _check_alike(models: Sequence[Model]) -> None:
    if len(models) < 2:
        raise GlmkitError("pool() needs the fits to two or more imputed copies of the data.")
    first = models[0]
    learnt = saved_design(first.design)["statistics"]
    for number, model in enumerate(models, 1):
        if model.solution.limit is not None:
            raise GlmkitError(
                f"Fit {number} is separated by {listing(t.label for t in model.separated)}, and "
                'an infinite estimate has no mean. Fit the copies with method="firth".'
            )
        same = [(m.title, m.family.link, m.design.formula, m.names) for m in (first, model)]
        shapes = [(m.solution.kept.tolist(), len(m.solution.auxiliary)) for m in (first, model)]
        if same[0] != same[1] or shapes[0] != shapes[1]:
            raise GlmkitError(
                f"Fits 1 and {number} differ in their model or its parameters. Fit one formula to "
                "each copy, with the same levels in each."
            )
        own = saved_design(model.design)["statistics"]
        if differing := [name for name in learnt if learnt[name] != own.get(name)]:
            raise GlmkitError(
                f"The formula learnt other knots, centres or breaks of {listing(differing)} in "
                f"fits 1 and {number}, so their coefficients mean different things. Write the "
                "numbers out, as in ns(age, knots = c(40, 60), Boundary.knots = c(20, 80))."
            )
