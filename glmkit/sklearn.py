"""`glm` and `glmnet` as scikit-learn estimators. They need the extra ``glmkit[sklearn]``."""

import re
import warnings
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from glmkit.arrays import Floats
from glmkit.data.table import Table, as_table
from glmkit.design.unseen import Unseen, UnseenLevelError
from glmkit.errors import (
    DataError,
    FormulaError,
    GlmkitError,
    GlmkitWarning,
    LimitError,
    one_of,
    warn,
)
from glmkit.families import FamilyLike, as_family
from glmkit.fit import Fit
from glmkit.formula.limits import MAX_CELLS
from glmkit.models.categorical.multinom import multinom
from glmkit.models.glm import glm
from glmkit.models.glmnet.fitter import glmnet

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_array, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        'glmkit.sklearn needs scikit-learn 1.6 or later: pip install "glmkit[sklearn]".'
    ) from error

__all__ = ["GlmClassifier", "GlmRegressor"]

PenaltyChoice = float | Literal["min", "1se"] | None

_RESPONSE = ".y"  # so that a column of X may be called y
_FAINT_RIDGE: dict[str, Any] = {"alpha": 0, "penalty": 1e-4}


class _GlmEstimator(BaseEstimator):  # type: ignore[misc]
    """What the regressor and the classifier share."""

    formula: str
    family: FamilyLike
    penalty: PenaltyChoice
    alpha: float
    unseen: Unseen
    fit_: Fit
    _ridges: list[Fit]  # for the rows that `fit_` cannot predict; of many classes, one for each

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _table(self, X: Any, *, reset: bool) -> Table:
        """Read a frame by its columns' names, and anything else as the numbers x0, x1, ..."""
        names = list(getattr(X, "column_names", getattr(X, "columns", ())))
        if names and all(isinstance(name, str) for name in names):
            validate_data(self, X, reset=reset, skip_check_array=True)
            return as_table(X)
        X = validate_data(self, X, reset=reset, accept_sparse="csc", dtype=np.float64)
        if not isinstance(X, np.ndarray):
            if X.shape[0] * X.shape[1] > MAX_CELLS:
                raise LimitError(
                    f"A sparse X is made dense, and {X.shape[0]:,} by {X.shape[1]:,} is past the "
                    f"limit of {MAX_CELLS:,} cells. Give a frame, with its factors not encoded."
                )
            X = X.toarray()
        names = getattr(self, "feature_names_in_", [f"x{j}" for j in range(X.shape[1])])
        return as_table(dict(zip(names, X.T, strict=True)))

    def _fit(self, table: Table, y: NDArray[Any], weights: Floats | None, levels: int = 0) -> Self:
        one_of("unseen", self.unseen, ("error", "reference"))
        if table.has(_RESPONSE):
            raise DataError(f"The name {_RESPONSE} is kept for the response. Rename that column.")
        if len(y) != table.size:
            raise DataError(f"X has {table.size:,} rows, but y has {len(y):,}.")
        formula, data = _with_response(self.formula), table.with_column(_RESPONSE, y)
        if self.penalty is None and self.alpha != 1:
            warn("alpha is the lasso's share of the penalty, so without penalty= it does nothing.")
        fit: Fit
        if levels > 2:
            fit = multinom(formula, data, weights=weights)
        elif self.penalty is None:
            fit = glm(formula, data, family=self.family, weights=weights)
        else:
            shrinkage: dict[str, Any] = {"penalty": self.penalty, "alpha": self.alpha}
            fit = glmnet(formula, data, family=self.family, weights=weights, **shrinkage)
        if fit._model.missing:
            raise _incomplete(fit._model.missing)
        self.fit_, self._ridges = fit, []
        if not (np.isfinite(fit.coef).all() or fit._model.design.groupings):
            family: FamilyLike = "binomial" if levels > 2 else fit.family
            self._ridges = [
                glmnet(
                    formula,
                    table.with_column(_RESPONSE, each),
                    family=family,
                    **_FAINT_RIDGE,
                    weights=weights,
                )
                for each in ([y == level for level in range(levels)] if levels > 2 else [y])
            ]
        return self

    def _coefficients(self) -> tuple[Floats, Floats]:
        """Give each equation's intercept and slopes, with 0 for those that are aliased."""
        check_is_fitted(self)
        design, solution = self.fit_._model.design, self.fit_._model.solution
        table = np.where(solution.kept, solution.estimates, 0.0).reshape(design.parts, -1)
        first = int(design.intercept)
        return table[:, :first].sum(axis=1), table[:, first:]

    def _means(self, X: Any) -> Floats:
        """Give rows x 1, or rows x classes. scikit-learn's scores need a number in every row."""
        check_is_fitted(self)
        table = self._table(X, reset=False)

        def predicted(fit: Fit) -> Floats:
            return np.array(fit.predict(table, unseen=self.unseen), float).reshape(table.size, -1)

        try:
            means = predicted(self.fit_)
        except UnseenLevelError as error:  # an estimator's predict takes no keywords
            ours = 'give the estimator unseen="reference"'
            raise UnseenLevelError(error.problem, ours) from None
        is_open = ~np.isfinite(means).all(axis=1)
        if is_open.any() and self._ridges:
            shrunken = np.hstack([predicted(ridge)[is_open] for ridge in self._ridges])
            means[is_open] = shrunken / (
                shrunken.sum(axis=1, keepdims=True) if means.shape[1] > 1 else 1
            )
        if lacking := int(np.isnan(means).any(axis=1).sum()):
            raise _incomplete(lacking)
        if is_open.any() and self._ridges:
            warn(
                f"The training data leave {is_open.sum():,} of these predictions open, because "
                "its columns are aliased or separate y. They come from a faint ridge instead. "
                "Give a penalty= to fit every row alike."
            )
        return means


