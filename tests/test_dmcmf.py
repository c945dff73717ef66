import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import LinearSVC

from geobench.api import GeobenchError
from geobench_plugins.categorization import svm
from geobench_plugins.categorization.dmcmf import features, proposals
from geobench_plugins.categorization.dmcmf.graph import project_to_simplex
from geobench_plugins.categorization.dmcmf.graphlets import Graphlets, adjacency, random_walks
from geobench_plugins.categorization.dmcmf.hashing import Hasher
from geobench_plugins.categorization.dmcmf.kernel import Bags, likeness
from geobench_plugins.categorization.dmcmf.selection import select, unusual
from geobench_plugins.categorization.dmcmf.solver import Solver, SolverConfig


def random_boxes(rng, count):
    sides = rng.choice([1 / 8, 1 / 4, 1 / 2], (count, 1))
    starts = rng.random((count, 2)) * (1 - sides)
    return np.hstack([starts, starts + sides]).astype(np.float32)


def random_graphlets(rng, photos=8, layout="stacked"):
    counts = rng.integers(1, 7, photos)
    patches = [rng.standard_normal((count, 6), np.float32) for count in counts]
    return Graphlets.build([random_boxes(rng, count) for count in counts], patches, 3, layout, 0)


def plain_objective(solver):
    """Eq. 7 with dense matrices and the Laplacian."""
    c, n = solver.config, len(solver.U)
    graph, start = (
        torch.zeros(n, n).scatter(1, solver.neighbours, weights).double() for weights in (solver.N, solver.N0)
    )
    codes, r, m = solver.I.double(), solver.R.double(), solver.M.double()
    symmetric = (graph + graph.T) / 2
    with torch.no_grad():
        hashed = solver.hasher(solver.graphlets.vectors(slice(None))).double()
        b = sum(parameter.double().square().sum() for parameter in solver.hasher.b.parameters())
    return float(
        (m - codes @ r.T).square().sum() / 2
        + c.nu * (m - solver.U).abs().sum()
        + solver.beta / 2 * (graph - start).square().sum()
        + c.gamma / 2 * (codes - hashed).square().sum()
        + c.delta / 2 * torch.trace(codes.T @ (symmetric.sum(1).diag() - symmetric) @ codes)
        + c.mu / 2 * r.square().sum()
        + c.theta / 2 * b
    )


@settings(max_examples=40)
@given(st.integers(0, 10_000), st.booleans(), st.booleans(), st.integers(1, 4))
def test_no_solver_step_raises_the_objective(seed, binary, pooled, layers):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    weights = dict(zip(["nu", "beta", "gamma", "delta", "mu", "theta"], 10 ** rng.uniform(-2, 1, 6), strict=True))
    config = SolverConfig(
        **weights, bits=8, width=12, layers=layers, binary=binary, tie_labels=pooled, rescale_beta=pooled
    )
    graphlets = random_graphlets(rng, layout="pooled" if pooled else "stacked")
    hasher = Hasher(graphlets.vectors(slice(1)).shape[1], config)
    solver = Solver(graphlets, torch.from_numpy(rng.random((8, 4)) < 0.4), hasher, config)
    first = before = plain_objective(solver)
    for step in solver.steps * 3:
        step()
        after = plain_objective(solver)
        assert after <= before * (1 + 1e-6), step.__name__
        assert solver.objective() == pytest.approx(after, rel=1e-5)
        before = after
    assert before < first
    torch.testing.assert_close(solver.N.sum(1), torch.ones(len(graphlets)))
    assert (graphlets.photo[solver.neighbours] != graphlets.photo[:, None]).all()
    assert bool((solver.I.abs() == 1).all()) == binary


def test_the_simplex_projection_is_the_nearest_point():
    rows = torch.randn(50, 6, generator=torch.Generator().manual_seed(0))
    projected = project_to_simplex(rows)
    torch.testing.assert_close(projected.sum(1), torch.ones(50))
    towards_corners = torch.einsum("rc,rkc->rk", rows - projected, torch.eye(6) - projected[:, None])
    assert projected.min() >= 0
    assert towards_corners.max() < 1e-5


@pytest.mark.parametrize("distance", ["hamming", "jaccard"])
@pytest.mark.parametrize("pooling", ["mean", "nearest"])
def test_the_kernel_equals_a_loop_over_equally_sized_pairs(distance, pooling):
    rng = np.random.default_rng(0)
    graphlets = random_graphlets(rng)
    bits = rng.random((len(graphlets), 16)) < 0.5
    bags, chosen = Bags.of(graphlets, torch.from_numpy(2 * bits - 1).float(), distance, pooling), [1, 4, 6]
    found = likeness(bags, bags.of_photos(torch.tensor(chosen)), distance, pooling)
    for photo, (column, landmark) in itertools.product(range(8), enumerate(chosen)):
        groups = (
            [bits[(graphlets.photo == own) & (graphlets.sizes() == size)] for own in (photo, landmark)]
            for size in (1, 2, 3)
        )
        pairs = [cdist(a, b, distance) for a, b in groups if len(a) and len(b)]
        means = [(own.min(axis=0) if pooling == "nearest" else own).mean() for own in pairs]
        assert found[photo, column].item() == pytest.approx(np.exp(-np.mean(means)), rel=1e-5)


