"""What shared code hands to a model, which lays it out as R does."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from glmkit.arrays import Floats, Mask
from glmkit.core.covariance import Covariance
from glmkit.errors import GlmkitError
from glmkit.report import Coefficients


@dataclass(frozen=True, eq=False)
class SummaryParts:
    """The parts that all summaries have, and what the user asked for."""

    call: str
    coefficients: Coefficients
    df: Floats  # of each coefficient's test
    deleted: int
    notes: tuple[str, ...]
    covariance: Covariance
    dispersion: float | None = None  # if one was given
    show_residuals: bool | None = None

    def fields(self) -> dict[str, Any]:
        """Give the fields of any `Summary`."""
        return {name: getattr(self, name) for name in ("call", "coefficients", "deleted", "notes")}

    def refuse_dispersion(self) -> None:
        """For models that have no dispersion to set."""
        if self.dispersion is not None:
            raise GlmkitError("This model has no dispersion to set. For robust errors use vcov=.")


@dataclass(frozen=True, eq=False)
class TextParts:
    """The parts of the short text that stands for any fit."""

    call: str
    names: Sequence[str]
    estimate: Floats
    aliased: Mask
    notes: tuple[str, ...]

    def fields(self) -> dict[str, Any]:
        """Give the fields of any `FitText`."""
        return dict(vars(self))
