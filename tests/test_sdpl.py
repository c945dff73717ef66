import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

import geobench
from geobench.api import GeobenchError, Runtime
from geobench.engine.optimisation import lr_factor, make_optimizer
from geobench_plugins.crossview.classification import Heads
from geobench_plugins.crossview.partition import MaskPooling, dense_spans, equal_shares, offset_in_cells, part_masks
from geobench_plugins.crossview.sdpl import Sdpl
from helpers import built, run_tiny


def untrained(**settings):
    return built("sdpl", **settings)


def naive_gem(feature_map, rings, offset):
    """The paper's construction: cut out each square and remove the inner one. [C, H, W] to [part, C]."""
    side = feature_map.shape[1]
    step, centre = side // (2 * rings), side // 2 + offset

    def square(ring):
        span = range(side) if ring == rings else range(centre - ring * step, centre + ring * step)
        return {(row, column) for row in span for column in span}

    parts = [
        square(inner + width) - square(inner) for width in range(1, rings + 1) for inner in range(rings - width + 1)
    ]
    cells = [torch.stack([feature_map[:, row, column] for row, column in part]) for part in parts]
    return torch.stack([part.clamp(min=1e-6).pow(3).mean(0).pow(1 / 3) for part in cells])


def test_the_ten_masks_cover_the_papers_cell_counts_at_every_centre():
    counts = part_masks(32, 4, dense_spans(4), [-2, 0, 2]).sum(2)
    assert counts.tolist() == [[64, 192, 320, 448, 256, 512, 768, 576, 960, 1024]] * 3


@pytest.mark.parametrize(("side", "rings", "offset"), [(32, 4, 2), (16, 4, 1), (8, 4, 1), (12, 3, 2), (6, 1, 0)])
def test_mask_pooling_equals_slicing_in_value_and_gradient(side, rings, offset):
    torch.manual_seed(0)
    feature_map = torch.randn(5, side, side).add(1).requires_grad_()
    offsets = [-offset, 0, offset]
    pooling = MaskPooling(equal_shares(part_masks(side, rings, dense_spans(rings), offsets)), "gem", 5)
    fast = pooling(feature_map.flatten(1).T[None])[0]
    naive = torch.stack([naive_gem(feature_map, rings, shift) for shift in offsets])
    torch.testing.assert_close(fast, naive)
    upstream = torch.randn_like(fast)
    torch.testing.assert_close(*(torch.autograd.grad(pooled, feature_map, upstream) for pooled in (fast, naive)))


@given(st.integers(1, 8), st.integers(0, 50), st.integers(0, 16))
def test_rings_tile_any_map_and_none_is_empty(rings, extra_cells, offset):
    side = 2 * rings + extra_cells
    delta = offset_in_cells(offset, side, rings)
    masks = part_masks(side, rings, dense_spans(rings)[:rings], [-delta, 0, delta])
    assert (masks.sum(1) == 1).all()
    assert masks.any(2).all()
    assert torch.equal(masks[1], masks[1].flip(1))
    assert torch.equal(masks[0], masks[2].flip(1))


def test_offsets_keep_their_proportion():
    assert [offset_in_cells(2, side, 4) for side in (64, 32, 16, 14, 8)] == [4, 2, 1, 1, 1]
    assert [offset_in_cells(offset, 8, 4) for offset in range(5)] == [0, 1, 1, 1, 1]


def test_batched_heads_equal_one_head_for_each_part():
    heads, pooled = Heads(3, 7), torch.randn(5, 3, 7)
    weights, biases = heads.norm.weight.view(3, -1), heads.norm.bias.view(3, -1)
    for part in range(3):
        compressed = F.linear(pooled[:, part], heads.linear.weight[part].T, heads.linear.bias[part, 0])
        expected = F.batch_norm(compressed, None, None, weights[part], biases[part], training=True)
        torch.testing.assert_close(heads(pooled)[:, part], expected, atol=1e-3, rtol=1e-3)


def test_the_default_is_the_published_recipe():
    config = Sdpl.configure({})
    assert (config.backbone, config.image_size, config.last_stride) == ("resnet50.tv_in1k", 512, 1)
    assert (config.epochs, config.batch_size, config.dropout, config.pad) == (1000, 4, 0.75, 10)
    assert [lr_factor(config, epoch * 175, 175) for epoch in (0, 49, 50, 100)] == [1, 1, 0.75, 0.75**2]
    objective = untrained().objective(places=7)
    heads, body = make_optimizer(objective, objective.head_parameters(), config).param_groups
    assert (heads["full_lr"], body["full_lr"], body["weight_decay"], body["nesterov"]) == (1e-3, 1e-4, 5e-4, True)
    assert {id(p) for p in objective.network.fusion.parameters()} <= {id(p) for p in body["params"]}


def test_the_loss_is_summed_over_ten_parts_and_two_views_and_batch_norm_sees_one_view():
    objective = untrained().objective(places=7)
    seen = []
    objective.network.backbone.model.bn1.register_forward_hook(lambda _, inputs, output: seen.append(len(output)))
    images, places = torch.randint(256, (4, 128, 128, 3), dtype=torch.uint8), torch.arange(4)
    loss = objective({"satellite": images, "drone": images, "satellite_place": places, "drone_place": places})["loss"]
    assert loss.item() == pytest.approx(20 * np.log(7), rel=0.01)
    assert seen == [4, 4]


