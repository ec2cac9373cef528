"""`glmnet`: the lasso, ridge and elastic net."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Mask
from glmkit.design import Design, Syntax, formula_terms
from glmkit.design.syntax import PLAIN
from glmkit.errors import GlmkitError, one_of, random_generator
from glmkit.families import FamilyLike, as_family, gaussian
from glmkit.fit import Fit
from glmkit.formula.labels import listing
from glmkit.habits import guided
from glmkit.models.glmnet.folds import FOLDS, Folds
from glmkit.models.glmnet.model import Shrunken
from glmkit.models.glmnet.problem import Choice, NetProblem
from glmkit.preparing import Contrasts, Functions, PerRow, family_in_either_place, set_up

MAX_PENALTIES = 1000


class GlmnetFit(Fit, model=Shrunken):
    """A lasso, ridge or elastic net, as `glmnet` returns. It has no errors or p-values.

    Examples
    --------
    >>> from glmkit import datasets
    >>> glmnet("bwt ~ age + lwt + smoke", datasets.load("birthwt"), penalty=80).penalty
    80.0
    """

    _model: Shrunken

    @property
    def penalty(self) -> float:
        """glmnet's lambda: as it was given, or as cross-validation chose it."""
        return self._model.penalty

    @property
    def alpha(self) -> float:
        """The lasso's share of the penalty."""
        return self._model.alpha

    def path(self) -> pd.DataFrame:
        """Give the coefficients along the path.

        Returns
        -------
        DataFrame
            A row for each penalty, from the largest down, and a column for each coefficient.

        Examples
        --------
        >>> from glmkit import datasets
        >>> fit = glmnet("bwt ~ age + lwt + smoke", datasets.load("birthwt"), penalty=80)
        >>> (fit.path() != 0).sum(axis=1).unique().tolist()
        [1, 3, 4]
        """
        path = self._model.path
        index = pd.Index(path.penalties, name="penalty", copy=True)
        return pd.DataFrame(path.coefs[:, 0], index, self._names.view(), copy=True)

    def cross_validation(self) -> pd.DataFrame:
        """Give the curve on which the penalty was chosen.

        Returns
        -------
        DataFrame
            For each penalty: the mean held-out `deviance`, its `se` between the folds, and the
            number of `nonzero` coefficients beside the intercept.

        Examples
        --------
        >>> from glmkit import datasets
        >>> fit = glmnet("bwt ~ age + lwt + smoke", datasets.load("birthwt"))
        >>> bool(fit.cross_validation()["deviance"].idxmin() == fit.penalty)
        True
        """
        penalties, found, counts = self._model.validated()
        columns = {"deviance": found.mean, "se": found.se, "nonzero": counts.astype(int)}
        return pd.DataFrame(columns, pd.Index(penalties, name="penalty"))


