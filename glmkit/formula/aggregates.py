"""Functions that reduce a column to a few numbers, which are learnt once and then fixed."""

from collections.abc import Callable

import numpy as np

from glmkit.errors import DataError
from glmkit.formula.arguments import BUILTINS, Argument, Function, builtin, flag
from glmkit.formula.limits import MAX_BASIS
from glmkit.formula.sample import Sample
from glmkit.formula.values import Value, Vector

_STATISTICS: dict[str, Callable[[Sample], list[float]]] = {
    "mean": lambda x: [x.mean()],
    "sd": lambda x: [x.spread(x.mean())],
    "var": lambda x: [x.spread(x.mean()) ** 2],
    "median": lambda x: x.quantiles(np.array([0.5])),
    "IQR": lambda x: np.diff(x.quantiles(np.array([0.25, 0.75]))).tolist(),
    "min": lambda x: x.range()[:1],
    "max": lambda x: x.range()[1:],
    "range": Sample.range,
    "sum": lambda x: x.sums(lambda values: [values])[1:],
    "np.std": lambda x: [x.spread(x.mean(), lost=0)],
}
_STATISTICS |= {f"np.{name}": _STATISTICS[name] for name in ("mean", "median", "min", "max", "sum")}

SUMMARIES = frozenset([*_STATISTICS, "quantile"])


def _learnt(
    x: Argument, name: str, statistic: Callable[[Sample], list[float]], na_rm: bool
) -> Vector:
    def learn(sample: Sample) -> list[float]:
        if not na_rm and sample.has_missing():
            function = name.partition(" ")[0]
            raise DataError(
                f"{x.label} has missing values, so its {function} is missing too. "
                f"Write {function}({x.label}, na.rm = TRUE)."
            )
        return statistic(sample)

    return Vector(np.array(x.learnt(name, learn), np.float64))


def _summary(name: str) -> Function:
    def apply(x: Argument, *, na_rm: Argument | None = None) -> Value:
        # NumPy's functions skip the missing values of a pandas column.
        return _learnt(x, name, _STATISTICS[name], flag(na_rm, default=name.startswith("np.")))

    return apply


BUILTINS.update({name: _summary(name) for name in _STATISTICS})


@builtin("quantile")
def quantile(x: Argument, probs: Argument | None = None, na_rm: Argument | None = None) -> Value:
    shares = np.linspace(0, 1, 5) if probs is None else probs.constants()
    if probs and not (0 < len(shares) <= MAX_BASIS + 1 and ((shares >= 0) & (shares <= 1)).all()):
        raise probs.wrong(f"at most {MAX_BASIS + 1:,} probabilities, from 0 to 1")
    name = f"quantile {shares.tolist()}"
    return _learnt(x, name, lambda sample: sample.quantiles(shares), flag(na_rm))
