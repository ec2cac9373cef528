"""The likelihood of a model with one grouping factor, which is a product of small integrals.

A group's effects are b = Lambda u, with u standard normal, and h(u) is the log of its integrand.
Adaptive Gauss-Hermite quadrature (Liu and Pierce 1994; Pinheiro and Chao 2006) puts the nodes at
u + R z, where u is the mode of h and R R' is the inverse of its curvature H there. With one node
this is Laplace's approximation. Arrays have the groups or the rows on their last axis.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.linalg.stacks import cholesky_solve, product, transpose
from glmkit.models.mixed.conditional import Conditional, RowDerivatives
from glmkit.models.mixed.hermite import Rule
from glmkit.sources.grouped import GroupedBlock

MAX_MODE_STEPS = 100
MAX_CUTS = 10  # of one step: any more, and the modes are pressed against the edge of a link's range
SURE_GAIN = 1e-4  # a Newton step this short is taken on trust, as rounding can hide its gain
_CACHED = 2**15  # numbers in the arrays for one batch of nodes


class Mode(NamedTuple):
    """The maximum of each group's integrand."""

    u: Floats
    eta: Floats
    rows: RowDerivatives
    height: Floats  # h(u)
    scores: Floats  # Z's
    gram: Floats  # Z'WZ
    root: Floats  # R, which is upper triangular
    concave: bool  # if not, R is that of the weights' sizes, so that Newton's steps climb

    @property
    def laplace(self) -> Floats:
        """Laplace's approximation to the log of each integral."""
        return np.asarray(self.height + np.log(self.root.diagonal()).sum(axis=1))


class Gradient(NamedTuple):
    """Derivatives of the log-likelihood."""

    rows: Floats  # in each row's fixed predictor
    factor: Floats  # in each entry of Lambda, for each group
    shape: Floats  # in the log of the shape, for each group


class Posterior(NamedTuple):
    """Averages over the nodes, weighted by each group's integrand."""

    log_mass: Floats  # of each integral, relative to Laplace's approximation
    gradient: Gradient  # with the nodes held still
    pull: Floats  # the slope of h, which is the derivative in the nodes' centre
    stretch: Floats  # the derivative in R, times R'


class Batch(NamedTuple):
    """Some of the nodes. The axis of the nodes comes just before the last."""

    z: Floats
    u: Floats
    rows: RowDerivatives
    mass: Floats