def test_a_small_object_is_found_only_by_searching_tiles():
    photo = np.random.default_rng(0).integers(90, 110, (4096, 4096, 3), dtype=np.uint8)
    photo[2800:2900, 600:700] = 230

    def best_box(tile_size):
        return proposals.propose(photo, proposals.ring_filter(), tile_size, most=1)[0] * 4096

    np.testing.assert_allclose(best_box(1024), [586, 2786, 714, 2914], atol=20)
    assert np.ptp(best_box(4096)[::2]) >= 512


def test_opencvs_trained_filter_is_read_from_its_folder(shared, tmp_path):
    weights = proposals.trained_filter(shared / "data/bing")
    assert np.corrcoef(weights.ravel(), proposals.ring_filter().ravel())[0, 1] > 0.3
    with pytest.raises(GeobenchError, match="ObjNessB2W8MAXBGR"):
        proposals.trained_filter(tmp_path)


@pytest.mark.parametrize("shape", [(1, 1), (3, 500), (40, 2100)])
def test_blank_and_odd_photos_give_finite_patches(shape):
    photo = np.zeros((*shape, 3), np.uint8)
    boxes = proposals.propose(photo, proposals.ring_filter(), 1024, 84)
    described = features.describe(features.crop(photo, boxes, 32))
    assert np.isfinite(described).all()
    assert len(set(select(described, boxes, 10))) == 10


def test_features_are_colour_moments_and_gradient_histograms():
    patches = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), dtype=np.uint8)
    patches[1] = 0
    patches[1, 4:] = 200  # one horizontal edge, in the first row of cells
    described, values = features.describe(patches), patches[0].reshape(-1, 3) / 255
    assert described.shape == (2, 137)
    np.testing.assert_allclose(
        described[0, :9], [*values.mean(0), *values.std(0), *np.cbrt(stats.moment(values, 3))], atol=1e-4
    )
    expected = np.zeros((4, 4, 8))
    expected[0, :, 4] = 0.5
    np.testing.assert_allclose(described[1, 9:], expected.ravel(), atol=1e-4)


def test_selection_takes_one_patch_of_each_kind():
    rng = np.random.default_rng(0)
    kinds = np.repeat(np.arange(4), 10)
    described = rng.standard_normal((4, 137))[kinds] + 0.05 * rng.standard_normal((40, 137))
    assert sorted(kinds[select(described.astype(np.float32), random_boxes(rng, 40), 4)]) == [0, 1, 2, 3]


def test_patches_are_adjacent_if_their_cells_touch_on_neighbouring_levels():
    eighths = np.array([[0, 0, 1, 1], [1, 1, 2, 2], [2, 0, 4, 2], [0, 0, 4, 4], [7, 7, 8, 8]], np.float32)
    pairs = {tuple(pair) for pair in np.argwhere(np.triu(adjacency(eighths / 8))).tolist()}
    assert pairs == {(0, 1), (1, 2), (2, 3), (3, 4)}  # the last is alone, and joins its nearest


def test_walks_follow_edges_and_repeat_neither_a_patch_nor_each_other():
    adjacent = adjacency(random_boxes(np.random.default_rng(0), 10))
    walks = random_walks(adjacent, 5, seed=0)
    _, singles, *longer = np.bincount([*map(len, walks)])
    assert (singles, len(longer), max(longer)) == (10, 4, 5)
    assert all(adjacent[step] for walk in walks for step in itertools.pairwise(walk))
    assert len({frozenset(walk) for walk in walks if len(set(walk)) == len(walk)}) == len(walks)


def test_the_unusual_tiles_are_those_of_objects_that_lie_across_up_to_four():
    rng = np.random.default_rng(0)
    kinds = rng.permutation([0] * 60 + [1] * 35 + [2] * 4 + [3])
    rows = (rng.normal(size=(4, 32))[kinds] + 0.2 * rng.normal(size=(100, 32))).astype(np.float32)
    assert sorted(unusual(rows, 5)) == np.flatnonzero(kinds > 1).tolist()
    assert unusual(rows[:1], 5) == [0]


def test_the_landmark_svm_equals_one_on_the_whole_kernel_and_is_bounded(monkeypatch):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((80, 5)).astype(np.float32)
    labels = np.stack([np.linalg.norm(rows, axis=1) > 2, np.zeros(80, bool)], axis=1)
    monkeypatch.setattr(svm, "choose_strength", lambda *_: 10)
    root = np.linalg.cholesky(rbf_kernel(stats.zscore(rows.astype(float)), gamma=1 / 5))
    expected = LinearSVC(C=10, tol=1e-8).fit(root, labels[:, 0]).decision_function(root)
    scores = svm.Svm.fit(rows, labels, "rbf", 0)(rows)
    np.testing.assert_allclose(scores[:, 0], expected, atol=0.05)
    assert (scores[:, 1] < 0).all()
    monkeypatch.setattr(svm, "LANDMARKS", 16)
    assert len(svm.Svm.fit(rows, labels, "rbf", 0).landmarks) == 16
