"""Predictions for the rows of a block, with their errors and intervals."""

from collections.abc import Callable
from typing import Any

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.core.covariance import Covariance
from glmkit.core.model import Model
from glmkit.core.problem import lacks
from glmkit.core.quantity import Quantities, Quantity
from glmkit.core.tails import critical, criticals
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.errors import DataError
from glmkit.families import Family, Link, as_link
from glmkit.families.distributions import is_whole, quantile
from glmkit.immutable import immutable
from glmkit.sources.source import MemorySource

PredictedColumns = Callable[[Block], dict[Any, Floats]]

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


@immutable
class Predictions:
    """Makes the functions that give predictions for blocks of one layout."""

    model: Model
    layout: Layout
    covariance: Covariance | None  # None if only the predictions themselves are wanted
    level: float = 0.95

    def each(self, quantities: Quantities) -> PredictedColumns:
        """Give one quantity as `fit`, or several under their labels, with any errors."""
        if None in quantities:
            return self.single(quantities[None])
        etas, auxiliary = self.model.etas(self.layout), self.model.solution.auxiliary
        if self.covariance is None:

            def values(block: Block) -> dict[Any, Floats]:
                own = etas(block)
                return {label: each.value(own, auxiliary) for label, each in quantities.items()}

            return values
        singles = {label: self.single(each) for label, each in quantities.items()}
        return lambda block: {
            (name, label): column
            for label, single in singles.items()
            for name, column in single(block).items()
        }

    def single(self, quantity: Quantity) -> PredictedColumns:
        """Give a quantity, with limits that are symmetric on its scale (the delta method)."""
        etas, auxiliary = self.model.etas(self.layout), self.model.solution.auxiliary
        if self.covariance is None:
            return lambda block: {"fit": quantity.value(etas(block), auxiliary)}
        variance = self.model.variance(self.layout, self.covariance)
        multipliers, scale = self.multipliers(), quantity.scale

        def with_limits(block: Block) -> dict[str, Floats]:
            own = etas(block)
            value = quantity.value(own, auxiliary)
            if quantity.predictor is None:
                linear = scale.link(value)
                steepness = scale.means(linear).slope
                slopes = [slope / steepness for slope in quantity.slopes(own, auxiliary)]
            else:
                linear = own[quantity.predictor]
                slopes = list(np.eye(quantity.predictor + 1)[-1, :, None])
            se = np.where(np.isfinite(linear), np.sqrt(variance(block, slopes)), np.nan)
            found = on_response_scale(scale, quantity.bounds, linear, se, multipliers(block))
            return found | {"fit": value}

        return with_limits

    def multipliers(self) -> Callable[[Block], Floats | float]:
        """Make the function that gives t quantiles: each row's own, if contrasts have their df."""
        covariance, level = self.covariance, self.level
        assert covariance is not None
        shared = critical(level, covariance.df)
        # A sandwich's df take a sum over the clusters for each row, and with many matter little.
        if covariance.contrast_df is None or (covariance.label and covariance.df > 100):
            return lambda block: shared
        covariance.df_each(np.ones((1, self.layout.width)))  # settled here, and not on each worker

        def by_row(block: Block) -> Floats:
            df = covariance.df_each(block.sparse())
            return criticals(level, np.where(np.isnan(df), covariance.df, df))

        return by_row

    def new_response(self) -> PredictedColumns:
        """Give the mean, with the interval in which one new response should fall."""
        family = self.model.family
        dispersion = self.model.response_dispersion
        covariance = self.covariance
        assert covariance is not None
        mean = self.model.mean
        if mean.predictor != 0:
            raise lacks(
                "a distribution that one linear predictor fixes",
                'For the spread of new responses, use simulate() or, for counts, type="prob".',
            )
        self.model.require_distribution("A prediction interval")
        distribution, means = family.known_distribution, self.single(mean)
        linear = self.single(Quantity.through(as_link("identity")))
        multiplier, tail = critical(self.level, covariance.df), (1 - self.level) / 2
        # Widening the estimate and the noise alike allows for an estimated dispersion.
        wider, multipliers = multiplier / critical(self.level), self.multipliers()

        def with_spread(block: Block) -> dict[str, Floats]:
            found, sizes = means(block), np.where(block.sizes > 0, block.sizes, np.nan)
            if distribution.is_normal_noise:
                reach = multipliers(block) * np.sqrt(found["se"] ** 2 + dispersion / sizes)
                return found | {"lower": found["fit"] - reach, "upper": found["fit"] + reach}
            eta = linear(block)
            se = np.where(np.isinf(eta["fit"]), 0.0, eta["se"] * wider)
            ends = _quantiles(family, eta["fit"], se, sizes, dispersion * wider**2, tail)
            return found | dict(zip(("lower", "upper"), ends, strict=True))

        return with_spread

    def terms(self) -> PredictedColumns:
        """Give each term's part of the linear predictor, centred if there is an intercept."""
        model, layout, covariance = self.model, self.layout, self.covariance
        centre, parts = np.array(model.column_means) * model.design.intercept, {}
        for term in (term for term in model.terms if term.variables):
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

        def by_term(block: Block) -> dict[Any, Floats]:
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

        return by_term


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
    model.require_distribution("simulate()")
    family, etas_of = model.family, model.etas(source.layout)
    places = np.repeat(
        np.arange(len(source.index)), source.values(lambda b: b.occurrences).astype(int)
    )
    etas = [np.concatenate(each)[places] for each in zip(*source.each(etas_of), strict=True)]
    sizes = source.values(lambda block: block.sizes)[places]
    if family.takes_proportions and family.known_distribution.discrete and not is_whole(sizes):
        raise DataError("Simulating binomial data needs whole numbers of trials as the weights.")
    means = [each.value(etas, model.solution.auxiliary) for each in model.response().values()]
    known = np.flatnonzero((sizes > 0) & np.isfinite(means).all(axis=0))
    result, batch = np.full((count, len(places)), np.nan), max(2**17 // len(places), 1)
    for first in range(0, count if known.size else 0, batch):
        rows = np.tile(known, min(batch, count - first))
        own, shifts = (
            [eta[rows] for eta in etas],
            model.redrawn(source, rng, len(rows) // len(known)),
        )
        if shifts is not None:
            inside = np.nextafter(family.bounds, family.safe_predictor)
            own[0] = (own[0] + shifts[:, places[known]].ravel()).clip(*inside)
        drawn = family.draw(rng, own, sizes[rows], model.response_dispersion)
        result[first : first + batch, known] = drawn.reshape(-1, len(known))
    if source.blocks[0].trials is not None:
        result = np.where(sizes > 0, np.rint(result * sizes), 0.0)
    return places, result
