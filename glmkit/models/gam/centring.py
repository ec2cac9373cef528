"""Columns that are close to dependent, such as a covariate far from zero beside the intercept.

The search for the smoothness works from X'WX alone, which would lose too many of their digits.
"""

from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Floats, Integers, Mask
from glmkit.design.block import Block
from glmkit.linalg.gram import assemble
from glmkit.linalg.inverse import eliminate, invert
from glmkit.sources.source import Source


@dataclass(frozen=True, eq=False)
class Centring:
    """Takes from some columns what the earlier ones explain, which changes no determinant."""

    columns: Integers
    shifts: Floats  # all columns x these: X @ shifts is added to them

    @classmethod
    def within(cls, source: Source, free: Mask) -> "Centring":
        """Centre those of some independent columns that are stored as numbers.

        A smooth's are left as they are, since its test depends on them.
        """
        layout, free = source.layout, free.copy()
        for term, _ in layout.dense:
            free[term.columns] &= term.smooth is None
        gram = assemble(layout, source.sum(lambda block: block.tables(block.weights)))
        root = invert(gram, free, source, lambda block: block.weights).root
        columns = eliminate(gram, free).columns
        shifts = root / root[columns].diagonal()
        shifts[columns, np.arange(len(columns))] = 0
        stored = np.isin(columns, layout.columns[layout.rows > 0])
        return cls(columns[stored], shifts[:, stored])

    def applied(self, source: Source) -> Source:
        """Give the rows with the centred columns."""
        layout = source.layout
        rows = [layout.rows[layout.columns == column].item() for column in self.columns]
        shifts = layout.expand(self.shifts)

        def centred(block: Block) -> Block:
            numbers = block.numbers.copy()
            numbers[rows] += block.times(shifts).T
            return replace(block, numbers=numbers)

        return source.map(centred)

    def forward(self, coef: Floats) -> Floats:
        """Turn the model's coefficients into those of the centred columns."""
        own = np.eye(len(self.columns)) + self.shifts[self.columns]
        return np.asarray(coef - self.shifts @ np.linalg.solve(own, coef[self.columns]))

    def back(self, values: Floats) -> Floats:
        """Turn their coefficients, or the root of their covariance, into the model's."""
        return values + self.shifts @ values[self.columns]
