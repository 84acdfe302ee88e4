"""The ODFA paper's attacks beside the same algorithms in PyTorch, and the options of its runs."""

import csv
import json
import shutil

import numpy
import pytest
import torch
import victims
from conftest import FIXTURES, contents, write_toml
from PIL import Image
from safetensors.torch import load_file
from tiny_models import scramble
from torch import nn
from torch.nn import functional
from torch.nn.functional import normalize
from torchvision.transforms.functional import pil_to_tensor

import misrank as package

pytestmark = pytest.mark.usefixtures("in_process")
EPS = 4 / 255
SCALES = [1, 2**-0.5, 0.5]
CONTROLS = ("clean", "unperturbed")


@pytest.fixture
def images():
    return torch.randint(20, 235, (2, 3, 48, 40), generator=torch.Generator().manual_seed(0)) / 255


@pytest.fixture
def smooth():
    """A network with no kinks, so that rounding tips few signs."""
    torch.manual_seed(0)
    pooled = [nn.Conv2d(3, 8, 3), nn.Tanh(), nn.Conv2d(8, 8, 3, 2), nn.Tanh(), nn.AdaptiveAvgPool2d(4), nn.Flatten()]
    network = scramble(nn.Sequential(*pooled, nn.Linear(128, 6)))
    nn.init.normal_(network[0].weight)
    return network


def noise_for(images, model):
    """The uniform noise that each image's stream gives first."""
    drawn = []
    package.Attack(lambda _, batch: drawn.append(batch.noise) or batch.images, model, eps=EPS)(images)
    return drawn[0]


def slope(loss, images):
    images = images.detach().requires_grad_()
    return torch.autograd.grad(loss(images).sum(), images)[0]


def climb(gradient, images, start, steps=5, size=1 / 255):
    for _ in range(steps):
        start = (start + size * gradient(images + start).sign()).clamp(-EPS, EPS)
    return images + start


def assert_agree(found, expected):
    assert ((found - expected).abs() < 0.6 / 255).float().mean() > 0.98


def test_the_class_attacks(images, smooth):
    model = package.Model(class_scores=smooth)
    scores, still = smooth(images), torch.zeros_like(images)

    def cross_entropy(labels, sign):
        return lambda x: sign * slope(lambda y: functional.cross_entropy(smooth(y), labels), x)

    away, toward = cross_entropy(scores.argmax(1), 1), cross_entropy(scores.argmin(1), -1)
    for name, options, expected in [
        ("fgsm", {"passes": 10}, climb(away, images, still, 1, EPS)),
        ("bim", {}, climb(away, images, still)),
        ("bim", {"set": {"random_start": True}}, climb(away, images, noise_for(images, package.Model(smooth)))),
        ("least-likely", {}, climb(toward, images, still)),
    ]:
        assert_agree(package.Attack(name, model, eps=EPS, **options)(images).images, expected)
    with pytest.raises(package.InputError, match="needs class scores"):
        package.Attack("bim", package.Model(smooth))


@pytest.mark.parametrize("name", ["sma", "pire", "tma"])
def test_the_distance_attacks(name, images, smooth):
    model = package.Model(smooth)
    features = (lambda x: normalize(smooth(x))) if name == "tma" else smooth
    clean, change = features(images).detach(), noise_for(images, model)

    def distance(x):
        return (features(x) - clean).square().sum()

    if name == "sma":
        expected = climb(lambda x: slope(distance, x), images, change)
    else:
        levels = (255 * change).requires_grad_()
        adam = torch.optim.Adam([levels], lr=0.1, maximize=True)
        for _ in range(100):
            adam.zero_grad()
            distance(images + levels / 255).backward()
            adam.step()
            levels.data.clamp_(-4, 4)
        expected = images + levels / 255
    assert_agree(package.Attack(name, model, eps=EPS)(images).images, expected)


