"""Tests that an example's fields stay aligned, over thousands of draws of every preset."""

import numpy as np
import pytest
from scipy.ndimage import find_objects, maximum_filter, minimum_filter
from scipy.optimize import linear_sum_assignment

from pipelines.datasets.landmarks import IBUG_MIRROR_MAP
from pipelines.preparing.samples.cartoon import draw_random_face
from tests import making
from tests.driving import PRESETS, before_a_release, joined, load
from tests.instances import objects as instances

pytestmark = pytest.mark.slow
AT_EVERY_CHANGE = ("none", "flip", "light", "standard", "strong", "turn")
CASES = before_a_release(PRESETS, but=AT_EVERY_CHANGE)
# These transforms change only inputs, so they are turned off when input and target are compared.
UNDAMAGED = {
    "strong": ["aug.erase=null"],
    "mix": ["aug.erase=null"],
    "color_distort": ["aug.noise=null"],
}


def draws(dataset, root, preset, *overrides):
    common = ("batch_size=500", "dataset.val_fraction=0", "dataset.normalization=raw")
    pipe = load(dataset, root, f"aug={preset}", *common, *overrides)
    return joined(pipe.batches("train").take(4))


@pytest.mark.parametrize("preset", CASES)
def test_an_equal_input_and_target_stay_equal(tmp_path, preset):
    making.save(tmp_path / "a.png", making.noise(30, 40, 3))
    (tmp_path / "train_pair.lst").write_text("a.png a.png")
    batch = draws("edof_pairs", tmp_path, preset, "dataset.size=16", *UNDAMAGED.get(preset, []))
    np.testing.assert_allclose(batch["input"], batch["target"], atol=1e-3)
    variety = len(np.unique(batch["target"].reshape(2000, -1), axis=0))
    assert variety >= {"none": 1, "flip": 2, "light": 50}.get(preset, 500)
    if preset in UNDAMAGED:
        damaged = draws("edof_pairs", tmp_path, preset, "dataset.size=16")
        np.testing.assert_allclose(damaged["target"], batch["target"], atol=1e-3)
        assert (damaged["input"] != damaged["target"]).any(axis=(1, 2, 3)).mean() > 0.2


