"""What ordinal and multinomial fits share: a probability for each level of the response."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Unpack, overload

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.core.model import Model
from glmkit.core.quantity import Quantities, Quantity
from glmkit.core.solution import Solution
from glmkit.core.statistics import statistic
from glmkit.design import Design
from glmkit.design.block import Block
from glmkit.design.layout import Layout
from glmkit.errors import DataError, LimitError, one_of
from glmkit.families import as_link
from glmkit.fit import Fit
from glmkit.inference.typical_values import row_columns
from glmkit.methods.prediction_types import LabelledRows, Options, Uncertain
from glmkit.models.categorical.family import CategoricalFamily
from glmkit.models.categorical.reports import likelihood_ratio_table
from glmkit.options import PredictionType, ResidualType
from glmkit.report import Report
from glmkit.sources.source import Change, MemorySource, Source

_MOST_PLOTTED = 12  # levels


class Categorical(Model):
    """A model for the level in which a row's response falls."""

    default_residuals = "deviance"
    plural: ClassVar[str]  # in the title of a comparison

    @property
    def family(self) -> CategoricalFamily:
        assert isinstance(self.solution.family, CategoricalFamily)
        return self.solution.family

    @statistic
    def outcomes(self) -> list[Any]:
        """The response's levels, as the data has them: numbers stay numbers."""
        return levels_as_given(self.design, self.problem.source)

    def response(self) -> Quantities:
        family, logit = self.family, as_link("logit")

        def chance(level: int) -> Quantity:
            return Quantity(
                lambda etas, _: family.probability(level, etas),
                logit,
                lambda etas, _: family.gradient(level, etas),
            )

        return {outcome: chance(level) for level, outcome in enumerate(self.outcomes)}

    def probabilities(self) -> Callable[[Block], Floats]:
        """Make the function that gives levels x rows for a block of the rows used."""
        family, etas = self.family, self.etas(self.problem.source.layout)
        return lambda block: family.probabilities(etas(block))

    def informative(self, layout: Layout) -> Callable[[Block], Floats]:
        """A row that lacks only some levels still bears on the odds between the others."""
        if self.solution.limit is None:
            return super().informative(layout)
        family, etas = self.family, self.etas(layout)
        return lambda block: (
            block.copies * ((family.probabilities(etas(block)) > 1e-100).sum(axis=0) != 1)
        )

    def residuals(self, kind: str) -> Callable[[Block], Floats]:
        """Each row's squares add up to the deviance, or to Pearson's statistic."""
        kind, probabilities = one_of("type", kind, ("deviance", "pearson")), self.probabilities()
        signs = type(self).residual_signs

        def residuals(block: Block) -> Floats:
            chances, levels = probabilities(block), block.y.astype(np.intp)
            own = np.take_along_axis(chances, levels[None], 0)[0].clip(max=1)
            squares = -2 * np.log(own) if kind == "deviance" else 1 / own - 1
            size = np.where(block.copies > 0, np.sqrt(squares * block.prior), 0.0)
            return size * signs(chances, levels)

        return residuals

    @staticmethod
    def residual_signs(chances: Floats, levels: Any) -> Floats:
        """Say on which side of its fitted distribution each row lies."""
        return np.ones(len(levels))

    def own_plots(self) -> Mapping[str, Callable[[Any], None]]:
        return {"calibration": self._calibration}

    def _calibration(self, ax: Any) -> None:
        from glmkit.plots import figures
        from glmkit.plots.reductions import binned

        source, probabilities = self.problem.source, self.probabilities()
        if not isinstance(source, MemorySource):
            raise DataError("plot() needs its rows in memory. Plot a fit to a sample of the data.")
        if len(self.outcomes) > _MOST_PLOTTED:
            raise LimitError(f"The plot has room for {_MOST_PLOTTED} levels of the response.")
        y, weights = source.values(lambda b: b.y), source.values(lambda b: b.prior * b.copies)
        used, bins = weights > 0, int(np.clip(self.nobs // 20, 3, 10))
        for level, chances in enumerate(np.hstack(source.each(probabilities))[:, used]):
            fitted, share, total, _ = binned(chances, 1.0 * (y[used] == level), weights[used], bins)
            figures.with_bars(ax, fitted, share, 2 * np.sqrt(fitted * (1 - fitted) / total))
        names = list(map(str, self.outcomes))
        figures.legend(ax, ax.containers[-len(names) :], names, str(self.design.response_name))
        figures.guide(ax, 1 / len(names), 1.0, 1 / len(names))
        figures.titles(ax, "Calibration, with ±2 SE", "Fitted probability", "Observed share")

    def comparison_table(
        self, models: Sequence[Model], tests: Mapping[str, Floats], notes: Sequence[str]
    ) -> Report | None:
        formulas = [model.design.formula for model in models]
        residual_df = [model.df_residual for model in models]
        return likelihood_ratio_table(self.plural, formulas, residual_df, tests, notes)


class CategoricalFit(Fit):
    """A fit whose response is one of several levels."""

    _model: Categorical

    if TYPE_CHECKING:  # a response with levels has a column for each

        @property
        def fitted(self) -> pd.DataFrame: ...  # type: ignore[override]

        @overload  # type: ignore[override, no-overload-impl]
        def predict(
            self,
            newdata: LabelledRows = None,
            type: Literal["response"] = ...,
            **options: Unpack[Uncertain],
        ) -> pd.DataFrame: ...
        @overload
        def predict(
            self,
            newdata: LabelledRows = None,
            *,
            type: Literal["class"],
            **options: Unpack[Options],
        ) -> "pd.Series[Any]": ...
        @overload
        def predict(
            self, newdata: object = None, type: PredictionType = ..., **options: Unpack[Uncertain]
        ) -> Any: ...

    def residuals(self, type: ResidualType | None = None) -> Any:
        """Give the residuals of each row used.

        Parameters
        ----------
        type : {"response", "deviance", "pearson"}, default "response"
            Response residuals are a frame, with a column for each level: 1 for the row's own level
            and 0 for the others, less the fitted probability. The others are one number for each
            row, which has a sign only if the levels have an order.

        Returns
        -------
        DataFrame or Series

        Examples
        --------
        >>> from glmkit import multinom
        >>> multinom("y ~ 1", {"y": ["a", "a", "b", "c"]}).residuals().round(2)[:1]
             a     b     c
        0  0.5 -0.25 -0.25
        """
        if one_of("type", type or "response", ("response", "deviance", "pearson")) != "response":
            return super().residuals(type)
        probabilities, outcomes = self._model.probabilities(), self._model.outcomes

        def by_level(block: Block) -> dict[Any, Floats]:
            seen = block.y == np.arange(len(outcomes))[:, None]
            return dict(zip(outcomes, seen - probabilities(block), strict=True))

        return self._model.problem.source.frame(by_level)


def limits_of(
    solution: Solution, layout: Layout, margins: Sequence[Any]
) -> Callable[[Block], list[Floats]]:
    """Make the function that gives each margin's limit in a block's rows, or 0 where it is finite.

    A margin is given by the multiplier of each coefficient.
    """
    separated = replace(solution, probe=None)
    each = [separated.predictor(layout, 0, margin) for margin in margins]

    def limits(block: Block) -> list[Floats]:
        values = (margin(replace(block, layout=layout)) for margin in each)
        return [np.where(np.abs(value) < math.inf, 0.0, value) for value in values]

    return limits


def levels_as_given(design: Design, source: Source) -> list[Any]:
    """Turn the labels of the response's levels back into numbers, if its column holds numbers."""
    assert design.parsed.response is not None
    labels = list(design.response_levels or ())
    names = [
        name for name in row_columns(design, [design.parsed.response]) if name in design.columns
    ]

    def kind(rows: MemorySource) -> str:
        dtype: Any = rows.column(names[0]).dtype
        return str(getattr(dtype, "categories", rows.column(names[0])).dtype.kind)

    if set(labels) == {"FALSE", "TRUE"}:
        return [label == "TRUE" for label in labels]
    if not names or source.portions(kind, max) not in "iuf":
        return labels
    numbers = pd.to_numeric(pd.Series(labels), errors="coerce")
    return labels if numbers.isna().any() or not numbers.is_unique else numbers.tolist()


def level_reader(fitter: str, most: int, design: Design) -> Change:
    """Check the number of levels, and make the function that completes a freshly cut block."""
    check_levels(fitter, most, design.response_levels or ())
    return _with_frequency


def check_levels(fitter: str, most: int, levels: Sequence[str]) -> None:
    if len(levels) < 2:
        raise DataError(
            f"The response is {levels[0]!r} in every row used, and {fitter}() needs at least two "
            "levels. Check subset= and the missing values."
        )
    if len(levels) > most:
        raise LimitError(
            f"The response has {len(levels):,} distinct values, and {fitter}() takes up to {most}. "
            "Group them, as with cut(); for a measurement, use lm() or glm()."
        )


def _with_frequency(block: Block) -> Block:
    if block.frequency is None:
        return block
    return replace(block, weights=block.frequency * (1 if block.weights is None else block.weights))
