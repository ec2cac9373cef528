"""The keywords of `predict`, for the overloads that tell mypy what it returns."""

from collections.abc import Mapping
from typing import Any, TypeAlias, TypedDict

import pandas as pd

from glmkit.core.call import PerRow
from glmkit.design.unseen import Unseen
from glmkit.options import PredictionInterval, RandomView, VcovKind

# The rows for which `predict` gives pandas objects.
LabelledRows: TypeAlias = pd.DataFrame | Mapping[str, Any] | None


class Options(TypedDict, total=False):
    """The keywords that leave the result's type as it is."""

    level: float
    offset: PerRow
    exposure: PerRow
    weights: PerRow
    counts: Any
    random: RandomView | None
    unseen: Unseen
    vcov: VcovKind | None
    cluster: object
    lags: int | None


class Uncertain(Options, total=False):
    """All the keywords, with those that add errors and limits."""

    se: bool
    interval: PredictionInterval | None
