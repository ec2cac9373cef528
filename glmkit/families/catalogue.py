"""The families that R has, under R's names."""

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import TypeAlias

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import GlmkitError
from glmkit.families import distributions
from glmkit.families.family import Family
from glmkit.families.links import Link, as_link
from glmkit.families.tweedie_distribution import Tweedie
from glmkit.families.variances import BinomialVariance, NegativeBinomialVariance, PowerVariance
from glmkit.habits import guided
from glmkit.options import FamilyName, LinkName, VarianceName

LinkLike: TypeAlias = LinkName | Link | Callable[..., object]
FamilyLike: TypeAlias = FamilyName | Family | Callable[[], Family]


# The first means are R's: the digits that R prints depend on its path to the maximum.
def _at_response(y: Floats, weights: Floats | float) -> Floats:
    return y


def _plus_a_tenth(y: Floats, weights: Floats | float) -> Floats:
    return y + 0.1


def _zeros_at_a_tenth(y: Floats, weights: Floats | float) -> Floats:
    return np.where(y == 0, 0.1, y)


def _zeros_at_a_sixth(y: Floats, weights: Floats | float) -> Floats:
    return np.where(y == 0, 1 / 6, y)


def _plus_half_an_event(y: Floats, weights: Floats | float) -> Floats:
    return (weights * y + 0.5) / (weights + 1)


def _inside_unit_interval(y: Floats, weights: Floats | float) -> Floats:
    return np.clip(y, 0.001, 0.999)


def gaussian(link: LinkLike = "identity") -> Family:
    """Make the family for continuous responses with constant variance.

    Parameters
    ----------
    link : str or Link

    Examples
    --------
    >>> gaussian(link="log").link.name
    'log'
    """
    return Family("gaussian", as_link(link), PowerVariance(0), distributions.Normal(), _at_response)


def binomial(link: LinkLike = "logit") -> Family:
    """Make the family for yes/no outcomes and for events out of trials.

    Parameters
    ----------
    link : str or Link

    Examples
    --------
    >>> binomial().link.name
    'logit'
    """
    distribution = distributions.Binomial()
    return Family(
        "binomial", as_link(link), BinomialVariance(), distribution, _plus_half_an_event, True
    )


def poisson(link: LinkLike = "log") -> Family:
    """Make the family for counts whose variance equals their mean.

    Parameters
    ----------
    link : str or Link

    Examples
    --------
    >>> poisson().link.name
    'log'
    """
    distribution = distributions.Counts()
    return Family("poisson", as_link(link), PowerVariance(1), distribution, _plus_a_tenth, True)


def Gamma(link: LinkLike = "inverse") -> Family:
    """Make the family for positive responses with a constant coefficient of variation.

    Parameters
    ----------
    link : str or Link

    Examples
    --------
    >>> Gamma().link.name
    'inverse'
    """
    distribution = distributions.GammaDistribution()
    return Family(
        "Gamma", as_link(link), PowerVariance(2), distribution, _at_response, allows_zero=False
    )


def inverse_gaussian(link: LinkLike = "1/mu^2") -> Family:
    """Make the family for positive responses whose variance grows as the cube of their mean.

    Parameters
    ----------
    link : str or Link

    Examples
    --------
    >>> inverse_gaussian().name
    'inverse.gaussian'
    """
    distribution, variance = distributions.InverseGaussian(), PowerVariance(3)
    return Family(
        "inverse.gaussian", as_link(link), variance, distribution, _at_response, allows_zero=False
    )


def _made_quasi(family: Family) -> Family:
    return replace(family, name=f"quasi{family.name}", distribution=None, fixed_dispersion=False)


def quasibinomial(link: LinkLike = "logit") -> Family:
    """Make the binomial family with its dispersion estimated.

    Parameters
    ----------
    link : str or Link

    Examples
    --------
    >>> quasibinomial().fixed_dispersion
    False
    """
    return _made_quasi(binomial(link))


