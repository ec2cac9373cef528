"""From the ways that a user can name a family to the family, and back to its call."""

from collections.abc import Callable
from functools import lru_cache
from inspect import isfunction

from glmkit.errors import GlmkitError
from glmkit.families.catalogue import (
    Gamma,
    UnknownPower,
    binomial,
    gaussian,
    inverse_gaussian,
    poisson,
    quasi,
    quasibinomial,
    quasipoisson,
    tweedie,
)
from glmkit.families.family import Family
from glmkit.families.links import LINKS

_BY_NAME: dict[str, Callable[[], Family]] = {
    make.__name__.lower(): make
    for make in (
        gaussian,
        binomial,
        poisson,
        Gamma,
        inverse_gaussian,
        quasibinomial,
        quasipoisson,
        quasi,
    )
}
_NEED_A_PARAMETER = {
    "negative_binomial": "family=negative_binomial(theta), or use glm_nb() to estimate theta",
    "tweedie": "family=tweedie(power), such as tweedie(1.5). Only glm() estimates the power",
}


def unknown_power(family: object) -> Family | None:
    """Give the family if it is `tweedie()`, `tweedie` or "tweedie", whose power is to be found."""
    if family is tweedie or (isinstance(family, str) and family.strip().lower() == "tweedie"):
        return tweedie()
    return family if isinstance(family, UnknownPower) else None


def names_family(value: object) -> bool:
    """Tell a family, however it is given, from data."""
    if isinstance(value, str):
        return _key(value) in _BY_NAME | _NEED_A_PARAMETER
    return isinstance(value, Family) or isfunction(value)


def _key(name: str) -> str:
    return name.strip().lower().replace(".", "_")


def as_family(family: object) -> Family:
    """Read a family given as R allows: `binomial`, `binomial()` or "binomial"."""
    family = "tweedie" if isinstance(family, UnknownPower) else family
    if isinstance(family, Family):
        return _first_made(family) if LINKS.get(family.link.name) is family.link else family
    name = family if isinstance(family, str) else getattr(family, "__name__", "")
    key = _key(name)
    if key in _NEED_A_PARAMETER:
        raise GlmkitError(f"The family {name} needs its parameter: write {_NEED_A_PARAMETER[key]}.")
    if key not in _BY_NAME:
        names = ", ".join([*(make.__name__ for make in _BY_NAME.values()), *_NEED_A_PARAMETER])
        raise GlmkitError(f"There is no family {family!r}. Use one of glmkit's: {names}.")
    return _default(key)


@lru_cache
def _first_made(family: Family) -> Family:
    """Give the equal family that has already worked out its bounds, to spare small fits."""
    return family


@lru_cache
def _default(key: str) -> Family:
    return _BY_NAME[key]()


def describe_family(family: Family) -> str:
    """Write the call that makes a family."""
    link, given = family.link, family.arguments
    named = LINKS.get(link.name) is link
    shown = (
        f'"{link.name}"'
        if named
        else link.name
        if link.exponent is None
        else f"power({link.exponent:g})"
    )
    if "variance" in given:
        return f'quasi(link={shown}, variance="{given["variance"]}")'
    name = family.name.replace(".", "_")
    if name.lower() in _BY_NAME:
        return name if link is _default(name.lower()).link else f"{name}(link={shown})"
    rest = "" if link is LINKS["log"] else f", link={shown}"
    if "theta" in given:
        return f"negative_binomial({given['theta']:g}{rest})"
    if "power" in given:
        return f"tweedie({given['power']:g}{rest})"
    return f"tweedie({rest.removeprefix(', ')})"
