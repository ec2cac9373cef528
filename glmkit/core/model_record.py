"""The part of the contract that says what a model prints and saves."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from glmkit.arrays import Mask
from glmkit.core.model_response import ModelResponse
from glmkit.core.summary import SummaryParts, TextParts
from glmkit.families import Family, Link
from glmkit.families.records import restored_family, saved_family
from glmkit.report import LikelihoodSummary, LikelihoodText, Parameter, Report
from glmkit.sources.source import MemorySource


class ModelRecord(ModelResponse):
    """The summary, the notes and warnings, the plots, and the values in a saved file."""

    missing: int

    @property
    def description(self) -> str:
        """What the heading of a test calls it."""
        return self.design.formula

    @property
    def title(self) -> str:
        """What a table of several fits calls it."""
        return self.family.name.partition("(")[0]

    def shown_parameters(self) -> list[Parameter]:
        """Give the single parameters that reports show beside the coefficients."""
        blocks = (block for block in self.solution.parameters if not block.labels)
        return [Parameter(b.name, float(b.estimate[0]), float(b.se[0])) for b in blocks]

    def glance(self) -> dict[str, float]:
        """Give the fit's statistics, under broom's names."""
        return {
            "null.deviance": self.null_deviance,
            "df.null": self.df_null,
            "logLik": self.loglik,
            "AIC": self.criterion(2),
            "BIC": self.criterion(math.log(self.sample_size)),
            "deviance": self.solution.deviance,
            "df.residual": self.df_residual,
            "nobs": self.nobs,
            **{each.name: each.estimate for each in self.shown_parameters()},
        }

    def gather_summary(self) -> None:
        """Take in one pass the sums that the summary would take in several."""

    def summary(self, parts: SummaryParts) -> Report:
        """Lay out the summary."""
        parts.refuse_dispersion()
        return LikelihoodSummary(
            **parts.fields(),
            description=[f"{self.title.capitalize()} model with {self.family.link.name} link"],
            parameters=self.shown_parameters(),
            loglik=self.loglik,
            df=self.parameter_count,
            aic=self.criterion(2),
            iterations=self.solution.iterations,
        )

    def text(self, parts: TextParts) -> Report:
        """Lay out the short text that stands for the fit."""
        return LikelihoodText(
            **parts.fields(),
            parameters=self.shown_parameters(),
            loglik=self.loglik,
            df=self.parameter_count,
            deleted=self.missing,
        )

    def notes(self) -> Iterator[str]:
        """Give what can change a conclusion. It follows the fit into every table."""
        levels = self.design.response_levels
        if levels is not None and self.family.takes_proportions and len(levels) == 2:
            name = self.design.response_name
            yield f'The event is {name} = "{levels[1]}", against "{levels[0]}".'
        if self.solution.limit is not None:
            yield from self.separation_notes()

    def separation_notes(self) -> Iterator[str]:
        """Say that the likelihood is highest at infinity. The fitter also warns of it."""
        assert self.solution.limit is not None
        yield (
            "Note: the likelihood is highest at infinity in "
            f"{', '.join(term.label for term in self.separated)}, where a chance is 0 or 1 in "
            f"{self.solution.limit.rows:.0f} of {self.nobs} observations. "
            "NaN: it can go either way."
        )
        yield from self.reference_notes()
        yield "      Likelihood-ratio tests and profile intervals still hold."

    def separated_by(self, causes: str) -> str:
        """Open the notes of a model whose separated rows are fitted perfectly."""
        limit = self.solution.limit
        assert limit is not None
        return (
            f"Note: the data are separated by {causes}: {limit.rows:.0f} of {self.nobs} "
            "observations are fitted perfectly as estimates go to infinity"
            f"{' (NaN: either way)' if np.isnan(limit.signs).any() else ''}."
        )

    def reference_notes(self) -> Iterator[str]:
        """Say so if a factor's coefficients are all infinite because of its reference level."""
        assert self.solution.limit is not None
        signs, design = self.solution.limit.signs, self.design
        intercepts = {t.part: signs[t.columns.start] for t in design.terms if not t.variables}
        better: dict[int, Mask] = {}  # for each factor, the levels that would do in every equation
        for term in (term for term in design.terms if len(term.variables) == 1):
            (place,), own = term.variables, signs[term.columns]
            factor = design.variables[place]
            has_reference = factor.levels and factor.contrast.kind == "treatment"
            if has_reference and term.part in intercepts and (own != 0).all():
                better[place] = better.get(place, True) & (own == -intercepts[term.part])
        for place, levels in better.items():
            if levels.any():
                factor = design.variables[place]
                named = factor.column_suffixes(True)
                reference = next(level for level in factor.levels or () if level not in named)
                yield (
                    f'      The cause is the reference level, "{reference}". Choose another, as '
                    f'with relevel({factor.name}, ref = "{named[int(levels.argmax())]}").'
                )

    def model_based_notes(self) -> Iterator[str]:
        """Give the doubts about the model's own errors, which robust ones do not share."""
        return iter(())

    def summary_notes(self) -> Iterator[str]:
        """Give the remarks that belong under the summary alone."""
        return iter(())

    def warnings(self) -> Iterator[str]:
        """Give what the fitter warns of, so that a loop over many fits sees it."""
        if self.solution.limit is not None:
            notes = (note.strip().removeprefix("Note: ") for note in self.separation_notes())
            text = " ".join(notes)
            yield text[0].upper() + text[1:]

    def own_plots(self) -> Mapping[str, Callable[[Any], None]]:
        """Give, by name, what draws each of its own plots on some axes. They are the default."""
        return {}

    def panels(self, source: MemorySource, rng: np.random.Generator) -> Any:
        """Give what draws the diagnostic plots, if the usual `Panels` would not be valid."""
        return None

    def saved(self) -> dict[str, Any]:
        """Give the numbers that a file holds beside the design, solution and statistics."""
        return {}

    def restored(self, saved: Mapping[str, Any]) -> Self:
        """Complete a loaded model with what `saved` gave."""
        return self

    def saved_family(self) -> dict[str, Any]:
        """Describe the family for a file."""
        return saved_family(self.family)

    @classmethod
    def restored_family(cls, saved: Mapping[str, Any], link: Link | None) -> Family:
        """Undo `saved_family`. `link` is the user's own, if one was passed to `load`."""
        return restored_family(saved, link)
