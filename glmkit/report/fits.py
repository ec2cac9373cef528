"""The short text that stands for a fit, as R's ``print(fit)``."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmkit.arrays import Mask
from glmkit.report.base import Printout, note_lines
from glmkit.report.grid import Element, named_vector
from glmkit.report.numbers import Numbers, format_number, format_numbers, format_rounded
from glmkit.report.parts import DIGITS, call_lines, deleted_lines, format_df, with_na
from glmkit.report.summaries import Parameter, known
from glmkit.report.tables import frozen


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class FitText(Printout):
    """A call and its estimates, as R prints a linear model.

    NaN prints as NA; if `aliased` is given, only in the places that it marks.
    """

    call: str
    names: Sequence[str]
    estimate: Numbers
    aliased: Sequence[bool] | Mask | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", tuple(self.names))
        object.__setattr__(self, "estimate", frozen(self.estimate, float))

    def blocks(self) -> Iterator[Element]:
        yield from call_lines(self.call)
        yield from self._estimate_blocks()
        yield from note_lines(self.notes, after_blank=True)

    def _estimate_blocks(self) -> Iterator[Element]:
        if not self.names:
            yield "No coefficients\n"
            return
        missing = np.isnan(self.estimate) if self.aliased is None else np.asarray(self.aliased)
        known_cells = format_numbers(np.where(missing, 0, self.estimate), DIGITS)
        yield "Coefficients:"
        yield named_vector(self.names, with_na(known_cells, missing), gap=2)
        yield ""

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame({"Estimate": np.array(self.estimate)}, index=list(self.names))


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class GlmText(FitText):
    """A generalized linear model in short. An `aic` of None or NaN prints as NA."""

    null_deviance: float
    df_null: float
    deviance: float
    df_residual: float
    aic: float | None
    deleted: int = 0

    def blocks(self) -> Iterator[Element]:
        yield f"\nCall:  {self.call}\n"
        yield from self._estimate_blocks()
        if not self.names:
            yield ""
        yield (
            f"Degrees of Freedom: {format_df(self.df_null)} Total (i.e. Null);  "
            f"{format_df(self.df_residual)} Residual"
        )
        yield from deleted_lines(self.deleted)
        yield f"Null Deviance:\t    {format_rounded(self.null_deviance, DIGITS)} "
        yield (
            f"Residual Deviance: {format_rounded(self.deviance, DIGITS)} "
            f"\tAIC: {format_rounded(known(self.aic), DIGITS)}"
        )
        yield from note_lines(self.notes)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class LikelihoodText(FitText):
    """Any other fit by maximum likelihood in short. `df` counts the estimated parameters."""

    parameters: Sequence[Parameter] = ()
    loglik: float
    loglik_label: str = "Log-likelihood"
    df: float
    deleted: int = 0

    def blocks(self) -> Iterator[Element]:
        yield from call_lines(self.call)
        yield from self._estimate_blocks()
        for parameter in self.parameters:
            yield f"{parameter.name}: {format_number(parameter.estimate, DIGITS)}"
        yield f"{self.loglik_label}: {format_number(self.loglik, DIGITS + 1)} on {self.df} Df"
        yield from deleted_lines(self.deleted)
        yield from note_lines(self.notes)
