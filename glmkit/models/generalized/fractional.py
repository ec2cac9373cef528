"""Binomial fits whose successes are not whole numbers, and which so have no likelihood.

The estimates are still consistent, with sandwich errors (Papke and Wooldridge 1996).
"""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from glmkit.arrays import Mask
from glmkit.core.covariance import Covariance
from glmkit.core.model import Comparison
from glmkit.core.statistics import statistic
from glmkit.design import Design
from glmkit.design.block import Block
from glmkit.errors import DataError
from glmkit.families import Family
from glmkit.inference.sandwich import heteroskedastic
from glmkit.models.generalized.model import Generalized
from glmkit.sources.source import Source

_DECIMALS = np.arange(1, 7)[:, None]

_LIKELY_CAUSE = (
    "If the response is a proportion, give its trials as weights=, or write "
    "cbind(successes, failures). For sampling weights, use svyglm()."
)


def no_likelihood(design: Design, purpose: str) -> DataError:
    """Make the refusal of a fitter that cannot do without whole successes."""
    return DataError(
        f"`{design.response_name}` gives successes that are not whole numbers, so there is no "
        f"likelihood for {purpose}. {_LIKELY_CAUSE}"
    )


def check_successes(source: Source, family: Family) -> Callable[[], bool]:
    """Make the function that tells whether trials or successes are fractional, allowing for
    proportions that were rounded. Asked after the fit, it costs Dask no pass of its own."""
    if not (family.takes_proportions and family.fixed_dispersion):
        return lambda: False

    def fits(block: Block) -> Mask | bool:
        """Try the proportions as they stand, then as rounded to each number of decimals."""
        if block.has_single_trials:
            return True
        used = block.copies > 0
        y, trials = block.y[used], block.prior[used]
        if (np.abs(trials - np.rint(trials)) > 1e-7 * trials).any():
            return False
        gaps = np.abs(y - np.rint(y * trials) / trials) - 1e-7
        if (gaps <= 0).all() and block.trials is not None:
            return True
        units = 10.0**-_DECIMALS
        is_rounded = np.abs(y - np.rint(y / units) * units) <= 1e-7
        by_rounding = (is_rounded & (gaps <= units / 2)).all(axis=1) & (block.trials is None)
        return np.append((gaps <= 0).all(), by_rounding)

    if source.is_in_memory:
        return lambda: not np.count_nonzero(source.sum(fits, operator.and_))
    found = source.later(fits, operator.and_)
    return lambda: not np.count_nonzero(found())


class FractionalBinomial(Generalized):
    """Its errors are robust by default, and its tests are Wald's."""

    kind = "fractional binomial"
    comparison = Comparison.WALD
    default_interval = "wald"

    @statistic
    def loglik(self) -> float:
        return math.nan

    @statistic
    def robust_covariance(self) -> Covariance:
        with self.problem.source.working(), np.errstate(all="ignore"):
            return replace(heteroskedastic(self.for_scores("HC1"), "HC1"), label="robust (HC1)")

    def covariance(self) -> Covariance:
        return self.robust_covariance

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        yield "Note: the successes are not whole numbers, so there is no likelihood to test by."

    def model_based_notes(self) -> Iterator[str]:
        yield "Note: the model's own errors take the weights for numbers of trials."

    def warnings(self) -> Iterator[str]:
        yield from super().warnings()
        yield (
            f"`{self.design.response_name}` gives successes that are not whole numbers, so the fit "
            f"has robust (HC1) errors and Wald tests. {_LIKELY_CAUSE}"
        )