def quasipoisson(link: LinkLike = "log") -> Family:
    """Make the Poisson family with its dispersion estimated.

    Parameters
    ----------
    link : str or Link

    Examples
    --------
    >>> quasipoisson().fixed_dispersion
    False
    """
    return _made_quasi(poisson(link))


QUASI_VARIANCES = {
    "constant": PowerVariance(0),
    "mu(1-mu)": BinomialVariance(),
    "mu": PowerVariance(1),
    "mu^2": PowerVariance(2),
    "mu^3": PowerVariance(3),
}


def quasi(link: LinkLike = "identity", variance: VarianceName = "constant") -> Family:
    """Make a family from a link and a variance function alone.

    Parameters
    ----------
    link : str or Link
    variance : {"constant", "mu(1-mu)", "mu", "mu^2", "mu^3"}

    Examples
    --------
    >>> quasi("log", variance="mu^2").variance
    PowerVariance(power=2)
    """
    name = str(variance).replace(" ", "")
    if name not in QUASI_VARIANCES:
        raise GlmkitError(
            f"There is no variance {variance!r}. Use one of "
            f"{', '.join(map(repr, QUASI_VARIANCES))}, or tweedie(power) for another power."
        )
    starts = {"constant": _at_response, "mu(1-mu)": _inside_unit_interval}
    start = starts.get(name, _zeros_at_a_tenth)
    family = Family("quasi", as_link(link), QUASI_VARIANCES[name], None, start)
    return replace(family, allows_zero=name != "mu^3", arguments={"variance": name})


@guided
def negative_binomial(theta: float, link: LinkLike = "log") -> Family:
    """Make the family for counts with variance ``mu + mu**2 / theta``, for a known theta.

    As in R, `glm` estimates a dispersion on top of it. Use `glm_nb` to estimate theta instead.

    Parameters
    ----------
    theta : float
        Positive. Infinity gives the Poisson variance.
    link : str or Link

    Examples
    --------
    >>> negative_binomial(2.5).name
    'Negative Binomial(2.5)'
    """
    if not isinstance(theta, Real) or not theta > 0:
        raise GlmkitError(
            f"theta must be a positive number; got {theta!r}. Use glm_nb() to estimate it."
        )
    finite = math.isfinite(theta)
    name = f"Negative Binomial({f'{round(theta, 4):.7g}' if finite else 'Inf'})"
    variance = NegativeBinomialVariance(float(theta)) if finite else PowerVariance(1)
    distribution = distributions.Counts(float(theta))
    given = {"theta": float(theta)}
    return Family(name, as_link(link), variance, distribution, _zeros_at_a_sixth, arguments=given)


class UnknownPower(Family):
    """The Tweedie family before its power is estimated. Its variance is only a start."""


@guided
def tweedie(power: float | None = None, link: LinkLike = "log") -> Family:
    """Make the family with variance ``mu**power``, as for insurance claims or rainfall.

    Parameters
    ----------
    power : float, optional
        0, or at least 1. Between 1 and 2 the response is continuous with exact zeros;
        from 2 up it is positive. Without it, `glm` estimates a power between 1 and 2.
    link : str or Link

    Examples
    --------
    >>> tweedie(1.5).variance
    PowerVariance(power=1.5)
    """
    if power is None:
        return UnknownPower("Tweedie", as_link(link), PowerVariance(1.5), None, _zeros_at_a_tenth)
    if not isinstance(power, Real) or not (power == 0 or 1 <= power < math.inf):
        raise GlmkitError(
            f"No Tweedie distribution has power {power!r}. Use 0 or at least 1; "
            "between 1 and 2, such as tweedie(1.5), allows exact zeros."
        )
    variance = PowerVariance(float(power))
    # At a power of 1 the response lies on multiples of the dispersion, so there is no density.
    known = Tweedie(float(power)) if power > 1 else distributions.Normal() if power == 0 else None
    family = Family("Tweedie", as_link(link), variance, known, _zeros_at_a_tenth)
    return replace(family, allows_zero=power < 2, arguments={"power": float(power)})
