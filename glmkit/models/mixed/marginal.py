"""The marginal likelihood of a generalized mixed model, in the form that the search takes.

The search's free parameters are the coefficients of whitened columns. Its matrices are those of
the random structure and then, if the family has a shape, one over that: the Gamma's dispersion,
or the 1 / theta whose zero is the Poisson.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.models.mixed.conditional import Conditional
from glmkit.models.mixed.hermite import ladder
from glmkit.models.mixed.structure import RandomStructure
from glmkit.models.negative_binomial.problem import DistinctCounts
from glmkit.solvers.semidefinite import Chart, Variances, gradient_vector, unit_matrices

FEW_ROWS = 5000  # up to here, a pass over them costs little more than its calls


class Integral(NamedTuple):
    """The log-likelihood less the saturated model's, its derivatives, and rough information."""

    value: float
    coef: Floats
    covariances: Sequence[Floats]  # for each factor, the derivative in its Sigma
    shape: float  # in the log of the shape
    coef_information: Floats | None
    precisions: Sequence[Floats] | None  # for each factor, `precision_squares`
    shape_information: float
    weight: float  # the rows' working weights, summed


class RowScores(NamedTuple):
    """Parts of the derivatives of the log-likelihood. Only their sums over groups mean anything."""

    predictor: Floats
    covariances: Sequence[Floats]  # for each factor, effects x effects x rows
    shape: Floats


@dataclass(frozen=True, eq=False)
class MarginalDeviance:
    """-2 log-likelihood, less its constant, at some parameters."""

    value: float
    gradient: Floats
    information: Floats
    sharpness: float = 0.0  # the variance between groups, over that of a group's own estimate

    @classmethod
    def invalid(cls, at: Variances) -> "MarginalDeviance":
        """Stand for parameters at which there is no likelihood."""
        return cls(math.inf, at.vector * math.nan, np.zeros((0, 0)))

    def derivatives(self) -> tuple[Floats, Floats]:
        """Give the exact gradient, and the information of the working linear model."""
        return self.gradient, self.information


class FaceHessian(NamedTuple):
    """The Hessian of the deviance, along the face of the boundary that a minimum is on."""

    hessian: Floats
    directions: Floats  # of its coordinates, in `Variances.vector`


