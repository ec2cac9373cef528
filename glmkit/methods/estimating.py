"""`estimate`: any smooth function of the coefficients, by the delta method."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from glmkit.arrays import Floats
from glmkit.core.covariance import Covariance
from glmkit.core.model import Model
from glmkit.core.solution import NONZERO
from glmkit.design import as_table, caller_scope, numbers, per_row
from glmkit.errors import FormulaError, GlmkitError
from glmkit.formula.labels import listing
from glmkit.formula.nodes import quote_name, variable_names
from glmkit.formula.parser import parse
from glmkit.inference.delta_method import delta_method
from glmkit.methods.averaging import covariance_if_any
from glmkit.methods.covariances import table_notes
from glmkit.options import VcovKind
from glmkit.report import PlainTable
from glmkit.report.journal import fixed_if_mixed
from glmkit.report.results import p_values

if TYPE_CHECKING:
    from glmkit.fit import Fit

_COLUMNS = ("estimate", "se", "lower", "upper", "statistic", "p")


def estimate(
    fit: Fit,
    expression: str | Sequence[str] | Mapping[str, str],
    *,
    exponentiate: bool = False,
    null: float = 0.0,
    level: float = 0.95,
    vcov: VcovKind | None = None,
    cluster: object = None,
    lags: int | None = None,
) -> PlainTable:
    """Estimate a function of the coefficients, with its error by the delta method.

    Parameters
    ----------
    expression : str, list of str, or dict
        In R's syntax, such as ``"smoke + smoke:ht"`` or ``"-`(Intercept)` / dose"``. A dict
        gives each its label.
    exponentiate : bool, default False
        Whether to give the exponential of the estimate and of its limits, as for an odds ratio.
    null : float, default 0
        The value of the expression that is tested.
    level : float, default 0.95
    vcov, cluster, lags : optional
        Another covariance, as in `vcov`.

    Returns
    -------
    Report
        With ``estimate``, ``se``, ``lower``, ``upper``, ``statistic`` and ``p``.

    Examples
    --------
    >>> from glmkit import datasets, glm
    >>> fit = glm("low ~ smoke + ht", datasets.load("birthwt"), family="binomial")
    >>> fit.estimate("smoke + ht", exponentiate=True).to_frame().iloc[0, :4].round(2).tolist()
    [6.97, 4.94, 1.74, 27.95]
    """
    given = [expression] if isinstance(expression, str) else expression
    if not isinstance(given, Mapping):
        given = {str(text): text for text in given} if isinstance(given, Sequence) else {}
    if not given or not all(isinstance(text, str) for text in given.values()):
        raise GlmkitError('estimate() takes text such as "a + b", or a list or dict of such.')
    model, covariance = fit._model, covariance_if_any(fit, vcov, cluster, lags)
    with np.errstate(all="ignore"):
        rows = np.array([_linearised(model, covariance, text) for text in given.values()])
        found = delta_method(rows[:, 0], np.nan_to_num(rows[:, 1:]), covariance, level, null)
        if exponentiate:
            found |= {name: np.exp(found[name]) for name in ("estimate", "lower", "upper")}
            found["se"] *= found["estimate"]
    subject = "Exponentials of estimates" if exponentiate else "Estimates"
    return PlainTable(
        title=f"{subject} with {100 * level:g}% delta-method intervals",
        rows=list(map(str, given)),
        columns={name: found[name] for name in _COLUMNS},
        writes=fixed_if_mixed,
        digits=4,
        formats={"p": p_values},
        notes=table_notes(model, covariance),
    )


def _linearised(model: Model, covariance: Covariance, text: str) -> Floats:
    """Give an expression's value, followed by its gradient in the parameters."""
    solution, scope = model.solution, caller_scope()
    blocks = [block for block in solution.parameters if block.auxiliary]
    names = [*model.names, *(label for b in blocks for label in b.labels or [b.name])]
    undo = [None] * len(model.names) + [b.transform.inverse for b in blocks for _ in b.estimate]
    best = np.append(solution.coef, solution.auxiliary)
    quoted = _with_backticks(text, names)
    mentioned = set(variable_names(parse(quoted)))
    used = [j for j, name in enumerate(names) if name in mentioned]
    if not used:
        raise FormulaError(f"{text!r} has no coefficient. The fit has {listing(names, 20)}.")

    def value(at: Floats) -> float:
        table = as_table(
            {names[j]: [at[j] if (back := undo[j]) is None else back(at[j])] for j in used}
        )
        return float(numbers(per_row(quoted, table, scope, "The expression"), text)[0])

    gradient = np.zeros(len(best))
    errors = np.sqrt(covariance.inverse.diagonal() * covariance.scale)
    for j in used:  # a step that suits the error, and that stays clear of a pole at 0
        size = min(each for each in (errors[j], abs(best[j]) or np.inf, 1.0) if each > 0)
        step = np.eye(1, len(best), j)[0] * max(1e-4 * size, 1e-9 * min(errors[j], abs(best[j])))
        gradient[j] = (value(best + step) - value(best - step)) / (2 * step[j])
    slopes = gradient[: len(model.names)]
    probes = [solution.probe, None if solution.limit is None else solution.limit.probe]
    # An aliased or infinite coefficient may still cancel, as in the difference of two.
    unknown = any(abs(slopes @ probe) > 100 * NONZERO for probe in probes if probe is not None)
    unknown |= not np.isfinite(gradient).all()
    return np.append(np.nan if unknown else value(best), gradient)


def _with_backticks(text: str, names: Sequence[str]) -> str:
    """Quote the names that need it, such as factor(race)2, unless the user has."""
    awkward = [name for name in names if name in text and quote_name(name) != name]
    known = "|".join(map(re.escape, sorted(awkward, key=len, reverse=True))) or "(?!)"
    pattern = rf"`[^`]*`|(?<![\w.])({known})(?![\w.])"
    return re.sub(pattern, lambda found: quote_name(found[1]) if found[1] else found[0], text)
