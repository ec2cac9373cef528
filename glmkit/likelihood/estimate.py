"""`mle`: maximum likelihood for a log-likelihood of the user's own."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from glmkit.core.call import Echo
from glmkit.errors import ConvergenceError, GlmkitError
from glmkit.fit import Fit
from glmkit.habits import guided
from glmkit.likelihood.calling import LogLikelihoodFunction, UserFunction, read_start
from glmkit.likelihood.fit import MleFit
from glmkit.likelihood.model import UserLikelihood, solution_at
from glmkit.likelihood.surface import Surface
from glmkit.linalg.inverse import Inverse
from glmkit.solvers.newton import Ascent, exact_inverse


@guided
def mle(
    loglik: LogLikelihoodFunction,
    start: Mapping[str, float] | Sequence[float] | float,
    score: LogLikelihoodFunction | None = None,
    information: LogLikelihoodFunction | None = None,
) -> MleFit:
    """Maximise a log-likelihood by Newton-Raphson with step halving.

    Parameters
    ----------
    loglik : callable
        It takes the parameters by name, or else as one array, which names index too. It returns
        the log-likelihood or each observation's part of it. Outside their range it may
        return NaN or ``-inf``.
    start : dict
        The parameters' names and first values. Plain numbers take the function's own names.
    score : callable, optional
        The gradient, called in the same way. The default is numerical.
    information : callable, optional
        Minus the Hessian, or its expectation for Fisher scoring. The default is numerical.

    Returns
    -------
    MleFit

    Raises
    ------
    ConvergenceError
        If the log-likelihood keeps rising, is flat in some direction, or is highest at an edge.

    Examples
    --------
    >>> waits = np.array([0.5, 1.5, 2.0, 4.0])
    >>> fit = mle(lambda rate: np.log(rate) - rate * waits, {"rate": 1})
    >>> fit.coef.round(4).to_dict(), fit.se.round(4).to_dict()
    ({'rate': 0.5}, {'rate': 0.25})
    """
    if not all(callable(f) for f in (loglik, score or loglik, information or loglik)):
        raise GlmkitError("loglik, score and information must be functions of the parameters.")
    names, first = read_start(loglik, start)
    given = [f and UserFunction(f, names, first) for f in (score, information)]
    surface = Surface(names, UserFunction(loglik, names, first), *given)
    if not math.isfinite(value := surface.value(first)):
        raise GlmkitError(
            f"The log-likelihood is {value} at the start. Give start= values that are in range."
        )
    ascent = surface.climb(first, np.eye(len(names)))
    with np.errstate(all="ignore"):
        matrix = surface.derivatives(ascent.parameters, ascent.point.value)[1]()
        inverse = exact_inverse(matrix) if np.isfinite(matrix).all() else None
    if not ascent.converged or inverse is None or not _is_peak(surface, ascent, inverse):
        at = ", ".join(
            f"{name} = {value:.6g}" for name, value in zip(names, ascent.parameters, strict=True)
        )
        raise ConvergenceError(
            f"No maximum was found in {len(ascent.path) - 1} Newton steps with halving, which "
            f"ended at {at}. The log-likelihood may keep rising, be flat in some direction, or be "
            "highest at the edge of its range. Check it and any score, or try another start."
        )
    if information is None and not _is_smooth(surface, ascent, inverse):
        raise ConvergenceError(
            "The log-likelihood has a corner at its maximum, so its curvature gives no standard "
            "errors. Give the expected information as information=."
        )
    call = f"mle({surface.loglik.name}, {dict(zip(names, first.tolist(), strict=True))})"
    model = UserLikelihood.at(surface, solution_at(ascent, inverse))
    return MleFit(Fit(model, Echo(call)), ascent, matrix)


def _is_smooth(surface: Surface, ascent: Ascent, inverse: Inverse) -> bool:
    """On a parabola a step four times as long falls sixteen times as far; at a corner, four."""
    at, top = ascent.parameters, ascent.point.value
    for move in inverse.root.T:
        near, far = (
            2 * top - surface.value(at + k * move) - surface.value(at - k * move)
            for k in (0.0125, 0.05)
        )
        if far < 8 * near - 1e-13 * abs(top):
            return False
    return True


def _is_peak(surface: Surface, ascent: Ascent, inverse: Inverse) -> bool:
    """Tell a maximum from the far end of a slope: each parameter must cost something both ways."""
    covariance, fall = inverse.matrix(), 1e-6 + 1e-12 * abs(ascent.point.value)
    for move in covariance / np.sqrt(covariance.diagonal())[:, None]:
        for sign in (1, -1):
            tried = (
                surface.value(ascent.parameters + sign * share * move)
                for share in 4.0 ** -np.arange(40)
            )
            values = [value for value in tried if not math.isnan(value)]
            if (
                not values
                or max(values) > ascent.point.value + fall
                or min(values) > ascent.point.value - fall
            ):
                return False
    return True