def test_each_form_of_odfa_sees_its_own_part_of_the_pipeline(images, tmp_path):
    torch.manual_seed(0)
    network = scramble(victims.Cirtorch(victims.vgg().features[:-1], 48))
    torch.save({"state_dict": network.state_dict()}, tmp_path / "gem.pth")
    description = write_toml(tmp_path / "gem.toml", family="cirtorch", weights="gem.pth", scales=SCALES)
    model = package.load(description, precision="fp32")

    def opposite(features, clean):
        return lambda x: -slope(lambda y: (features(y) + features(clean).detach()).square(), x)

    def averaged(x):
        slopes = [opposite(network, victims.interpolate(images, s))(victims.interpolate(x, s)) for s in SCALES]
        return sum(functional.interpolate(one, x.shape[2:], mode="bilinear") for one in slopes)

    fused = opposite(lambda x: network.fused(x, SCALES), images)
    for name, settings, gradient in [
        ("odfa", {}, opposite(network, images)),
        ("odfa", {"features": "scored"}, fused),
        ("odfa-ms", {}, fused),
        ("odfa-ms", {"form": "paper"}, averaged),
    ]:
        found = package.Attack(name, model, eps=EPS, steps=2, set={"random_start": True, **settings})(images)
        assert_agree(found.images, climb(gradient, images, noise_for(images, model), steps=2))


def test_apgd_follows_its_paper(images, smooth):
    model, image = package.Model(smooth), images[:1]
    clean, noise = normalize(smooth(image)).detach(), noise_for(image, model)

    def loss(x):
        return 1 - (normalize(smooth(x)) * clean).sum()

    def within(x):
        return x.clamp(image - EPS, image + EPS)

    x = previous = best = within(image + EPS * noise / noise.abs().max())
    size, losses, halved, best_before, last = 2 * EPS, [0], True, loss(x), 0
    for step in range(1, 21):
        share, plain = 1 if step == 1 else 0.75, within(x + size * slope(loss, x).sign())
        x, previous = within(x + share * (plain - x) + (1 - share) * (x - previous)), x
        losses.append(loss(x))
        best = x if loss(x) > loss(best) else best
        if step in (4, 7, 9) or step > 9:  # windows of 4, 3, 2 and then 1
            rises = sum(losses[i + 1] > losses[i] for i in range(last, step))
            halved = rises <= 0.75 * (step - last) or (not halved and loss(best) <= best_before)
            x, size = (best, size / 2) if halved else (x, size)
            best_before, last = loss(best), step
    assert size < 2 * EPS
    assert_agree(package.Attack("apgd", model, eps=EPS, steps=20)(image).images, best)


def pixels(path):
    return pil_to_tensor(Image.open(path)).int()


@pytest.mark.parametrize("loss", ["list", "pair", "point"])
def test_uap_adds_one_saved_pattern(loss, misrank, tiny, classes, tmp_path):
    options = ["attack", "--model", tiny("resnet"), "--data", classes, "--eps", "8/255"]
    results = misrank.json(*options, "--attack", "uap", "--set", f"loss={loss}", "--out", "run")
    noise = misrank.json(*options, "--attack", "random", "--out", "noise")
    assert 1 - results["scores"][0]["mean_cosine"] > 2 * (1 - noise["scores"][0]["mean_cosine"])
    assert results["cost"]["image_backward"] == 10 * 12
    pattern = 255 * load_file(tmp_path / "run" / "prepared.safetensors")["prepared"][0]
    for name in ("000000.png", "000007.png"):
        clean, attacked = (pixels(tmp_path / "run" / side / name) for side in ("clean", "attacked"))
        assert ((clean + pattern).clamp(0, 255) - attacked).abs().max() < 0.51
    (tmp_path / "run" / "prepared.safetensors").unlink()
    assert "prepared.safetensors: is missing" in misrank("verify", "run", status=1)


def test_the_native_canvas_keeps_each_original(misrank, tiny, classes, tmp_path):
    options = ["--model", tiny("resnet"), "--data", classes, "--canvas", "native", "--eps", "8/255"]
    attacks = [word for name in ("random", "odfa", "odfa-ms", "apgd", "uap", "bim") for word in ("--attack", name)]
    runs = misrank.json("attack", *options, *attacks, "--steps", 8, "--out", "all")
    noise, *others = (1 - run["scores"][0]["mean_cosine"] for run in runs)
    assert min(others) > 2 * noise
    assert all(run["scores"][0]["unperturbed"] == run["scores"][0]["clean"] for run in runs)
    for entry in json.loads((tmp_path / "all/attack=odfa/annotations.json").read_text()):
        assert pixels(tmp_path / "all/attack=odfa" / entry["clean_image"]).equal(pixels(entry["source"]))