@family_in_either_place
@guided
def glmnet(
    formula: str,
    data: object = None,
    family: FamilyLike = gaussian,
    *,
    alpha: float = 1,
    penalty: float | Literal["min", "1se"] | Sequence[float] | Floats | None = None,
    folds: int | PerRow = None,
    rng: np.random.Generator | int | None = None,
    unpenalised: str | Sequence[str] | None = None,
    standardize: bool | None = None,
    weights: PerRow = None,
    frequency: PerRow = None,
    offset: PerRow = None,
    exposure: PerRow = None,
    subset: PerRow = None,
    contrasts: Contrasts = None,
    functions: Functions = None,
    progress: bool = True,
    threads: int | None = None,
) -> GlmnetFit:
    """Fit a lasso, ridge or elastic net, as R's ``glmnet`` and ``cv.glmnet`` do.

    It minimises half the mean deviance plus
    ``penalty * sum(alpha * |b| + (1 - alpha) * b**2 / 2)``, where b are the coefficients of the
    standardised columns.

    Parameters
    ----------
    alpha : float, default 1
        From 0 for ridge to 1 for the lasso.
    penalty : float, {"min", "1se"} or array, optional
        glmnet's lambda. By default, and for "min", it is the one on the path with the least
        cross-validated deviance; for "1se", the largest within one standard error of that. Of
        several numbers, the best is taken.
    folds : int, array or str, default 10
        The number of folds, or each row's group. Up to 20 groups are a fold each; more are dealt
        whole to 10 folds.
    rng : Generator or int, default 0
        Deals the folds.
    unpenalised : str or list of str, optional
        Terms that are not shrunk, such as ``"treatment + age"``. The intercept never is.
    standardize : bool, default True
        If False, the penalty is on the coefficients in the data's own units.
    formula, data, family, weights, frequency, offset, exposure, subset, contrasts, functions
        As in `glm`.
    progress, threads
        As in `glm`.

    Returns
    -------
    GlmnetFit

    Examples
    --------
    >>> from glmkit import binomial, datasets
    >>> births = datasets.load("birthwt")
    >>> fit = glmnet("low ~ age + lwt + smoke + ftv", births, family=binomial, penalty=0.04)
    >>> fit.coef.round(4).to_dict()
    {'(Intercept)': -0.0232, 'age': -0.0065, 'lwt': -0.0058, 'smoke': 0.3098, 'ftv': 0.0}
    """
    family = as_family(family)
    if not isinstance(alpha, Real) or not 0 <= alpha <= 1:
        raise GlmkitError(f"alpha must be a number from 0 (ridge) to 1 (lasso); got {alpha!r}.")
    sizes = _penalties(penalty)
    is_fixed = sizes is not None and len(sizes) == 1
    grouped = not (folds is None or isinstance(folds, Real))
    setup = set_up(
        glmnet,
        formula,
        data,
        family,
        syntax=Syntax(groups=("folds",)) if grouped else PLAIN,
        family=family,
        alpha=alpha,
        penalty=penalty,
        folds=folds,
        rng=rng,
        unpenalised=unpenalised,
        standardize=standardize,
        weights=weights,
        frequency=frequency,
        offset=offset,
        exposure=exposure,
        subset=subset,
        contrasts=contrasts,
        functions=functions,
        progress=progress,
        threads=threads,
    )
    design = setup.design
    wanted: float | Choice
    if sizes is not None and is_fixed:
        wanted = float(sizes[0])
    else:
        generator = random_generator(0 if rng is None else rng)
        if grouped:
            dealing = Folds.of_groups(design.groupings[0], generator)
        else:
            dealing = Folds.of_rows(FOLDS if folds is None else folds, generator)
        wanted = Choice(dealing, sizes is None and penalty in ("1se", "lambda.1se"), sizes)
    problem = NetProblem(
        setup.source,
        family,
        float(alpha),
        wanted,
        _penalised(design, unpenalised),
        design.intercept,
        standardize is None or bool(standardize),
    )
    return GlmnetFit(setup.solve(Shrunken, problem), setup.call)


def _penalties(penalty: Any) -> Floats | None:
    """Read the penalties that were given, from the largest down."""
    if penalty is None or isinstance(penalty, str):
        one_of("penalty", str(penalty or "min").removeprefix("lambda."), ("min", "1se"))
        return None
    values = np.atleast_1d(penalty)
    is_valid = values.dtype.kind in "iuf" and values.ndim == 1 and 0 < len(values) <= MAX_PENALTIES
    if not (is_valid and np.isfinite(values).all() and values.min() >= 0):
        raise GlmkitError(
            f'penalty must be a number, 0 or more; up to {MAX_PENALTIES:,} of them; or "min" or '
            f'"1se". Got {penalty!r}.'
        )
    return np.unique(values.astype(float))[::-1]


def _penalised(design: Design, unpenalised: str | Sequence[str] | None) -> Mask:
    """Mark the columns that are shrunk."""
    terms = {frozenset(design.variables[v].name for v in t.variables): t for t in design.terms}
    labels, exempt = {term.label: term for term in design.terms}, [terms.get(frozenset())]
    for text in [unpenalised] if isinstance(unpenalised, str) else list(unpenalised or ()):
        if text in labels:
            exempt.append(labels[text])
            continue
        for label, names in formula_terms(f"~ {str(text).removeprefix('~')}").items():
            if names not in terms:
                raise GlmkitError(
                    f"unpenalised= names {label!r}, which is no term of the formula. It has "
                    f"{listing(labels, 20)}."
                )
            exempt.append(terms[names])
    penalised = np.ones(len(design.names), bool)
    for term in filter(None, exempt):
        penalised[term.columns.start : term.columns.stop] = False
    if not penalised.any():
        raise GlmkitError("The formula has no term to penalise. Use glm().")
    return penalised