@dataclass(frozen=True, eq=False)
class Integrands:
    """A tile of whole groups, at given parameters. Its numbers are X', and below them Z'."""

    block: GroupedBlock
    conditional: Conditional
    coef: Floats
    factor: Floats  # Lambda
    has_intercept: bool  # whether Z's first column is all ones, which spares its products

    @property
    def x(self) -> Floats:
        """The fixed effects' columns."""
        return self.block.numbers[: len(self.coef)]

    @property
    def z(self) -> Floats:
        """The random effects' columns."""
        return self.block.numbers[len(self.coef) :]

    @cached_property
    def fixed(self) -> Floats:
        """The linear predictor without the random effects."""
        return np.asarray(np.dot(self.coef, self.x) + self.block.offset)

    def mode(self, start: Floats | None) -> Mode | None:
        """Find all the modes by Newton's method, halving each group's step as it needs.

        Gives None if some group has no valid predictor, or no maximum inside the valid range.
        """
        size = (len(self.factor), len(self.block.runs))
        base, best = np.zeros(size), np.full(size[1], -math.inf)
        step, last_gain = base if start is None else start, math.inf
        for _ in range(MAX_MODE_STEPS):
            at = self._at(base + step)
            improved = at.height >= best - 1e-11 * (1 + np.abs(best))
            improved &= at.height > -math.inf
            if not improved.all():
                if np.abs(step[:, ~improved]).max(axis=0).min() < 1e-12:
                    return None
                step = np.where(improved, step, step / 3)
                continue
            slope = _times(transpose(at.root), self._slope(at))
            gains = np.einsum("rg,rg->g", slope, slope)
            gain = gains.max()
            if gain < 1e-19 or last_gain < 1e-10:  # the second allows for rounding error
                return at if at.concave else None
            base, step, last_gain = at.u, _times(at.root, slope), gain
            best = np.where(gains < SURE_GAIN, -math.inf, at.height)
        return None

    def integrate(self, mode: Mode, rule: Rule) -> tuple[Floats, Gradient]:
        """Give the log of each group's integral, and the exact gradient of their sum."""
        posterior = self._laplace(mode) if rule.nodes.shape[1] == 1 else self._average(mode, rule)
        held, moved = posterior.gradient, self._through_nodes(mode, posterior)
        gradient = Gradient(*(a + b for a, b in zip(held, moved, strict=True)))
        return mode.laplace + posterior.log_mass, gradient

    def _at(self, u: Floats) -> Mode:
        block, runs = self.block, self.block.runs
        eta = self.along(np.dot(self.factor, u))
        eta += self.fixed
        rows = self.conditional.rows(eta, block.y, block.weights)
        height = runs.sum(rows.loglik) - np.einsum("rg,rg->g", u, u) / 2
        gram = self.gram(rows.weight)
        root = self._root(gram)
        scores, concave = self.totals(rows.score), root is not None
        if root is None:
            root = self._root(self.gram(np.nan_to_num(np.abs(rows.weight), posinf=0)))
        return Mode(
            u, eta, rows, height, scores, gram, gram * np.nan if root is None else root, concave
        )

    def along(self, effects: Floats) -> Floats:
        """Give Z b, for each node if there are several."""
        spread = self.block.runs.spread
        result = spread(effects[0])
        if not self.has_intercept:
            result *= self.z[0]
        for column, values in zip(self.z[1:], effects[1:], strict=True):
            result += column * spread(values)
        return result

    def quadratic(self, matrices: Floats) -> Floats:
        """Give z'Mz for each row z of Z, with its group's matrix M."""
        result = self.along(matrices[0])
        if not self.has_intercept:
            result *= self.z[0]
        for column, row in zip(self.z[1:], matrices[1:], strict=True):
            result += column * self.along(row)
        return result

    def totals(self, values: Floats, effects: int | None = None) -> Floats:
        """Give Z'v for each group, for all the effects or the first few."""
        columns, add_up = enumerate(self.z[:effects]), self.block.runs.sum
        return np.array(
            [add_up(values if self.has_intercept and not r else values * z) for r, z in columns]
        )

    def gram(self, weight: Floats) -> Floats:
        """Give Z'WZ for each group."""
        z, runs = self.z, self.block.runs
        gram = np.empty((len(z), len(z), len(runs)))
        for r, column in enumerate(z):
            own = weight if self.has_intercept and not r else weight * column
            gram[r, : r + 1] = gram[: r + 1, r] = self.totals(own, r + 1)
        return gram

    def _root(self, gram: Floats) -> Floats | None:
        size, factor = len(self.factor), self.factor
        both = (factor[:, None, :, None] * factor[None, :, None, :]).reshape(size**2, size**2)
        curvature = np.dot(both.T, gram.reshape(size**2, -1))
        curvature[:: size + 1] += 1
        identity = np.eye(size)[:, :, None].repeat(gram.shape[-1], axis=-1)
        solved = cholesky_solve(curvature.reshape(gram.shape), identity)
        return None if solved is None else transpose(solved[0])

    def _laplace(self, mode: Mode) -> Posterior:
        shape = self._shape_score(mode.rows) if self.conditional.has_shape else np.zeros(1)
        gradient = Gradient(mode.rows.score, mode.scores[:, None] * mode.u, shape)
        stretch = np.broadcast_to(np.eye(len(mode.u))[:, :, None], mode.root.shape)
        # The slope is only rounding error, but carrying it cancels the same error in the scores.
        return Posterior(np.zeros(1), gradient, self._slope(mode), stretch)

    def _slope(self, mode: Mode) -> Floats:
        return np.asarray(np.dot(self.factor.T, mode.scores) - mode.u)

    def _shape_score(self, rows: RowDerivatives) -> Floats:
        block = self.block
        return block.runs.sum(
            self.conditional.shape_derivatives(rows, block.y, block.weights).loglik
        )

    def batches(self, mode: Mode, rule: Rule) -> Iterator[Batch]:
        """Evaluate the integrands at the nodes, a few at a time."""
        block, size = self.block, max(_CACHED // len(self.block), 1)
        loadings = np.einsum("rs,scg->crg", self.factor, mode.root)
        reach = np.array([self.along(loading) for loading in loadings])  # of eta, for a unit of z
        for first in range(0, len(rule.log_weights), size):
            z = rule.nodes[:, first : first + size]
            u = mode.u[:, None] + np.einsum("rcg,ck->rkg", mode.root, z)
            eta = z[0, :, None] * reach[0] if len(z) == 1 else np.dot(z.T, reach)
            eta += mode.eta
            rows = self.conditional.rows(eta, block.y, block.weights)
            log_mass = block.runs.sum(rows.loglik) - np.einsum("rkg,rkg->kg", u, u) / 2
            log_mass -= mode.height
            log_mass += (rule.log_weights[first : first + size] + (z * z).sum(axis=0) / 2)[:, None]
            mass = np.exp(log_mass)
            if not math.isfinite(log_mass.min()):  # far nodes can overflow, and have no mass
                mass[np.isnan(mass)] = 0
                empty = block.runs.spread(mass) == 0
                for values in rows[:3]:
                    values[empty] = 0
            yield Batch(z, u, rows, mass)

    def _average(self, mode: Mode, rule: Rule) -> Posterior:
        runs = self.block.runs
        total, shape = np.zeros((2, len(runs)))
        factor, stretch = np.zeros((2, *mode.root.shape))
        score, pull = np.zeros(len(self.block)), np.zeros_like(mode.u)
        for z, u, rows, mass in self.batches(mode, rule):
            scores = self.totals(rows.score) * mass
            slope = np.einsum("rc,rkg->ckg", self.factor, scores) - u * mass
            total += mass.sum(axis=0)
            score += np.einsum("kn,kn->n", runs.spread(mass), rows.score)
            factor += np.einsum("rkg,ckg->rcg", scores, u)
            pull += slope.sum(axis=1)
            stretch += np.einsum("rkg,ck->rcg", slope, z)
            if self.conditional.has_shape:
                shape += np.nansum(self._shape_score(rows) * mass, axis=0)
        score /= runs.spread(total)
        gradient = Gradient(score, factor / total, shape / total)
        stretch = np.einsum("srg,scg->rcg", mode.root, stretch / total)
        return Posterior(np.log(total), gradient, pull / total, stretch + np.eye(len(u))[..., None])

    def _through_nodes(self, mode: Mode, posterior: Posterior) -> Gradient:
        """Give the part of the gradient that comes from moving and rescaling the nodes.

        The chain rule runs backwards: from R to H, from H to the rows' weights, and from the
        mode to the equation that defines it.
        """
        block, factor, root, rows = self.block, self.factor, mode.root, mode.rows
        upper = np.triu(np.ones_like(factor)) - np.eye(len(factor)) / 2
        half = np.einsum("rag,abg,cbg->rcg", root, posterior.stretch * upper[..., None], root)
        by_curvature = np.einsum("ra,acg->rcg", factor, half + transpose(half)) / -2
        by_gram = np.einsum("rag,ca->rcg", by_curvature, factor)
        by_weight = self.quadratic(by_gram)
        by_eta = self.conditional.weight_slope(mode.eta, rows) * by_weight
        by_mode = posterior.pull + np.dot(factor.T, self.totals(by_eta))
        adjoint = _times(root, _times(transpose(root), by_mode))
        by_score = self.along(np.dot(factor, adjoint))
        by_eta -= rows.weight * by_score
        by_factor = self.totals(by_eta)[:, None] * mode.u + mode.scores[:, None] * adjoint
        by_factor += 2 * product(mode.gram, by_curvature)
        by_shape = np.zeros(1)
        if self.conditional.has_shape:
            change = self.conditional.shape_derivatives(rows, block.y, block.weights)
            by_shape = block.runs.sum(change.score * by_score + change.weight * by_weight)
        return Gradient(by_eta, by_factor, by_shape)


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray(np.einsum("rcg,cg->rg", matrices, vectors))