def test_an_original_of_the_models_size_is_still_cropped(misrank, tiny, classes):
    for path in classes.glob("*/*.jpg"):
        Image.open(path).resize((32, 32)).save(path)
    options = ["--model", tiny("resnet"), "--data", classes, "--canvas", "native", "--attack", "pgd", "--out", "run"]
    misrank("attack", *options)
    rows = list(csv.DictReader((misrank.folder / "run" / "ranks.csv").read_text().splitlines()))
    clean, unperturbed = ([row["similarity"] for row in rows if row["condition"] == name] for name in CONTROLS)
    assert clean == unperturbed


def test_image_text_attacks_run_on_the_native_canvas(misrank, tiny, captioned, judges):
    attacks = [word for name in ("vlp-attack", "co-attack", "sa-aet", "sadca") for word in ("--attack", name)]
    options = ["--model", tiny("siglip"), "--data", captioned, "--masked-model", tiny("bert"), *judges]
    runs = misrank.json("attack", *options, *attacks, "--canvas", "native", "--limit", 2, "--steps", 2, "--out", "all")
    assert all(run["budget"]["largest_change"] > 0 for run in runs)


def test_the_jpeg_reload_is_pillows_and_the_cosine_is_of_what_was_scored(misrank, tiny, classes, tmp_path):
    options = ["--model", tiny("resnet"), "--precision", "fp32"]
    attack = ["attack", *options, "--data", classes, "--attack", "odfa", "--out", "run"]
    defended = misrank.json(*attack, "--target-defence", "jpeg:75")["scores"][0]
    plain = misrank.json("eval", *options, "--run", "run", "--target-defence", "none")["scores"][0]
    assert misrank.json("eval", *options, "--run", "run")["scores"][0] == defended

    model = package.load(tiny("resnet"), precision="fp32")

    def embed(side, reload=False):
        paths = sorted((tmp_path / "run" / side).iterdir())
        for path in paths if reload else []:
            Image.open(path).save(tmp_path / f"{path.stem}.jpg")
        files = [tmp_path / f"{path.stem}.jpg" for path in paths] if reload else paths
        return model.encode_image(torch.stack([pixels(file) for file in files]) / 255)

    for entry, reload in ((defended, True), (plain, False)):
        expected = (embed("clean") * embed("attacked", reload)).sum(1).mean().item()
        assert numpy.isclose(entry["mean_cosine"], expected, atol=2e-6, rtol=0)
    assert defended["mean_cosine"] > plain["mean_cosine"]
    assert "--target-defence was" in misrank.refusal(*attack)
    assert "jpeg and a quality" in misrank.refusal(*attack, "--target-defence", "jpeg:0")


def test_a_run_that_lacks_todays_settings_had_their_defaults(misrank, tmp_path):
    shutil.copytree(FIXTURES / "format1", tmp_path, dirs_exist_ok=True)
    fixture_run = ["--model", "model", "--data", "photos", "--out", "run"]
    attack = ["attack", "--attack", "odfa", "--eps", "4/255", "--precision", "fp32", *fixture_run]
    before = contents(tmp_path / "run", "attacked/*")
    assert "random_start" in misrank.refusal(*attack, "--set", "random_start=true")
    assert "--target-defence" in misrank.refusal(*attack, "--target-defence", "jpeg:75")
    stored = misrank.json(*attack)
    assert contents(tmp_path / "run", "attacked/*") == before
    again = misrank.json("eval", "--run", "run", "--precision", "fp32", *fixture_run[:4])
    assert again["scores"][0]["attacked"] == pytest.approx(stored["scores"][0]["attacked"])
    misrank("verify", "run")


def test_sink_refuses_settings_that_its_models_would_not_use(misrank, tiny, classes, captioned):
    def sink(model, data, *settings):
        words = ["attack", "--attack", "sink", "--steps", 1, "--max-words", 0, "--model", tiny(model), "--data", data]
        return [*words, *(word for setting in settings for word in ("--set", setting)), "--out", "run", "--overwrite"]

    assert "--set damping" in misrank.refusal(*sink("resnet", classes, "damping=0.5"))
    assert "--set zoom_from" in misrank.refusal(*sink("resnet", classes, "zoom=0", "zoom_from=start"))
    assert "--set neighbours" in misrank.refusal(*sink("siglip", captioned, "neighbours=3"))
    misrank(*sink("vit", classes, "damping=0.5", "zoom=0", "zoom_from=start", "neighbours=3"))
