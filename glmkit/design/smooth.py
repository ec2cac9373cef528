"""A smooth term once it has been learnt: how its columns come from its variables."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.splines import Basis, Cubic, ThinPlate

_BASES: dict[str, type[Basis]] = {"cubic": Cubic, "thin plate": ThinPlate}


@dataclass(frozen=True, eq=False)
class Smooth:
    """The product of some bases, centred, and perhaps multiplied by a `by` variable.

    With no bases it is a random effect, whose columns are those of an ordinary term.
    """

    bases: tuple[Basis, ...]
    penalties: Floats  # smoothing parameters x columns: the diagonal of each; 0 if fx = TRUE
    ranges: Floats  # covariates x 2: the least and the greatest value
    means: Floats | None = None  # of the columns; None if the constant is kept instead
    level: int | None = None  # the code of the factor `by` in which this curve applies
    position: int = 0  # in Formula.smooths
    log_volume: float = 0.0  # REML's flat prior depends on scale; less this, its score is mgcv's

    def columns(self, inputs: Floats, out: Floats | None = None) -> Floats:
        """Give columns x rows, from the rows of the covariates and then of any `by`."""
        covariates = len(self.ranges)
        if len(inputs) == covariates:
            return self.curves(inputs, out)
        if self.level is None:
            return np.asarray(np.multiply(self.curves(inputs[:-1]), inputs[-1], out=out))
        out = np.empty((self.penalties.shape[1], inputs.shape[1])) if out is None else out
        rows = np.flatnonzero(inputs[-1] == self.level)
        out.fill(0.0)
        out[:, rows] = self.curves(inputs[:-1, rows])
        return out

    def curves(self, points: Floats, out: Floats | None = None) -> Floats:
        """Give the columns as they are before `by` multiplies them."""
        if len(self.bases) == 1:
            values = self.bases[0](points)
        else:
            values = np.ones((1, points.shape[1]))
            for basis, x in zip(self.bases, points, strict=True):
                margin = basis(x[None])
                values = (values[:, None] * margin).reshape(len(values) * len(margin), len(x))
        if self.means is None:
            return np.positive(values, out=out)
        return np.subtract(values[:-1], self.means[:, None], out=out)

    def totals(self, points: Floats, weights: Floats) -> Floats:
        """Give the weighted sum of each of `curves`, before any centring."""
        if len(self.bases) == 1 and isinstance(self.bases[0], Cubic):
            return self.bases[0].totals(points, weights)
        pieces = (slice(i, i + 8192) for i in range(0, len(weights) or 1, 8192))
        return np.asarray(sum(self.curves(points[:, rows]) @ weights[rows] for rows in pieces))

    def to_json(self) -> dict[str, Any]:
        kinds = {basis: kind for kind, basis in _BASES.items()}
        bases = [{"kind": kinds[type(basis)], **_lists(basis)} for basis in self.bases]
        return {**_lists(self), "bases": bases}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Smooth":
        bases = tuple(
            _BASES[each["kind"]](*(_array(each[f.name]) for f in fields(_BASES[each["kind"]])))
            for each in saved["bases"]
        )
        return cls(bases, *(_array(saved[f.name]) for f in fields(cls)[1:]))


def _lists(record: Any) -> dict[str, Any]:
    found = {f.name: getattr(record, f.name) for f in fields(record)}
    return {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in found.items()}


def _array(values: object) -> Any:
    return np.array(values, float) if isinstance(values, list) else values