class GlmRegressor(RegressorMixin, _GlmEstimator):  # type: ignore[misc]
    """A generalized linear model as a scikit-learn regressor.

    Parameters
    ----------
    formula : str, default "."
        The right side of a formula, over a frame's columns or an array's ``x0``, ``x1``, ...
    family : family, default "gaussian"
        As in `glm`.
    penalty : float or {"min", "1se"}, optional
        The size of the penalty, or how cross-validation chooses it, as in `glmnet`.
    alpha : float, default 1
        The lasso's share of the penalty: 0 is ridge.
    unseen : {"error", "reference"}, default "error"
        What a level that was not in the training data gives, as in `Fit.predict`.

    Attributes
    ----------
    fit_ : Fit
        The model, with its named coefficients, summary and other methods.

    Examples
    --------
    >>> from glmkit import datasets
    >>> polyps = datasets.load("polyps")
    >>> model = GlmRegressor("treat + age", "poisson").fit(polyps, polyps["number"])
    >>> model.predict(polyps.head(2)).round(2).tolist()
    [12.79, 10.13]
    """

    def __init__(
        self,
        formula: str = ".",
        family: FamilyLike = "gaussian",
        *,
        penalty: PenaltyChoice = None,
        alpha: float = 1.0,
        unseen: Literal["error", "reference"] = "error",
    ) -> None:
        self.formula = formula
        self.family = family
        self.penalty = penalty
        self.alpha = alpha
        self.unseen = unseen

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. `sample_weight` is `glm`'s `weights`; rows are paired by position."""
        table, y = self._table(X, reset=True), _target(y, np.float64)
        return self._fit(table, y, _weights(sample_weight, y))

    def predict(self, X: Any) -> Floats:
        """Give each row's mean."""
        return self._means(X)[:, 0]

    @property
    def coef_(self) -> Floats:
        """The coefficients apart from the intercept, in the order of ``fit_.coef``."""
        return self._coefficients()[1].ravel()

    @property
    def intercept_(self) -> float:
        """The intercept, or 0 if the formula has none."""
        return float(self._coefficients()[0][0])


