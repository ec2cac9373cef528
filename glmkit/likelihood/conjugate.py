"""Conjugate models, whose prior, posterior and predictive distributions have closed forms."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from glmkit.arrays import Floats
from glmkit.errors import DataError, GlmkitError


def _check_positive(**parameters: object) -> None:
    for name, value in parameters.items():
        if not isinstance(value, Real) or not 0 < float(value) < math.inf:
            raise GlmkitError(f"{name} must be a positive number; got {value!r}.")


def _amounts(name: str, given: ArrayLike, whole: bool = True) -> Floats:
    try:
        values = np.asarray(given, float)
    except (TypeError, ValueError):
        raise DataError(f"{name} must be numbers; got {given!r}.") from None
    wrong = ~np.isfinite(values) | (values < 0) | (whole & (values != np.floor(values)))
    if wrong.any():
        kind = "whole numbers" if whole else "numbers"
        raise DataError(
            f"{name} holds {values[wrong][0]:g}, but must be {kind}, 0 or more, with none missing."
        )
    return values


def _paired(events: Floats, sizes: Floats, name: str) -> Floats:
    if sizes.ndim and sizes.shape != events.shape:
        raise DataError(
            f"There are {events.size} counts and {sizes.size} {name}. Give one for each, or one "
            "for all."
        )
    return np.broadcast_to(sizes, events.shape)


def _stats() -> Any:
    from scipy import stats  # slow to import

    return stats


@dataclass(frozen=True)
class BetaBinomial:
    """A beta prior for a binomial probability, and the data seen so far.

    Parameters
    ----------
    a, b : float
        The prior's parameters. Its mean is ``a / (a + b)``.

    Examples
    --------
    >>> model = BetaBinomial(7, 19).update(successes=3, trials=10)
    >>> model.posterior.args
    (10.0, 26.0)
    >>> round(float(model.predictive(10).mean()), 3)
    2.778
    """

    a: float
    b: float
    successes: float = 0.0
    failures: float = 0.0

    def __post_init__(self) -> None:
        _check_positive(a=self.a, b=self.b)
        _amounts("successes and failures", [self.successes, self.failures])

    def update(self, successes: ArrayLike, trials: ArrayLike = 1) -> Self:
        """Give the model after more data: counts of successes, each out of its trials.

        Examples
        --------
        >>> BetaBinomial(1, 1).update([1, 0, 1])
        BetaBinomial(a=1, b=1, successes=2.0, failures=1.0)
        """
        events = _amounts("successes", successes)
        sizes = _paired(events, _amounts("trials", trials), "trials")
        if (excess := events > sizes).any():
            raise DataError(
                f"successes holds {events[excess][0]:g}, but trials= is only {sizes[excess][0]:g} "
                "there."
            )
        seen = float(events.sum())
        return replace(
            self,
            successes=self.successes + seen,
            failures=self.failures + float(sizes.sum()) - seen,
        )

    @property
    def prior(self) -> Any:
        """The probability's distribution before any data, from scipy.stats."""
        return _stats().beta(self.a, self.b)

    @property
    def posterior(self) -> Any:
        """The probability's distribution given the data."""
        return _stats().beta(self.a + self.successes, self.b + self.failures)

    def predictive(self, trials: int) -> Any:
        """Give the distribution of the successes in some more trials.

        Examples
        --------
        >>> BetaBinomial(1, 1).predictive(3).pmf([0, 1, 2, 3]).round(2).tolist()
        [0.25, 0.25, 0.25, 0.25]
        """
        return _stats().betabinom(_amounts("trials", trials).astype(int)[()], *self.posterior.args)


@dataclass(frozen=True)
class GammaPoisson:
    """A gamma prior for a Poisson rate, and the data seen so far.

    Parameters
    ----------
    shape, rate : float
        The prior's parameters. Its mean is ``shape / rate``.

    Examples
    --------
    >>> model = GammaPoisson(2, 1).update([3, 5, 2])
    >>> float(model.posterior.mean()), round(float(model.predictive().var()), 3)
    (3.0, 3.75)
    """

    shape: float
    rate: float
    events: float = 0.0
    exposure: float = 0.0

    def __post_init__(self) -> None:
        _check_positive(shape=self.shape, rate=self.rate)
        _amounts("events and exposure", [self.events, self.exposure], whole=False)

    def update(self, counts: ArrayLike, exposure: ArrayLike = 1.0) -> Self:
        """Give the model after more data: counts, each over its exposure.

        Examples
        --------
        >>> GammaPoisson(2, 1).update(7, exposure=2.5)
        GammaPoisson(shape=2, rate=1, events=7.0, exposure=2.5)
        """
        events = _amounts("counts", counts)
        spans = _paired(events, _amounts("exposure", exposure, whole=False), "exposures")
        if (events[spans == 0] > 0).any():
            raise DataError("A positive count has an exposure of 0. Correct it, or leave it out.")
        return replace(
            self,
            events=self.events + float(events.sum()),
            exposure=self.exposure + float(spans.sum()),
        )

    @property
    def prior(self) -> Any:
        """The rate's distribution before any data, from scipy.stats."""
        return _stats().gamma(self.shape, scale=1 / self.rate)

    @property
    def posterior(self) -> Any:
        """The rate's distribution given the data."""
        return _stats().gamma(self.shape + self.events, scale=1 / (self.rate + self.exposure))

    def predictive(self, exposure: float = 1.0) -> Any:
        """Give the distribution of the count over some more exposure: a negative binomial.

        Examples
        --------
        >>> round(float(GammaPoisson(2, 1).predictive(3).mean()), 6)
        6.0
        """
        _check_positive(exposure=exposure)
        rate = self.rate + self.exposure
        return _stats().nbinom(self.shape + self.events, rate / (rate + exposure))
