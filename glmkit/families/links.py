"""Link functions: the map between the mean and the linear predictor."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy import special

from glmkit.arrays import Floats, smallest
from glmkit.errors import GlmkitError

Curve = Callable[[Floats], Floats]

# Means stay this far from 0, so that their squares and reciprocals are still numbers.
# R stops at 2e-16, which caps the deviance of a badly fitted row and moves the maximum.
TINY = 1e-150


class Means(NamedTuple):
    """The inverse link at some linear predictors."""

    mu: Floats
    slope: Floats  # dmu/deta
    tail: Floats | None = None  # 1 - mu, from links that know it without cancellation

    @property
    def rest(self) -> Floats:
        """One minus the mean."""
        return 1 - self.mu if self.tail is None else self.tail


@dataclass(frozen=True)
class Link:
    """A link function. Build one to fit with a link of your own.

    Parameters
    ----------
    name : str
        The name that reports print.
    link : callable
        Maps an array of means to linear predictors. It must be monotone.
    inverse : callable
        Maps an array of linear predictors to means.
    derivative : callable
        The derivative of `inverse`, as a function of the linear predictor.
    mean_range : (float, float), optional
        The means that the link can give.

    Examples
    --------
    >>> import numpy as np
    >>> from glmkit import Link, binomial, glm
    >>> loglog = Link(
    ...     "loglog",
    ...     link=lambda mu: -np.log(-np.log(mu)),
    ...     inverse=lambda eta: np.exp(-np.exp(-eta)),
    ...     derivative=lambda eta: np.exp(-eta - np.exp(-eta)),
    ... )
    >>> fit = glm("y ~ 1", {"y": [0, 1, 1, 1]}, family=binomial(link=loglog))
    >>> fit.fitted.round(4).tolist()
    [0.75, 0.75, 0.75, 0.75]
    """

    name: str
    link: Curve = field(repr=False)
    inverse: Curve = field(repr=False)
    derivative: Curve = field(repr=False)
    mean_range: tuple[float, float] = field(default=(-math.inf, math.inf), repr=False)

    @property
    def exponent(self) -> float | None:
        """The power of the mean that the link is, with 0 for the log; None for other links."""
        return None

    def means(self, eta: Floats) -> Means:
        """Give the means and their slopes, for fitting."""
        return Means(np.asarray(self.inverse(eta), float), np.asarray(self.derivative(eta), float))

    def curvature(self, eta: Floats, means: Means) -> Floats:
        """Give the derivative of the log of the slope."""
        step = 1e-5 * (np.abs(eta) + 1e-2)
        change = self.derivative(eta + step) - self.derivative(eta - step)
        return change / (2 * step * means.slope)


@dataclass(frozen=True)
class _BuiltIn(Link):
    """A link whose mean and slope share their work, and whose curvature is known exactly."""

    fused: Callable[[Floats], Means] = field(kw_only=True, repr=False)
    exact_curvature: Callable[[Floats, Means], Floats] = field(kw_only=True, repr=False)
    power: float | None = field(kw_only=True, repr=False)

    @property
    def exponent(self) -> float | None:
        return self.power

    def means(self, eta: Floats) -> Means:
        return self.fused(eta)

    def curvature(self, eta: Floats, means: Means) -> Floats:
        return self.exact_curvature(eta, means)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BuiltIn) and (self.name, self.power) == (other.name, other.power)

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Callable[..., Link], tuple[object, ...]]:
        return (as_link, (self.name,)) if self.name in LINKS else (power, (self.power,))

    def __repr__(self) -> str:
        return f"Link(name={self.name!r})"


def _built_in(
    name: str,
    link: Curve,
    inverse: Curve,
    means: Callable[[Floats], Means],
    curvature: Callable[[Floats, Means], Floats],
    mean_range: tuple[float, float] = (0.0, 1.0),
    exponent: float | None = None,
) -> Link:
    def slope(eta: Floats) -> Floats:
        return means(eta).slope

    return _BuiltIn(
        name,
        link,
        inverse,
        slope,
        mean_range,
        fused=means,
        exact_curvature=curvature,
        power=exponent,
    )


def _logit_means(eta: Floats) -> Means:
    is_moderate = eta.ndim == 1 and len(eta) <= 8192 and eta.dot(eta) < 345.0**2  # a quick proof
    mu = np.exp(eta if is_moderate else eta.clip(-345.0, 345.0))  # the odds, so far
    rest = mu + 1.0
    mu /= rest
    np.reciprocal(rest, out=rest)
    return Means(mu, mu * rest, rest)


def _symmetric(eta: Floats, smaller: Floats, slope: Floats) -> Means:
    """Give both tails of a symmetric distribution from the smaller one."""
    gap = 1.0 - 2.0 * smaller
    upper = gap * (eta > 0)
    return Means(smaller + upper, slope, smaller + (gap - upper))


def _probit_means(eta: Floats) -> Means:
    low = np.maximum(-np.abs(eta), -26.0)
    return _symmetric(eta, special.ndtr(low), np.exp(-0.5 * low * low) / math.sqrt(2 * math.pi))


def _cauchit_means(eta: Floats) -> Means:
    size = np.minimum(np.abs(eta), 1e70)
    return _symmetric(eta, np.arctan2(1.0, size) / math.pi, 1 / (math.pi * (1 + size * size)))


def _cloglog_means(eta: Floats) -> Means:
    hazard = np.exp(eta.clip(-345.0, 5.84))
    rest = np.exp(-hazard)
    return Means(-np.expm1(-hazard), hazard * rest, rest)


def _log_means(eta: Floats) -> Means:
    mu = np.exp(eta)
    if mu.size and smallest(mu.ravel()) < TINY:  # rare, and the test is much quicker than the cure
        np.maximum(mu, TINY, out=mu)
    return Means(mu, mu)


def _power_means(exponent: float, eta: Floats) -> Means:
    if exponent == 1:
        return Means(eta, np.ones_like(eta))
    mu = eta ** (1 / exponent)
    return Means(mu, mu / (exponent * eta))


def _power_link(name: str, exponent: float) -> Link:
    return _built_in(
        name,
        lambda mu: mu**exponent,
        lambda eta: eta ** (1 / exponent),
        partial(_power_means, exponent),
        lambda eta, _: np.zeros_like(eta) if exponent == 1 else (1 / exponent - 1) / eta,
        (-math.inf if abs(exponent) == 1 else 0.0, math.inf),
        exponent,
    )


LINKS: dict[str, Link] = {
    link.name: link
    for link in (
        _power_link("identity", 1.0),
        _power_link("inverse", -1.0),
        _power_link("1/mu^2", -2.0),
        _power_link("sqrt", 0.5),
        _built_in(
            "log", np.log, np.exp, _log_means, lambda eta, _: np.ones_like(eta), (0, math.inf), 0.0
        ),
        _built_in("logit", special.logit, special.expit, _logit_means, lambda _, m: m.rest - m.mu),
        _built_in(
            "probit", special.ndtri, special.ndtr, _probit_means, lambda eta, _: -eta.clip(-26, 26)
        ),
        _built_in(
            "cloglog",
            lambda mu: np.log(-np.log1p(-mu)),
            lambda eta: -np.expm1(-np.exp(eta)),
            _cloglog_means,
            lambda _, m: 1 - m.slope / m.rest,
        ),
        _built_in(
            "cauchit",
            lambda mu: -np.cos(math.pi * mu) / np.sin(math.pi * np.minimum(mu, 1 - mu)),
            lambda eta: np.arctan2(1.0, -eta) / math.pi,
            _cauchit_means,
            lambda eta, m: -2 * math.pi * eta * m.slope,
        ),
    )
}


def power(exponent: float = 1.0) -> Link:
    """Make the link ``mu ** exponent``, which is the log for an exponent of 0.

    Parameters
    ----------
    exponent : float
        Any finite number.

    Returns
    -------
    Link

    Examples
    --------
    >>> from glmkit import power
    >>> power(1 / 3)
    Link(name='mu^0.333')
    """
    if not isinstance(exponent, Real) or not math.isfinite(exponent):
        raise GlmkitError(f"power() needs a finite number, such as power(1/3); got {exponent!r}.")
    if exponent in (0, 1):
        return LINKS["identity" if exponent else "log"]
    return _power_link(f"mu^{round(exponent, 3):g}", float(exponent))


def as_link(link: object) -> Link:
    """Read a link given as a `Link`, by name, or as the function of that name (`logit`)."""
    if isinstance(link, Link):
        return link
    name = link if isinstance(link, str) else getattr(link, "__name__", None)
    if name not in LINKS:
        raise GlmkitError(
            f"There is no link {link!r}. Use one of {', '.join(map(repr, LINKS))}, "
            "power(p) or a Link of your own."
        )
    return LINKS[name]


def probability_link(link: object) -> Link:
    """Read a link that takes probabilities onto the whole line, as quantiles do."""
    choices = 'link= must be "logit", "probit", "cloglog" or "cauchit"'
    if isinstance(link, str) and link not in LINKS:
        raise GlmkitError(f"{choices}; got {link!r}.")
    found = as_link(link)
    with np.errstate(all="ignore"):
        low, high = found.link(np.array([0.0, 1.0]))
    if not (low == -math.inf and high == math.inf):
        raise GlmkitError(f"{choices}; got {found.name!r}.")
    return found