@pytest.mark.parametrize(
    ("backbone", "size", "side"),
    [
        ("resnet18", 150, 10),
        ("resnet26d", 128, 8),
        ("test_convnext", 256, 8),
        ("test_efficientnet", 288, 9),
        ("test_vit", 224, 14),
        ("deit_tiny_distilled_patch16_224", 128, 8),
        ("vit_small_patch14_reg4_dinov2", 126, 9),
        ("swinv2_tiny_window8_256", 256, 8),
    ],
)
def test_runs_on_cnns_and_transformers_at_any_size(backbone, size, side):
    network = untrained(backbone=backbone, image_size=size).network.eval()
    assert network.backbone.shape.side == side
    with torch.no_grad():
        assert network(torch.zeros(1, size, size, 3, dtype=torch.uint8)).shape == (1, 10, 512)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"image_size": 64}, "image_size=128"),
        ({"image_size": 150, "rings": 6}, "image_size=192"),
        ({"backbone": "test_convnext"}, "image_size=256"),
        ({"geometry": "released"}, "image_size=256"),
        ({"geometry": "released", "image_size": 320}, "image_size=384"),
        ({"offset": 1}, "image_size=512"),
        ({"offset": 4}, "image_size=512"),
        ({"offset": 3, "image_size": 256}, "image_size=512"),
        ({"offset": 5}, "offset can be at most 4"),
        ({"scale": 5}, "scale can be at most 4"),
        ({"geometry": "released", "rings": 3}, "geometry=paper"),
        ({"centre": "top-left"}, "fusion=none"),
    ],
)
def test_settings_that_cannot_work_name_the_remedy(settings, message):
    with pytest.raises(GeobenchError, match=message):
        untrained(**settings)


def test_released_pooling_matches_the_authors_output(shared):
    with np.load(shared / "vectors/sdpl-released-pooling.npz") as vectors:
        cells, expected = torch.from_numpy(vectors["feature_map"]).flatten(1).T[None], vectors["pooled"]
    pooled = untrained(geometry="released", image_size=512).network.pooling(cells.float())
    np.testing.assert_allclose(pooled[0].mT, expected, atol=1e-5, rtol=1e-5)


def test_released_parts_depend_on_the_cells_that_the_authors_code_reads():
    pooling = untrained(geometry="released", image_size=512).network.pooling
    jacobian = torch.autograd.functional.jacobian(pooling, torch.rand(1, 1024, 1) + 0.5)
    assert (jacobian.reshape(3, 10, 1024) != 0).sum(2).tolist() == [
        [64, 192, 320, 448, 256, 512, 768, 576, 960, 448],
        [0, 0, 92, 356, 0, 92, 448, 92, 448, 356],
        [0, 0, 92, 264, 0, 92, 356, 92, 356, 264],
    ]


@pytest.mark.parametrize(
    ("preset", "parts", "centres"),
    [
        ("no-partition", 1, 1),
        ("rings", 4, 1),
        ("dps", 10, 1),
        ("hard-fusion", 10, 3),
        ("lpn-sfs", 4, 3),
        ("top-left", 10, 1),
        ("bottom-right", 10, 1),
    ],
)
def test_ablation_presets_have_the_papers_parts(preset, parts, centres):
    network = untrained(**Sdpl.presets[preset]).network.eval()
    assert network.pooling.shares.shape == (centres, parts, 64)
    assert network(torch.zeros(1, 128, 128, 3, dtype=torch.uint8)).shape == (1, parts, 512)


@pytest.mark.parametrize(("preset", "first"), [("top-left", 8), ("dps", 12), ("bottom-right", 16)])
def test_a_moved_centre_moves_the_inner_square_by_four_cells(preset, first):
    shares = untrained(**Sdpl.presets[preset], image_size=512).network.pooling.shares
    assert shares[0, 0].view(32, 32)[first : first + 8, first : first + 8].sum().item() == pytest.approx(1)


def test_each_offset_of_the_ablation_gives_other_masks():
    masks = {untrained(offset=offset, image_size=512).network.pooling.shares.numpy().tobytes() for offset in range(5)}
    assert len(masks) == 5


def test_hard_fusion_gives_the_centred_partition_most_weight():
    network = untrained(fusion="hard").network.eval()
    seen = {}
    network.pooling.register_forward_hook(lambda _, inputs, output: seen.update(g=output))
    network.heads.register_forward_hook(lambda _, inputs, output: seen.update(z=inputs[0]))
    network(torch.randint(256, (2, 128, 128, 3), dtype=torch.uint8))
    torch.testing.assert_close(seen["z"], 0.8 * seen["g"][:, 1] + 0.1 * (seen["g"][:, 0] + seen["g"][:, 2]))


@pytest.mark.parametrize(("preset", "channels"), [("swinv2-b", 1024), ("vit-s", 384)])
def test_transformer_presets_build_at_their_own_size(preset, channels):
    method = Sdpl(Sdpl.configure(Sdpl.presets[preset] | {"pretrained": False, "epochs": 0}), Runtime())
    method.fit(None)
    assert method.network.heads.linear.weight.shape == (10, channels, 512)


def test_scales_choose_the_inner_parts_of_one_trained_model(university):
    settings = {"rings": 4, "image_size": 128}
    whole = run_tiny("sdpl", university, settings=settings)
    checkpoint = f"geobench-out/{whole.weights.checkpoint}"
    full = geobench.embed("sdpl", university / "train", checkpoint=checkpoint).features.reshape(-1, 512, 10)
    for scale, parts in {1: [0], 2: [0, 1, 4], 3: [0, 1, 2, 4, 5, 7], 4: list(range(10))}.items():
        record = run_tiny("sdpl", university, settings=settings | {"scale": scale})
        assert (record.weights.checkpoint, record.weights.descriptor_size) == (
            whole.weights.checkpoint,
            512 * len(parts),
        )
        features = geobench.embed(
            "sdpl", university / "train", checkpoint=checkpoint, settings={"scale": scale}
        ).features
        np.testing.assert_allclose(
            features, full[..., parts].reshape(len(full), -1) * (10 / len(parts)) ** 0.5, atol=1e-5
        )
