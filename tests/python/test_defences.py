"""Each defence against Pillow, NumPy or SciPy, both as it scores and as an attack meets it."""

import io

import numpy
import pytest
import torch
from conftest import draw_photo
from PIL import Image
from scipy.ndimage import gaussian_filter

import misrank as package

pytestmark = pytest.mark.usefixtures("in_process")
WIDTH, HEIGHT = 48, 40


def jpeg(pixels, quality=75):
    Image.fromarray(pixels).save(saved := io.BytesIO(), "JPEG", quality=quality)
    return numpy.array(Image.open(saved))


def resized(pixels, size=(WIDTH, HEIGHT)):
    return numpy.array(Image.fromarray(pixels).resize(size, Image.BILINEAR))


def blur(pixels):
    return gaussian_filter(pixels.astype(float), (1, 1, 0), mode="nearest", radius=(3, 3, 0)).round().astype("uint8")


# Each with the grey levels by which it may differ.
REFERENCES = {
    "jpeg:75": (jpeg, 0),
    "resize:0.5": (lambda pixels: resized(resized(pixels, (WIDTH // 2, HEIGHT // 2))), 2),
    "blur:1": (blur, 1),
    "bit-depth:3": (lambda pixels: ((pixels / 255 * 7).round() / 7 * 255).round(), 0),
    "jpeg:50+blur:1": (lambda pixels: blur(jpeg(pixels, 50)), 1),
}


@pytest.fixture
def photos(tmp_path):
    for number in range(6):
        draw_photo(path := tmp_path / "photos" / f"{number}.png", number, theme=number)
        Image.open(path).resize((WIDTH, HEIGHT)).save(path)
    return tmp_path / "photos"


def as_tensor(pixels):
    return torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255


def recording(seen):
    def encode(images):
        seen.extend((255 * images.detach()).round().permute(0, 2, 3, 1).numpy())
        return torch.nn.functional.avg_pool2d(images - 0.5, 4).flatten(1)

    return package.Model(encode_image=encode, image_size=(HEIGHT, WIDTH))


def met_by_an_attack(pixels, defence):
    def looking(model, batch):
        seen.clear()
        model.encode_image(batch.images)
        return batch.images

    package.Attack(looking, recording(seen := []), defence=defence)(as_tensor(pixels))
    return seen


@pytest.mark.parametrize("defence", REFERENCES)
def test_scores_and_attacks_use_the_real_operation(photos, tmp_path, defence):
    reference, tolerance = REFERENCES[defence]
    results = package.attack(recording(seen := []), photos, "random", "run", limit=1, defence=defence)
    assert results.scores[0].defence == defence
    saved = numpy.array(Image.open(tmp_path / "run" / "attacked" / "000000.png"))
    assert abs(seen[-1] - reference(saved)).max() <= tolerance
    assert numpy.array_equal(met_by_an_attack(saved, defence), seen[-1:])
    assert package.evaluate(recording([]), run="run").scores == results.scores


def test_an_attack_averages_random_crops_and_never_sees_the_scored_one(photos, tmp_path):
    package.attack(recording(seen := []), photos, "random", "run", limit=1, defence="random-crop:0.5")
    saved = numpy.array(Image.open(tmp_path / "run" / "attacked" / "000000.png"))
    corners = [(top, left) for top in range(HEIGHT // 2 + 1) for left in range(WIDTH // 2 + 1)]
    windows = numpy.stack([resized(saved[y : y + HEIGHT // 2, x : x + WIDTH // 2]) for y, x in corners])
    found = set()
    for image in [seen[-1], *met_by_an_attack(saved, "random-crop:0.5")]:
        errors = abs(windows - image).max((1, 2, 3))
        assert errors.min() <= 1
        found.add(errors.argmin())
    assert len(found) == 5


def test_every_draw_counts_as_a_pass(photos):
    results = package.attack(recording([]), photos, "pgd", "run", passes=12, defence="random-crop:0.8")
    assert results.cost.image_backward == 6 * 12


@pytest.mark.parametrize("defence", ["jpeg:75", "resize:0.3", "blur:2", "bit-depth:4", "random-crop:0.8"])
def test_gradients_get_through_every_defence(photos, defence):
    """The model reads the mean of each channel, so the best attack moves every pixel of a channel one way."""
    model = package.Model(encode_image=lambda x: x.mean((2, 3)) - 0.5, image_size=(HEIGHT, WIDTH))
    plain, defended = package.attack(model, photos, "pgd", "runs", defence=["none", defence])
    assert defended.findings == []
    assert 1 - defended.scores[0].mean_cosine > 0.7 * (1 - plain.scores[0].mean_cosine) > 0.05


def test_defences_make_a_sweep(misrank, tiny, classes):
    command = ["attack", "--attack", "random", "--model", tiny("resnet"), "--data", classes, "--out", "runs"]
    runs = misrank.json(*command, "--defence", "none", "--defence", "blur:1.0,jpeg:75")
    assert [run["run"]["name"] for run in runs] == ["defence=none", "defence=blur_1_jpeg_75"]
    assert [run["scores"][0].get("defence") for run in runs] == [None, "blur:1+jpeg:75"]
