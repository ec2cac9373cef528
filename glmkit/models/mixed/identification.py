"""Linear mixed models that the data cannot identify, each refused with the reason."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from glmkit.arrays import Floats
from glmkit.design import Grouping
from glmkit.errors import DataError
from glmkit.models.mixed.deviance import Deviance, DevianceAt
from glmkit.solvers.semidefinite import triangle
from glmkit.sources.source import Source

_FLAT = 1e-9  # of a correlation matrix's eigenvalue, or of a share of information
_PROBES = 8


def check_counts(deviance: Deviance, groupings: Sequence[Grouping], source: Source) -> None:
    """Refuse a term with an effect for every observation, and a response with no residual."""
    count, products = deviance.observations, deviance.products
    for index, grouping in enumerate(groupings):
        levels, width = len(grouping.levels), len(grouping.names) if grouping.correlated else 1
        if levels * width >= count:
            levels = _weighted_levels(source, index, levels)
        if levels >= count:
            raise DataError(
                f"The grouping factor {grouping.label} has as many levels ({levels:,}) as there "
                "are observations. With one row a level, its variance cannot be told from the "
                "residual variance. Drop its random term, or use lm()."
            )
        if levels * width >= count:
            raise DataError(
                f"The term for {grouping.label} has {levels * width:,} random effects ({width} in "
                f"each of {levels:,} levels) for {count:,.0f} observations, so its variances "
                "cannot be told from the residual variance. Take a slope out of the term."
            )
    squares = products.square[-1, -1]
    if count <= products.basis.shape[1] or squares <= 1e-29 * products.response_squares:
        raise DataError(
            "The fixed effects fit the response exactly, which leaves no variance for the random "
            "effects or the residual. Check that the response varies, or drop fixed terms."
        )


def _weighted_levels(source: Source, index: int, levels: int) -> int:
    sizes = source.sum(lambda b: np.bincount(b.groupings[index].codes, b.copies, levels))
    return int(np.count_nonzero(sizes))


def check_overlap(point: DevianceAt, groupings: Sequence[Grouping]) -> None:
    """Refuse random effects that the fixed effects can reproduce."""
    owners = _owners(point, groupings)
    marginal, projected, _ = point.traces
    for grouping, before, after in zip(owners, marginal, projected, strict=True):
        if not np.linalg.eigvalsh(after)[0] > _FLAT * before.trace():
            raise DataError(
                f"The fixed effects already give each level of {grouping.label} its own value of "
                "an effect in its random term, which leaves that variance nothing to explain. "
                "Keep it as a fixed or as a random effect, but not as both."
            )


def check_information(point: DevianceAt, groupings: Sequence[Grouping]) -> None:
    """Refuse variances that can change together, and leave the likelihood as it is."""
    information, rng = point.derivatives()[1], np.random.default_rng(0)
    for _ in range(_PROBES):  # average information also depends on the response, so try others
        information = information + _with_other_response(point, rng).derivatives()[1]
    flat = flat_direction(information)
    if flat is None:
        return
    sizes = [len(triangle(len(root))[0]) for root in point.at.roots]
    labels = [grouping.label for grouping in _owners(point, groupings)]
    involved = np.repeat(labels, sizes)[abs(flat) > 1e-3]
    raise DataError(
        f"The data cannot tell apart the variances for {' and '.join(dict.fromkeys(involved))}: "
        "different values give the same likelihood. Two terms may group the rows alike, a slope's "
        "column may never vary within a level, or a level may have too few rows. Drop a term or "
        "a slope."
    )


def no_residual() -> DataError:
    """Make the error for a likelihood that grows without limit as sigma goes to 0."""
    return DataError(
        "The fixed and random effects together fit the response exactly (to six digits), so there "
        "is no residual variance and the likelihood has no maximum. If the response never varies "
        "within a group, keep one row for each group and use lm()."
    )


def flat_direction(information: Floats) -> Floats | None:
    """Give a direction in which there is no information, if there is one."""
    scale = np.sqrt(abs(information.diagonal())).clip(1e-150)
    values, axes = np.linalg.eigh(information / np.outer(scale, scale))
    return axes[:, 0] if values[0] < _FLAT else None


def _owners(point: DevianceAt, groupings: Sequence[Grouping]) -> list[Grouping]:
    """Give the term of each of the search's matrices."""
    terms = zip(groupings, point.deviance.structure.terms, strict=True)
    return [grouping for grouping, term in terms for _ in term.components]


def _with_other_response(point: DevianceAt, rng: np.random.Generator) -> DevianceAt:
    """Add to the response Z b, for some b that has no pattern, and a residual."""
    products = point.deviance.products
    effects = rng.standard_normal(point.deviance.structure.pattern.size)
    crossed = products.random.times(effects)
    scale = np.sqrt(products.square[-1, -1] / (effects @ crossed))
    border, square, shift = (
        products.border.copy(),
        products.square.copy(),
        products.border @ effects,
    )
    border[-1] += scale * crossed
    square[-1] += scale * shift
    square[:, -1] += scale * shift
    has_room = point.deviance.observations > sum(border.shape)  # for a residual beyond [Z X]
    square[-1, -1] += products.square[-1, -1] * (2 if has_room else 1)
    other = replace(products, border=border, square=square)
    return replace(point.deviance, products=other)(point.at)
