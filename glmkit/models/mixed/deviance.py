"""The deviance and REML criterion of a linear mixed model, with the coefficients profiled out.

The response has covariance sigma^2 V, with V = W^-1 + Z Sigma Z'. P is V^-1 with X projected out.
The criterion is that of Bates et al. (2015), and its Hessian is stood in for by the average
information of Gilmour, Thompson and Cullis (1995), which needs no more than solves.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmkit.arrays import Floats
from glmkit.linalg.elimination import factorise_groups
from glmkit.linalg.penalised import Factorisation, factorise
from glmkit.models.mixed.cross_products import CrossProducts
from glmkit.models.mixed.structure import RandomStructure
from glmkit.solvers.semidefinite import Variances, gradient_vector, unit_matrices
from glmkit.sources.threads import single_threaded_blas

_THREADED = 2_000  # crossed effects


@dataclass(frozen=True, eq=False)
class Deviance:
    """The criterion, as a function of each Sigma relative to sigma^2.

    sigma^2 is profiled out too, unless its logarithm is given as the one free parameter.
    """

    structure: RandomStructure
    products: CrossProducts
    observations: float
    log_weights: float  # the sum over the observations
    reml: bool

    @property
    def df(self) -> float:
        """What the residual sum of squares is divided by."""
        return self.observations - (self.products.basis.shape[1] if self.reml else 0)

    @cached_property
    def _square(self) -> Floats:
        """With an effect for every row, sigma can go to 0. A trace of residual stops it short."""
        square = self.products.square.copy()
        if sum(self.products.border.shape) > self.observations:
            square[-1, -1] *= 1 + 1e-14
        return square

    @contextmanager
    def working(self) -> Iterator[None]:
        """Enclose a run of evaluations. BLAS's threads would only slow all but the largest."""
        is_large = len(self.products.random.crossed) > _THREADED
        with nullcontext() if is_large else single_threaded_blas(), np.errstate(all="ignore"):
            yield

    def __call__(self, at: Variances) -> "DevianceAt":
        products = self.products
        random = factorise_groups(products.random, self.structure.factor_roots(at))
        whole = None if random is None else factorise(self._square, random, products.border)
        return DevianceAt(self, at, whole)


