"""Predictions for the rows of a block, with their errors and intervals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.core.covariance import Covariance
from glmkit.core.model import Model
from glmkit.core.predictors import combined
from glmkit.core.tails import critical
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.errors import DataError, GlmkitError
from glmkit.families import Family, Link
from glmkit.families.distributions import Normal, is_whole, quantile
from glmkit.families.likelihood import TwoPartFamily
from glmkit.sources.source import MemorySource

Columns = Callable[[Block], dict[Any, Floats]]

_NODES = np.linspace(-4, 4, 33)  # standard errors, for averaging over the estimate's uncertainty
_NODE_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()


def on_response_scale(
    link: Link, bounds: tuple[float, float], eta: Floats, se: Floats, multiplier: float | Floats
) -> dict[str, Floats]:
    """Carry estimates, errors and intervals through the inverse link."""
    with np.errstate(all="ignore"):
        inside = (bounds[0] < eta) & (eta < bounds[1])
        # Past its bounds a link can jump or turn back, unless it is the identity.
        reach = np.where(inside | (link.exponent == 1), multiplier * se, np.nan)
        ends = [eta - reach, eta + reach]
        one, other = (link.inverse(np.where(inside, end.clip(*bounds), end)) for end in ends)
        return {
            "fit": link.inverse(eta),
            "se": se * np.abs(link.means(eta).slope),
            "lower": np.minimum(one, other),
            "upper": np.maximum(one, other),
        }


@dataclass(frozen=True, eq=False)
class Predictions:
    """Makes the functions that give predictions for blocks of one layout."""

    model: Model
    layout: Layout
    covariance: Covariance | None  # None if only the predictions themselves are wanted
    level: float = 0.95

    def of_type(self, kind: str, counts: Sequence[int]) -> Columns:
        """Give one of predict()'s types."""
        family, etas = self.model.family, self.model.etas(self.layout)
        if kind in ("response", "link", "terms"):
            return {"response": self.response, "link": self.link, "terms": self.terms}[kind]()
        assert isinstance(family, TwoPartFamily)
        if kind == "count":
            return self.inverse(family.link)
        if kind == "zero" and family.hurdle:  # pscl's is the mean over the count part's mean
            return self._by_delta_method(TwoPartFamily.share)
        if kind == "zero":
            return self.inverse(family.zero_link, 1)

        def chances(block: Block) -> dict[int, Floats]:
            each = etas(block)
            return {count: family.mass(count, each) for count in counts}

        return chances

    def link(self, part: int = 0) -> Columns:
        """Give the linear predictor of one part of the formula."""
        etas, covariance = self.model.etas(self.layout), self.covariance
        if covariance is None:
            return lambda block: {"fit": etas(block)[part]}
        multiplier = critical(self.level, covariance.df)
        if self.model.design.parts == 1:
            quadratic = covariance.quadratic(self.layout)
            return lambda block: _symmetric(etas(block)[0], quadratic(block), multiplier)
        variance, slopes = self._variance(), np.eye(2)[part, :, None]
        return lambda block: _symmetric(
            etas(block)[part], variance(block, list(slopes)), multiplier
        )

    def inverse(self, link: Link, part: int = 0) -> Columns:
        """Give a part's linear predictor through its inverse link."""
        linear, covariance = self.link(part), self.covariance
        if covariance is None:
            return lambda block: {"fit": link.inverse(linear(block)["fit"])}
        multiplier = critical(self.level, covariance.df)
        bounds = self.model.family.bounds if part == 0 else (-np.inf, np.inf)

        def of(block: Block) -> dict[str, Floats]:
            found = linear(block)
            return on_response_scale(link, bounds, found["fit"], found["se"], multiplier)

        return of

    def response(self) -> Columns:
        """Give the mean."""
        family = self.model.family
        two_parts = isinstance(family, TwoPartFamily)
        return self._by_delta_method(TwoPartFamily.mean) if two_parts else self.inverse(family.link)

    def _by_delta_method(
        self, function: Callable[[TwoPartFamily, Sequence[Floats]], Floats]
    ) -> Columns:
        """Give a positive function of both parts, with limits that are symmetric in its log."""
        family = self.model.family
        etas = self.model.etas(self.layout)
        covariance = self.covariance
        assert isinstance(family, TwoPartFamily)
        if covariance is None:
            return lambda block: {"fit": function(family, etas(block))}
        variance, multiplier = self._variance(), critical(self.level, covariance.df)

        def of(block: Block) -> dict[str, Floats]:
            each = etas(block)
            value = function(family, each)
            se = np.sqrt(variance(block, family.slopes(function, each))) / value
            return on_response_scale(family.link, family.bounds, np.log(value), se, multiplier)

        return of

    def _variance(self) -> Callable[[Block, list[Floats]], Floats]:
        """Make the function that turns slopes in each predictor into a variance."""
        assert self.covariance is not None
        predictors = self.model.predictors(self.layout)
        root, half = map(predictors.expand, self.covariance.factors[:2])
        return lambda block, slopes: (
            2 * np.einsum("ij,ij->i", combined(block, slopes, root), combined(block, slopes, half))
        )

    def new_response(self) -> Columns:
        """Give the mean, with the interval in which one new response should fall."""
        family = self.model.family
        dispersion = self.model.dispersion
        covariance = self.covariance
        assert covariance is not None
        if isinstance(family, TwoPartFamily):
            raise GlmkitError('For the spread of a two-part model\'s counts, use type="prob".')
        self.model.refuse_rates("A prediction interval")
        distribution, means, linear = family.known_distribution, self.response(), self.link()
        multiplier, tail = critical(self.level, covariance.df), (1 - self.level) / 2
        # Widening the estimate and the noise alike allows for an estimated dispersion.
        wider = multiplier / critical(self.level)

        def of(block: Block) -> dict[str, Floats]:
            found, sizes = means(block), np.where(block.sizes > 0, block.sizes, np.nan)
            if isinstance(distribution, Normal):
                reach = multiplier * np.sqrt(found["se"] ** 2 + dispersion / sizes)
                return found | {"lower": found["fit"] - reach, "upper": found["fit"] + reach}
            eta = linear(block)
            se = np.where(np.isinf(eta["fit"]), 0.0, eta["se"] * wider)
            ends = _quantiles(family, eta["fit"], se, sizes, dispersion * wider**2, tail)
            return found | dict(zip(("lower", "upper"), ends, strict=True))

        return of

    def terms(self) -> Columns:
        """Give each term's part of the linear predictor, centred if there is an intercept."""
        model, layout, covariance = self.model, self.layout, self.covariance
        centre, parts = np.array(model.column_means) * model.design.intercept, {}
        for term in (term for term in model.design.terms if term.variables):
            own = model.columns_of(term)
            spread = None
            if covariance is not None:
                columns = np.flatnonzero(own)
                square = covariance.matrix(columns)  # first, as it refuses a term that is too large
                matrix = np.zeros((len(own), 2, len(columns)))
                matrix[columns, 1] = square
                matrix[columns, 0] = np.eye(len(columns))
                spread = [(layout.expand(matrix[:, i]), centre @ matrix[:, i]) for i in (0, 1)]
            coef = model.solution.coef * own
            if (own & model.solution.kept & ~model.solution.regular).any():
                coef = coef * np.nan
            parts[term.label] = layout.expand(coef), float(centre @ coef), spread
        multiplier = 0.0 if covariance is None else critical(self.level, covariance.df)

        def of(block: Block) -> dict[Any, Floats]:
            result: dict[Any, Floats] = {}
            for label, (coef, middle, spread) in parts.items():
                fit = block.times(coef) - middle
                if spread is None:
                    result[label] = fit
                    continue
                squares = [
                    np.einsum("ij,ij->i", *(piece.times(each) - mean for each, mean in spread))
                    for piece in block.pieces(len(spread[0][1]))
                ]
                found = _symmetric(fit, np.concatenate(squares), multiplier)
                result |= {(name, label): values for name, values in found.items()}
            return result

        return of