class GlmClassifier(ClassifierMixin, _GlmEstimator):  # type: ignore[misc]
    """A binomial model or, for three classes or more, `multinom`, as a scikit-learn classifier.

    Parameters
    ----------
    family : family, default "binomial"
        Such as ``binomial(link="probit")``. Three classes or more need the logit, and no penalty.
    formula, penalty, alpha, unseen
        As in `GlmRegressor`.

    Attributes
    ----------
    classes_ : array
        The labels, sorted. In `fit_` they are numbered from 0.
    fit_ : Fit

    Examples
    --------
    >>> from glmkit import datasets
    >>> births = datasets.load("birthwt")
    >>> model = GlmClassifier("smoke").fit(births[["smoke"]], births["low"])
    >>> model.predict_proba(births[["smoke"]].head(1)).round(3).tolist()
    [[0.748, 0.252]]
    """

    def __init__(
        self,
        formula: str = ".",
        family: FamilyLike = "binomial",
        *,
        penalty: PenaltyChoice = None,
        alpha: float = 1.0,
        unseen: Literal["error", "reference"] = "error",
    ) -> None:
        self.formula = formula
        self.family = family
        self.penalty = penalty
        self.alpha = alpha
        self.unseen = unseen

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self._takes_many_classes()
        return tags

    def _takes_many_classes(self) -> bool:
        return self.penalty is None and as_family(self.family) == as_family("binomial")

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. `sample_weight` is `glm`'s `weights`; rows are paired by position."""
        if not (family := as_family(self.family)).takes_proportions:
            raise GlmkitError(
                f"A classifier needs a binomial family, not {family.name}. Use GlmRegressor."
            )
        table, y = self._table(X, reset=True), _target(y, None)
        check_classification_targets(y)
        weights = _weights(sample_weight, y)
        classes = np.unique(y if weights is None else y[weights > 0])
        if len(classes) < 2:
            raise DataError(f"y has only one class, {classes[0]}. A classifier needs two or more.")
        if len(classes) > 2 and not self._takes_many_classes():
            raise DataError(
                f"Only binary classification is supported with a penalty or another family, and y "
                f"has {len(classes)} classes. Wrap the estimator in OneVsRestClassifier."
            )
        # A class whose rows all have no weight counts for nothing, so any code will do for it.
        codes = np.searchsorted(classes, y).clip(max=len(classes) - 1)
        with warnings.catch_warnings():  # sample weights are seldom whole, and need not be
            warnings.filterwarnings("ignore", ".* not whole numbers", GlmkitWarning)
            self._fit(table, codes, weights, len(classes))
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Give each row's probability of each of `classes_`."""
        chances = self._means(X)
        return chances if chances.shape[1] > 1 else np.hstack([1 - chances, chances])

    def predict(self, X: Any) -> NDArray[Any]:
        """Give each row's likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    @property
    def coef_(self) -> Floats:
        """A row of slopes for each class after the first, against the first."""
        return self._coefficients()[1]

    @property
    def intercept_(self) -> Floats:
        """The intercept of each class after the first."""
        return self._coefficients()[0]


def _with_response(formula: object) -> str:
    right = formula.strip().removeprefix("~") if isinstance(formula, str) else ""
    if not right or "~" in re.sub(r"`[^`]*`|\"[^\"]*\"|'[^']*'", "", right):
        raise FormulaError(
            f'formula= is the right side alone, such as "age + sex"; got {formula!r}. The '
            "response is the y of fit(X, y)."
        )
    return f"{_RESPONSE} ~ {right}"


def _target(y: ArrayLike | None, dtype: type | None) -> NDArray[Any]:
    if y is None:
        raise DataError("This estimator requires y to be passed, but the target y is None.")
    values = check_array(y, ensure_2d=False, dtype=dtype, input_name="y")
    return np.asarray(column_or_1d(values, warn=True))


def _weights(sample_weight: ArrayLike | None, y: NDArray[Any]) -> Floats | None:
    if sample_weight is None:
        return None
    weights: Floats = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != y.shape:
        raise DataError(f"sample_weight has the shape {weights.shape}, but y has {len(y):,} rows.")
    if weights.min() < 0 or not weights.any():
        raise DataError("sample_weight must be zero or more in every row, and not all zero.")
    return weights


def _incomplete(rows: int) -> DataError:
    return DataError(
        f"In {rows:,} of the rows of X, the formula meets a missing value (NaN). Drop those rows, "
        "or put an imputer before this step."
    )