@dataclass(frozen=True, eq=False)
class DevianceAt:
    """The criterion at some variances, and the estimates that go with them."""

    deviance: Deviance
    at: Variances
    attempt: Factorisation | None  # of [Z X y], whose last pivot is the root of y'Py

    @property
    def whole(self) -> Factorisation:
        assert self.attempt is not None
        return self.attempt

    @property
    def squares(self) -> float:
        """The penalised residual sum of squares, y'Py."""
        return float(self.whole.upper[-1, -1]) ** 2

    @property
    def noise(self) -> float:
        """The relative rounding error: the more that the groups explain, the more digits cancel."""
        return 1e-16 * float(self.deviance.products.square[-1, -1]) / self.squares

    @property
    def variance(self) -> float:
        """sigma^2."""
        free = self.at.free
        return (
            float(np.exp(free[0].clip(-700, 700))) if free.size else self.squares / self.deviance.df
        )

    @cached_property
    def value(self) -> float:
        """-2 log-likelihood, restricted or not."""
        if self.attempt is None or self.attempt.random is None:
            return math.inf
        deviance, variance = self.deviance, self.variance
        total = self.attempt.random.log_determinant - deviance.log_weights
        if deviance.reml:
            total += 2 * float(np.log(self.whole.upper.diagonal()[:-1]).sum())
            total -= deviance.products.log_volume
        return total + deviance.df * math.log(2 * math.pi * variance) + self.squares / variance

    @property
    def coef(self) -> Floats:
        products, last = self.deviance.products, self.whole.root[:, -1]
        return np.asarray(products.origin - products.basis @ last[:-1] / last[-1])

    @property
    def coef_root(self) -> Floats:
        """A root of (X'V^-1 X)^-1."""
        return self.deviance.products.basis @ self.whole.root[:-1, :-1]

    @property
    def modes(self) -> Floats:
        """The conditional modes of all the whitened random effects."""
        last = self.whole.root[:, -1]
        return np.asarray(last / last[-1] @ self.whole.shifts)

    @cached_property
    def scores(self) -> Floats:
        """Z'V^-1 times X and y, once these are orthonormal under V^-1. The last row is Z'Py's."""
        products = self.deviance.products
        left = products.random.times(self.whole.shifts)
        return self.whole.root.T @ np.subtract(products.border, left, out=left)

    @cached_property
    def traces(self) -> tuple[list[Floats], list[Floats], list[Floats]]:
        """For each Sigma, the sums over levels of Z'V^-1 Z, Z'PZ, and Z'Py y'PZ / y'Py."""
        structure, random = self.deviance.structure, self.whole.random
        assert random is not None
        marginal = structure.by_component(random.selected_inverse().slopes)
        projected, observed = [], []
        for (factor, span), trace in zip(structure.components, marginal, strict=True):
            scores = structure.pattern.view(self.scores, factor)[:, span]
            squares = np.einsum("kil,kjl->kij", scores, scores)
            projected.append(trace - squares[:-1].sum(axis=0))
            observed.append(squares[-1])
        return marginal, projected, observed

    @property
    def expected(self) -> list[Floats]:
        """For each Sigma, the derivative of the criterion's log-determinants."""
        return self.traces[1 if self.deviance.reml else 0]

    def derivatives(self) -> tuple[Floats, Floats]:
        """Give the gradient, and the average information."""
        ratio, free = self.squares / self.variance, self.at.free
        slopes = [e - ratio * o for e, o in zip(self.expected, self.traces[2], strict=True)]
        gradient = gradient_vector(np.full(free.size, self.deviance.df - ratio), slopes)
        information, along = self._working_products
        if free.size:
            along = np.append(1, along)
            information = np.pad(information, (1, 0)) + np.outer(along, along)
        return gradient, ratio * information

    @cached_property
    def _working_products(self) -> tuple[Floats, Floats]:
        """The products under P of the variates dV Py, less their parts along y, and those parts."""
        structure, products = self.deviance.structure, self.deviance.products
        pattern, scores = structure.pattern, self.scores[-1]
        variates, first = np.zeros((len(self.at.vector) - self.at.free.size, pattern.size)), 0
        for factor, span in structure.components:
            units = unit_matrices(span.stop - span.start)
            own = pattern.view(variates[first : first + len(units)], factor)
            own[:, span] = units @ pattern.view(scores, factor)[span]
            first += len(units)
        random = self.whole.random
        assert random is not None
        crossed, dense = products.random.times(variates), variates @ self.scores.T
        left = variates @ crossed.T - random.quadratic(crossed) - dense @ dense.T
        return (left + left.T) / 2, dense[:, -1]

    def moment_step(self) -> tuple[Variances, float]:
        """Scale each Sigma by its observed over its expected squares (MacKay 1992).

        This crosses in one step the orders of magnitude that Newton's method would climb slowly.
        It also gives the largest factor by which a variance grows.
        """
        moments = [
            (root, root.T @ expected @ root, root.T @ observed @ root)
            for root, expected, observed in zip(
                self.at.roots, self.expected, self.traces[2], strict=True
            )
        ]
        used = sum(expected.trace() for _, expected, _ in moments)
        penalty = sum(observed.trace() for _, _, observed in moments)
        ratio = max(self.deviance.df - used, 1e-3) / max(1 - penalty, 1e-3)
        roots, largest = [], 0.0
        for root, expected, observed in moments:
            values, axes = np.linalg.eigh(expected)
            scaled = axes / np.sqrt(values.clip(1e-12))
            growth, turn = np.linalg.eigh(ratio * scaled.T @ observed @ scaled)
            roots.append(root @ axes @ turn * np.sqrt(growth.clip(1e-2, 1e4)))
            largest = max(largest, growth[-1])
        return Variances(self.at.free, tuple(roots)), largest
