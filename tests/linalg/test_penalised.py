"""The grouped factorisation against dense algebra on the whole matrix."""

import numpy as np
import pytest
from scipy import linalg

from glmkit.errors import LimitError
from glmkit.linalg import links
from glmkit.linalg.elimination import factorise_groups
from glmkit.linalg.grouped import GroupedRows
from glmkit.linalg.pattern import MAX_CROSSED, Pattern
from glmkit.linalg.penalised import factorise

ROWS = 150
LEVELS = {"pupil": 24, "class": 8, "school": 4, "rater": 7, "day": 5}
DESIGNS = [
    {"pupil": 1},
    {"pupil": 3},
    {"school": 2, "pupil": 2, "class": 1},
    {"rater": 1, "pupil": 1},
    {"pupil": 2, "rater": 2, "day": 1},
    {"pupil": 2, "day": 2, "class": 2, "school": 1, "rater": 1},
]


@pytest.mark.parametrize("as_if_large", [False, True])
@pytest.mark.parametrize("singular", [False, True])
@pytest.mark.parametrize("design", DESIGNS, ids=str)
def test_matches_dense_algebra(design, singular, as_if_large, monkeypatch):
    for limit in ("_DENSE_SPEED", "_CACHED", "_KEPT_PAIRS") if as_if_large else ():
        monkeypatch.setattr(links, limit, 0)
    rng = np.random.default_rng(1)
    every = {name: rng.integers(count, size=ROWS) for name, count in LEVELS.items()}
    every |= {"class": every["pupil"] // 3, "school": every["pupil"] // 6}
    codes, widths = [every[name] for name in design], list(design.values())
    pattern = Pattern.find(codes, [LEVELS[name] for name in design], widths)
    assert len(pattern.crossed) == len(design.keys() & {"rater", "day"})
    effects = [rng.normal(size=(width, ROWS)) for width in widths]
    roots = [rng.normal(size=(width, width)) for width in widths]
    for root in roots if singular else ():
        root[:, -1] = 0
    weights, x = rng.uniform(0.5, 2, ROWS), rng.normal(size=(3, ROWS))

    rows = GroupedRows(pattern, codes)
    z = np.array([rows.times(effects, unit) for unit in np.eye(pattern.size)])
    scale = linalg.block_diag(
        *(np.kron(roots[f], np.eye(pattern.levels[f])) for f in pattern.spans)
    )
    square = z * weights @ z.T
    spherical = scale.T @ square @ scale + np.eye(pattern.size)
    inverse = scale @ np.linalg.solve(spherical, scale.T)

    def same(ours, dense):
        np.testing.assert_allclose(ours, dense, rtol=1e-8, atol=1e-9)

    gram, border = rows.gram(effects, weights), rows.totals(effects, x * weights)
    same(border, x * weights @ z.T)
    same(gram.times(border), border @ square)
    random = factorise_groups(gram, roots)
    same(random.log_determinant, np.linalg.slogdet(spherical)[1])
    same(random.solve(border), border @ inverse)
    same(random.quadratic(border), border @ inverse @ border.T)
    selected = random.selected_inverse()
    same(rows.quadratic(effects, selected), np.einsum("ir,ij,jr->r", z, inverse, z))
    for factor, span in pattern.spans.items():
        shape = 2 * (widths[factor], pattern.levels[factor])
        same(selected.blocks[factor], np.einsum("iljl->ijl", inverse[span, span].reshape(shape)))
        precision = (square - square @ inverse @ square)[span, span]
        same(selected.slopes[factor], np.einsum("iljl->ij", precision.reshape(shape)))

    matrix = x * weights @ x.T + np.eye(3)
    whole = factorise(matrix, random, border)
    joint = np.block([[matrix, border @ scale], [scale.T @ border.T, spherical]])
    same(whole.log_determinant, np.linalg.slogdet(joint)[1])
    right = rng.normal(size=3 + pattern.size)
    expected = np.linalg.solve(joint, np.concatenate([right[:3], right[3:] @ scale]))
    coef, modes = whole.solve(right[:3], right[3:])
    same(coef, expected[:3])
    same(modes, scale @ expected[3:])


def test_without_groups_it_is_a_dense_cholesky():
    matrix = np.array([[4.0, 1], [1, 3]])
    whole = factorise(matrix)
    assert whole.log_determinant == pytest.approx(np.log(11))
    assert whole.solve(np.array([5.0, 4]))[0] == pytest.approx([1, 1])
    assert factorise(-matrix) is None


def test_negative_weights_may_leave_no_factorisation():
    rows = GroupedRows(Pattern.find([np.arange(2)], [2], [1]), [np.arange(2)])
    gram = rows.gram([np.ones((1, 2))], np.array([1, -0.5]))
    assert factorise_groups(gram, [np.eye(1)]).log_determinant == pytest.approx(0)
    assert factorise_groups(gram, [2 * np.eye(1)]) is None


def test_too_many_crossed_effects_are_refused():
    count = MAX_CROSSED + 1
    codes = [np.arange(2 * count) // 2, np.arange(2 * count) % count]
    with pytest.raises(LimitError, match="12,001 random effects"):
        Pattern.find(codes, [count, count], [1, 1])