def _symmetric(estimate: Floats, variance: Floats, multiplier: float) -> dict[str, Floats]:
    se = np.where(np.isfinite(estimate), np.sqrt(variance), np.nan)
    reach = multiplier * se
    return {"fit": estimate, "se": se, "lower": estimate - reach, "upper": estimate + reach}


def _quantiles(
    family: Family, eta: Floats, se: Floats, sizes: Floats, dispersion: float, tail: float
) -> list[Floats]:
    """Give the quantiles of the response, averaged over a normal error in its linear predictor."""
    distribution = family.known_distribution
    low, high = family.bounds
    trials = sizes if family.takes_proportions else np.ones(len(eta))
    if not is_whole(np.nan_to_num(trials)):
        raise DataError(
            "A prediction interval needs whole numbers of trials. Give them as weights=."
        )
    known = np.isfinite(se + sizes) & ~np.isnan(eta) & np.isfinite(family.link.inverse(eta))
    eta, se, sizes, trials = eta[known], se[known], sizes[known], trials[known]
    margin = 1e-12 * (1 + np.abs(eta)) if family.is_bounded else 0.0
    means = [
        family.link.inverse((eta + node * se).clip(low + margin, high - margin)) for node in _NODES
    ]

    def cdf(count: Floats) -> Floats:
        chances = (distribution.cdf(count / trials, mu, sizes, dispersion) for mu in means)
        return np.asarray(sum(w * chance for w, chance in zip(_NODE_WEIGHTS, chances, strict=True)))

    ends = np.full((2, len(known)), np.nan)
    for end, chance in zip(ends, (tail, 1 - tail), strict=True):
        end[known] = (
            quantile(cdf, chance, family.link.inverse(eta) * trials, distribution.discrete) / trials
        )
    return list(ends)


def draws(
    model: Model, source: MemorySource, rng: np.random.Generator, count: int
) -> tuple[Integers, Floats]:
    """Give the position of each observation's row, and count x observations of new responses."""
    model.refuse_rates("simulate()")
    family, etas_of = model.family, model.etas(source.layout)
    places = np.repeat(
        np.arange(len(source.index)), source.values(lambda b: b.occurrences).astype(int)
    )
    etas = [np.concatenate(each)[places] for each in zip(*source.each(etas_of), strict=True)]
    sizes = source.values(lambda block: block.sizes)[places]
    if family.known_distribution.discrete and family.takes_proportions and not is_whole(sizes):
        raise DataError("Simulating binomial data needs whole numbers of trials as the weights.")
    known = np.flatnonzero((sizes > 0) & np.isfinite(family.mean(etas)))
    result, batch = np.full((count, len(places)), np.nan), max(2**17 // len(places), 1)
    for first in range(0, count if known.size else 0, batch):
        rows = np.tile(known, min(batch, count - first))
        drawn = family.draw(rng, [eta[rows] for eta in etas], sizes[rows], model.dispersion)
        result[first : first + batch, known] = drawn.reshape(-1, len(known))
    if source.blocks[0].trials is not None:
        result = np.where(sizes > 0, np.rint(result * sizes), 0.0)
    return places, result