class MarginalLikelihood(ABC):
    """Some approximation to the integral over the random effects.

    It remembers the latest modes, from which the next evaluation starts.
    """

    def __init__(
        self,
        structure: RandomStructure,
        conditional: Conditional,
        tally: DistinctCounts,
        rows: float,
    ) -> None:
        self.structure, self.conditional, self.tally, self.rows = (
            structure,
            conditional,
            tally,
            rows,
        )
        self.points = 1  # on each axis
        self.exact_points: int | None = None  # enough for the integrals to be exact, if any are
        self._coef_informations: list[Floats] = []  # the last two
        self._latest: tuple[Variances, int, MarginalDeviance] | None = None

    @abstractmethod
    def integrate(self, at: Variances, conditional: Conditional, rough: bool) -> Integral | None:
        """Give None where the parameters are invalid. `rough` asks for the information too."""

    @abstractmethod
    def modes(self) -> Floats:
        """Give the vector of all the conditional modes, at the latest valid parameters."""

    @abstractmethod
    def row_scores(self, at: Variances) -> RowScores:
        """Share out the exact gradient among the rows, which must be in memory."""

    def scores(self, at: Variances) -> Floats:
        """Give each row's part of the score in its predictor, and then in each variance."""
        found, conditional = self.row_scores(at), self.conditional_at(at)
        parts = [found.predictor[None]]
        for factor, span in self.structure.components:
            units, slopes = unit_matrices(span.stop - span.start), found.covariances[factor]
            parts.append(np.einsum("kij,ijn->kn", units, slopes[span, span]))
        if conditional.has_shape:
            parts.append(-conditional.shape * found.shape[None])
        return np.vstack(parts)

    def coefficient_information(self, at: Variances) -> Floats | None:
        """Give the exact information about the coefficients, if it needs no differences."""
        return None

    def refine(self) -> None:
        """Take about twice the points, unless this is Laplace's approximation."""
        if self.points > 1:
            rungs = ladder(self.structure.pattern.widths[0])
            self.points = min(2 * self.points - 1, rungs[-1])

    def random_part(self, at: Variances) -> Variances:
        """Leave out the shape."""
        return Variances(at.free, at.roots[: len(self.structure.components)])

    def conditional_at(self, at: Variances) -> Conditional:
        """Give the response's distribution. A shape stays finite, so that it has a derivative."""
        if not self.conditional.has_shape:
            return self.conditional
        least = 1e-9 / self.tally.values.max(initial=1) ** 0.5
        return self.conditional.at_shape(1 / max(at.vector[-1], least * self.conditional.has_limit))

    def __call__(self, at: Variances, rough: bool = True) -> MarginalDeviance:
        """Evaluate. Only with `rough` is the result's information filled in."""
        if self._latest is not None and self._latest[:2] == (at, self.points):
            return self._latest[2]
        self._latest = None
        invalid = MarginalDeviance.invalid(at)
        if self.conditional.has_shape and not (self.conditional.has_limit or at.vector[-1] > 1e-14):
            return invalid
        conditional = self.conditional_at(at)
        found = self.integrate(at, conditional, rough)
        if found is None or not math.isfinite(found.value + found.coef.sum()):
            return invalid
        value, slopes = found.value, self.structure.by_component(found.covariances)
        if conditional.has_shape:
            saturated, slope = np.dot(conditional.saturated(self.tally.values), self.tally.weights)
            value += saturated
            slopes.append(np.array([[-conditional.shape * (found.shape + slope)]]))
        gradient = -2 * gradient_vector(found.coef, slopes)
        information = self._information(found, conditional) if rough else np.zeros((0, 0))
        point = MarginalDeviance(
            -2 * value, gradient, information, self._sharpness(at, found.weight)
        )
        if rough:
            self._latest = at, self.points, point
        return point

    def curvature(self, at: Variances, point: MarginalDeviance) -> FaceHessian:
        """Differentiate the exact gradient, by a step that moves eta by about 1e-5."""
        chart, exact = Chart.at(at, point.gradient), self.coefficient_information(at)
        face, axes = np.flatnonzero(chart.on_face), np.eye(len(chart.on_face))
        if exact is None:
            # Large groups say far more of contrasts within them than between. On axes that mix
            # the two, the error in the first would swamp the second.
            own = slice(len(at.free))
            axes[own, own] = np.linalg.eigh(point.information[own, own]).eigenvectors
        rough = np.einsum("ij,ij->j", axes, chart.curvature(point.information) @ axes)
        spread = rough.clip(1e-300) ** -0.5
        share = max(1e-5, 3e-9 * math.sqrt(point.sharpness))  # as the gradient loses its digits
        steps = share * np.minimum(spread * math.sqrt(self.rows), 1e3 * chart.room)
        directions, known = chart.jacobian @ axes[:, face], 0 if exact is None else len(exact)
        hessian = np.zeros((len(face), len(face)))
        for column, i in enumerate(face[known:], known):
            moved = self(chart.move(steps[i] * axes[:, i]), rough=False)
            hessian[:, column] = (moved.gradient - point.gradient) @ directions / steps[i]
        if exact is not None:
            hessian[:, :known] = np.vstack([2 * exact, hessian[:known, known:].T])
        return FaceHessian(
            (hessian + hessian.T) / 2 + chart.bending[np.ix_(face, face)], directions
        )

    def _sharpness(self, at: Variances, weight: float) -> float:
        levels = self.structure.pattern.levels
        pairs = zip(self.structure.components, at.roots, strict=False)
        shares = (np.vdot(root, root) / levels[factor] for (factor, _), root in pairs)
        return abs(weight) * float(max(shares))

    @property
    def _needs_information(self) -> bool:
        """With many rows, the coefficients' is no longer worth a pass once it has settled."""
        if self.rows < FEW_ROWS or len(self._coef_informations) < 2:
            return True
        before, last = self._coef_informations
        return not np.allclose(before.diagonal(), last.diagonal(), rtol=0.1, atol=0)

    def _information(self, found: Integral, conditional: Conditional) -> Floats:
        """Give the expected information of a linear mixed model with the working weights."""
        if found.coef_information is not None:
            self._coef_informations = [*self._coef_informations[-1:], found.coef_information]
        assert found.precisions is not None
        blocks = [2 * self._coef_informations[-1]]
        for factor, span in self.structure.components:
            units, squares = unit_matrices(span.stop - span.start), found.precisions[factor]
            half = np.einsum("kjl,ijlm->kim", units, squares[span, span, span, span])
            blocks.append(np.einsum("kim,nmi->kn", half, units))
        if conditional.has_shape:
            blocks.append(np.array([[2 * found.shape_information * conditional.shape**2]]))
        information = np.zeros((sum(map(len, blocks)),) * 2)
        first = 0
        for block in blocks:
            information[first : first + len(block), first : first + len(block)] = block
            first += len(block)
        return information


def precision_squares(precisions: Floats) -> Floats:
    """Give the sum over levels of A[i, j] A[k, l], where A is a level's block of Z'V^-1 Z."""
    flat = precisions.reshape(-1, precisions.shape[-1])
    return np.asarray(np.dot(flat, flat.T).reshape((len(precisions),) * 4))