@pytest.mark.parametrize("preset", CASES)
def test_glyph_panels_stay_aligned_and_are_never_flipped(tmp_path, preset):
    y, x = np.mgrid[:28, :28]
    panel = np.dstack([8 * x + 8, 8 * y + 8, making.noise(28, 28) // 2 + 1]).astype(np.uint8)
    png = making.encoded(np.hstack([panel] * 3))
    record = making.example(image__encoded=png, image__style_label=1, image__character_label=0)
    making.tfrecords(tmp_path / "train-tfrecords-output/train-0", [record])
    sizes = ("dataset.scale_size=28", "dataset.crop_size=24", "dataset.channels=3")
    batch = draws("fonts", tmp_path, preset, *sizes, *UNDAMAGED.get(preset, []))
    np.testing.assert_allclose(batch["source"], batch["target"], atol=1e-3)
    # The mask keeps its colours, which say where each of its pixels came from.
    recoloured = 0
    for mask, target in zip(batch["skeleton"], batch["target"], strict=True):
        rows, columns = np.nonzero(mask[..., 2])
        if min(len(set(rows)), len(set(columns))) > 4:
            places = np.stack([columns, rows, np.ones_like(rows)], axis=1)
            assert np.linalg.det(np.linalg.lstsq(places, mask[rows, columns, :2])[0][:2]) > 0
        if not np.array_equal(mask, target):
            recoloured += 1
            assert len(rows) == 24 * 24 or preset == "randaugment"  # so it was not moved apart
    # 8 of the 14 ops recolour, though not at every magnitude.
    shares = {"strong": (0.4, 0.6), "mix": (0.4, 0.6), "randaugment": (0.7, 0.85)}
    low, high = (shares | {"color_distort": (1, 1)}).get(preset, (0, 0))
    assert low <= recoloured / 2000 <= high


@pytest.mark.parametrize("preset", CASES)
def test_a_dot_stays_under_its_landmark(tmp_path, preset):
    points = np.random.default_rng(0).uniform(0.3, 0.7, (68, 2))
    points[30] = (27.5 / 48, 19.5 / 48)  # the tip of the nose maps to itself in a flip
    y, x = np.mgrid[:48, :48]
    dot = (240 * np.exp(-((x - 27) ** 2 + (y - 19) ** 2) / 8)).astype(np.uint8)
    making.save(tmp_path / "a.png", dot)
    (tmp_path / "train.txt").write_text(" ".join(["a.png", *map(str, points.ravel())]))
    batch = draws("landmarks", tmp_path, preset, "dataset.size=48", *UNDAMAGED.get(preset, []))
    misses = []
    for image, (px, py) in zip(batch["image"][..., 0], batch["points"][:, 30] * 48, strict=True):
        if min(px, py) <= 9 or max(px, py) >= 39:
            continue
        near = np.hypot(x + 0.5 - px, y + 0.5 - py) < 9
        around = near & (np.hypot(x + 0.5 - px, y + 0.5 - py) > 8)
        weights = np.abs(image - np.median(image[around])) * near
        if weights.max() > 20:
            weights = (weights - 0.1 * weights.max()).clip(0)
            misses.append(np.average(np.dstack([x - px, y - py])[near] + 0.5, 0, weights[near]))
    assert len(misses) > 1500
    assert np.abs(misses).max() < 0.5


def test_a_flip_swaps_left_and_right_landmarks(tmp_path):
    face = draw_random_face(np.random.RandomState(0), 32, 32, sway=0)
    making.save(tmp_path / "a.png", face.image)
    (tmp_path / "train.txt").write_text(" ".join(["a.png", *map(str, face.points.ravel())]))
    points = draws("landmarks", tmp_path, "flip", "dataset.size=32")["points"]
    flipped = points[np.abs(points - face.points).max(axis=(1, 2)) > 1e-4]
    assert 900 < len(flipped) < 1100
    np.testing.assert_allclose(flipped[0, [36, 45], 0], 1 - face.points[[45, 36], 0], atol=1e-6)
    assert (points[:, 36, 0] < points[:, 45, 0]).all()


def test_the_ibug_mirror_map_matches_the_mean_real_face(real_data):
    points = np.loadtxt(real_data / "landmarks/train.txt", usecols=range(1, 137))
    mean = points.mean(axis=0).reshape(68, 2)
    mirrored = mean * (-1, 1) + (1, 0)
    _, twins = linear_sum_assignment(np.square(mean[:, None] - mirrored).sum(axis=-1))
    assert tuple(twins) == IBUG_MIRROR_MAP


def blocks(count, side):
    return (making.noise(count, count) % 3).repeat(side, 0).repeat(side, 1)


@pytest.mark.parametrize("preset", [*CASES, "turn"])
def test_a_mask_keeps_its_ids_and_stays_aligned_with_its_image(tmp_path, preset):
    """Colour changes keep equal pixels equal, so each id has its own commonest colour."""
    ids = np.uint8([0, 2, 5])[blocks(5, 6)]
    making.save(tmp_path / "images/a.png", np.uint8(np.dstack([40 + 35 * ids] * 3)))
    making.save(tmp_path / "masks/a.png", ids)
    unmixed = ["aug.policy=null"] if preset == "mix" else []
    settings = ("dataset.size=24", *UNDAMAGED.get(preset, []), *unmixed)
    batch = draws("image_masks", tmp_path, preset, *settings)
    assert {0, 2, 5} <= set(np.unique(batch["mask"])) <= {0, 2, 5, 255}
    under = []
    for image, mask in zip(batch["image"][..., 0].round(), batch["mask"][..., 0], strict=True):
        counts = [np.unique(image[mask == at], return_counts=True)[1] for at in (0, 2, 5)]
        under.append(sum(each.max(initial=0) for each in counts) == (mask != 255).sum())
    # Sharpness, one of a policy's 14 ops, changes the pixels at edges.
    assert np.mean(under) >= {"strong": 0.9, "randaugment": 0.82}.get(preset, 1)
    if preset == "mix":
        plain = draws("image_masks", tmp_path, preset, *settings, "aug.mix=null")
        assert (plain["mask"] != batch["mask"]).any(axis=(1, 2, 3)).mean() > 0.4


@pytest.mark.parametrize("scale", [2, 3])
@pytest.mark.parametrize("preset", [*CASES, "turn"])
def test_a_larger_target_stays_aligned(tmp_path, preset, scale):
    """Each input pixel is a square of the target, so an offset of one target pixel shows."""
    small = making.noise(21, 26, 3)
    making.save(tmp_path / "lr/a.png", small)
    making.save(tmp_path / "hr/a.png", small.repeat(scale, 0).repeat(scale, 1))
    settings = ("dataset.size=16", f"dataset.scale={scale}", *UNDAMAGED.get(preset, []))
    batch = draws("image_pairs", tmp_path, preset, *settings)
    gaps = np.abs(batch["input"].repeat(scale, 1).repeat(scale, 2) - batch["target"])
    is_exact = gaps.max(axis=(1, 2, 3)) <= 1
    # A policy's rotations, shears and sharpness are finer on the target.
    assert is_exact.mean() >= {"strong": 0.68, "mix": 0.68, "randaugment": 0.48}.get(preset, 1)
    agreeing = (gaps.max(axis=3) <= 1).reshape(-1, 16, scale, 16, scale)
    by_phase = agreeing.mean(axis=(0, 1, 3))
    np.testing.assert_allclose(by_phase, by_phase[::-1, ::-1], atol=0.01)


@pytest.mark.parametrize("preset", [*CASES, "turn", "mosaic"])
def test_objects_follow_their_pixels_and_their_boxes_fit_their_masks(tmp_path, preset):
    """An object's red level says its class, and its number is not that of any other image's."""
    rng = np.random.default_rng(0)
    for index in range(4):
        cells = rng.permutation(25).reshape(5, 5) * (rng.random((5, 5)) < 0.6)
        masks = [(cells == cell).repeat(8, 0).repeat(8, 1) for cell in np.unique(cells)[1:]]
        labels = rng.permutation(np.arange(len(masks)) % 3)
        red = sum(mask * (60 + 60 * label) for mask, label in zip(masks, labels, strict=True))
        making.save(tmp_path / f"{index}.png", np.uint8(np.dstack([red] * 3)))
        instances.add_to_coco(
            tmp_path, f"{index}.png", zip(np.array([*"abc"])[labels], masks, strict=True)
        )
    settings = ("dataset.size=40", "batch_size=100", *UNDAMAGED.get(preset, []))
    batch = draws("image_instances", tmp_path, preset, *settings)

    are_aligned = []
    for image, numbers, boxes, labels in zip(
        *(batch[name] for name in ("image", "instances", "boxes", "box_labels")), strict=True
    ):
        windows = find_objects(numbers[..., 0])
        count = len(windows)
        expected = [[xs.start, ys.start, xs.stop, ys.stop] for ys, xs in windows]
        np.testing.assert_allclose(boxes[:count] * 40, np.reshape(expected, (-1, 4)), atol=1e-4)
        assert (labels[:count] >= 0).all()
        assert (labels[count:] == -1).all()
        assert not boxes[count:].any()

        # Away from the edges, which a warp blends, each class has one colour.
        is_inside = maximum_filter(numbers, 5, mode="constant") == minimum_filter(
            numbers, 5, mode="constant"
        )
        classes = np.append(-1, labels)[numbers]
        spreads = [image[..., :1][is_inside & (classes == label)] for label in range(3)]
        are_aligned.append(all(np.ptp(values) < 1 for values in spreads if len(values)))
    assert all(are_aligned)
    if preset == "mosaic":
        assert (batch["box_labels"] >= 0).sum(axis=1).max() > 20
