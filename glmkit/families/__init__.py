"""Links, variances, deviances and likelihoods: row-wise maths only."""

from glmkit.families.catalogue import (
    FamilyLike,
    Gamma,
    LinkLike,
    binomial,
    gaussian,
    inverse_gaussian,
    negative_binomial,
    poisson,
    quasi,
    quasibinomial,
    quasipoisson,
    tweedie,
)
from glmkit.families.family import Family, Working
from glmkit.families.links import Link, Means, as_link, power
from glmkit.families.naming import as_family, describe_family

__all__ = [
    "Family",
    "FamilyLike",
    "Gamma",
    "Link",
    "LinkLike",
    "Means",
    "Working",
    "as_family",
    "as_link",
    "binomial",
    "describe_family",
    "gaussian",
    "inverse_gaussian",
    "negative_binomial",
    "poisson",
    "power",
    "quasi",
    "quasibinomial",
    "quasipoisson",
    "tweedie",
]
