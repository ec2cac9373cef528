"""Starting values at which the extra zeros are just those at one edge of the data.

Where a plane has only zeros beyond it, a zero-inflated likelihood has a supremum at infinity: the
chance of an extra zero is 1 beyond the plane, and 0 elsewhere. If the zeros show little pattern,
such a supremum is often the highest, and Newton's method does not find it from afar. The planes to
try are the faces of the convex hull of the rows that have positive counts.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from glmkit.arrays import Floats

_HULL_COLUMNS = 5  # the number of faces grows exponentially with them
_FACES = 500
_TRIED = 3
_ON_THE_PLANE = 1e-6


def inward_of(positive: Floats) -> Floats:
    """Give the free coefficients that take every positive row's predictor to about -1."""
    return -np.asarray(np.linalg.lstsq(positive[:, 1:], np.ones(len(positive)))[0], float)


def edge_starts(positive: Floats, zeros: Floats, gains: Floats, lead: float) -> Iterator[Floats]:
    """Give coefficients for the zero part, the most promising first.

    `positive` and `zeros` are rows of its model matrix, after a first column that holds the part
    of its predictor that is fixed. `gains` is what each zero would add to the log-likelihood if
    it were certain, and `lead` is how far the best maximum is above having no extra zeros.
    """
    inward = inward_of(positive)
    # An edge with few of the zeros changes the count part little, and gains about its total.
    needed = max(min((lead - 1) / 1.3, gains.sum() / 20), 0)
    planes = _planes(positive, zeros, gains, np.append(0, inward))
    fixed = np.vstack([positive, zeros])[:, 0]
    shares = planes[0] * np.abs(fixed).max()  # a plane that uses the fixed part has a fixed scale
    beyond = zeros @ planes
    totals = gains @ (beyond > _ON_THE_PLANE) * (shares > -_ON_THE_PLANE)
    distinct = np.unique(-totals.round(9), return_index=True)[1]
    for place, face in enumerate(distinct[totals[distinct] > needed][:_TRIED]):
        plane, nearest = planes[:, face], beyond[beyond[:, face] > _ON_THE_PLANE, face].min()
        if shares[face] > _ON_THE_PLANE:
            yield plane[1:] / plane[0] + min(nearest / plane[0] / 2 + 1, 20) * inward
        else:
            yield 8 / nearest * plane[1:] + 4 * inward  # a step
            if not place:
                yield 4 / np.std(positive @ plane).clip(0.2) * plane[1:] + inward  # a ramp


def _planes(positive: Floats, zeros: Floats, gains: Floats, inward: Floats) -> Floats:
    """Give columns d for which no positive row has x'd > 0."""
    rows = np.vstack([positive, zeros])
    spread = rows.std(axis=0)
    constant = spread <= 1e-13 * np.abs(rows[0])
    axes = np.diag(1 / np.where(constant, np.inf, spread))
    axes = np.hstack([axes, -axes])
    axes += np.outer(inward, (positive @ axes).max(axis=0))
    promise = (gains @ (zeros @ axes > _ON_THE_PLANE)).reshape(2, -1).max(axis=0)
    order = np.argsort(-np.where(constant, np.inf, promise), kind="stable")
    chosen = order[rows[:, order].any(axis=0)][:_HULL_COLUMNS]
    whiten = np.linalg.pinv(np.linalg.qr(rows[:, chosen], mode="r"), 1e-14) * np.sqrt(len(rows))
    rays = whiten @ _extreme_rays(positive[:, chosen] @ whiten)
    return np.hstack([axes, np.eye(len(spread))[:, chosen] @ rays])


def _extreme_rays(points: Floats) -> Floats:
    """Give the outward normals of the faces of the cone that some points span."""
    from scipy.spatial import ConvexHull

    axis = np.linalg.lstsq(points, np.ones(len(points)), rcond=None)[0]
    heights, across = points @ axis, linalg.null_space(axis[None])
    if not across.size or heights.min() < 1e-3:  # with an intercept, every height is 1
        return np.zeros((len(axis), 0))
    section = np.unique(points @ across / heights[:, None], axis=0)
    if section.shape[1] == 1:
        faces = np.array([[1, -section.max()], [-1, section.min()]])
    else:  # Qhull's joggle lets the points be few, or lie in a plane
        enough = np.resize(section, (max(len(section), len(axis) + 1), section.shape[1]))
        faces = ConvexHull(enough, qhull_options="QJ").equations
    faces = faces[np.unique(faces.round(5), axis=0, return_index=True)[1][:_FACES]]
    return np.asarray(np.column_stack([across, axis]) @ faces.T)
