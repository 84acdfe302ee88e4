"""Convolutional checkpoints and their descriptions, against torchvision and PyTorch."""

import re

import numpy
import pytest
import timm
import torch
import transformers as hf
import victims
from conftest import draw_photo, write_toml
from PIL import Image
from safetensors.torch import save_file
from tiny_models import scramble
from torch import nn
from torch.nn.functional import normalize
from torchvision import models
from torchvision.transforms.functional import pil_to_tensor
from victims import normalized

import misrank as package

pytestmark = pytest.mark.usefixtures("in_process")
SCALES = [1, 2**-0.5, 0.5]


@pytest.fixture
def load(tmp_path):
    torch.manual_seed(0)

    def described(checkpoint, **keys):
        state = checkpoint.state_dict() if isinstance(checkpoint, nn.Module) else checkpoint
        torch.save(state, tmp_path / "net.pth", _use_new_zipfile_serialization=keys["family"] != "cirtorch")
        return package.load(write_toml(tmp_path / "net.toml", weights="net.pth", **keys), precision="fp32")

    return described


def assert_same(ours, theirs, size):
    """In the output and in an input gradient."""
    images = torch.rand(3, 3, *size, requires_grad=True)
    found, expected = ours(images), theirs(images)
    aim = torch.randn_like(expected)
    slopes = [torch.autograd.grad((rows * aim).sum(), images)[0] for rows in (found, expected)]
    assert (found - expected).norm() < 1e-4 * expected.norm()
    errors = (slopes[0] - slopes[1]).flatten(1).norm(dim=1) / slopes[1].flatten(1).norm(dim=1)
    assert errors.min() < 0.01 and errors.max() < 0.1  # a ReLU may tip the other way


def assert_embeds(model, features, size=None):
    assert_same(model.encode_image, lambda images: normalize(features(images)), size or model.image_size)


def without_last_layer(network):
    last = [module for module in network.modules() if isinstance(module, nn.Linear)][-1]
    last.forward = lambda features: features
    return network


SMALL = [victims.resnet, models.resnet18, victims.densenet, victims.vgg, lambda: victims.vgg(norms=True)]
WHOLE = [models.resnet101, models.wide_resnet50_2, models.densenet121, models.vgg16]


@pytest.mark.parametrize("build", SMALL + [pytest.param(build, marks=pytest.mark.real) for build in WHOLE])
def test_torchvision(load, build):
    network = scramble(build())
    model = load(network, family="torchvision", size=[70, 45])
    assert_same(model.class_scores, lambda images: network(normalized(images)), (70, 45))
    assert_embeds(model, lambda images: without_last_layer(network)(normalized(images)))


def test_an_old_densenet_has_dots_in_its_names(load):
    network = scramble(victims.densenet())
    state = {re.sub(r"(layer\d\.\D+)(\d)", r"\1.\2", name): value for name, value in network.state_dict().items()}
    assert "features.denseblock1.denselayer1.norm.1.weight" in state
    assert_same(load(state, family="torchvision", size=64).class_scores, lambda x: network(normalized(x)), (64, 64))


@pytest.mark.parametrize(("dense", "stride", "width"), [(False, 2, 24), (False, 1, 0), (True, 2, 24), (True, 1, 24)])
def test_ft_net(load, dense, stride, width):
    backbone = victims.densenet() if dense else victims.resnet(stride)
    if dense:
        backbone.features.transition3.pool.stride = stride
    trunk = backbone.features if dense else victims.trunk_of(backbone)
    head = victims.head(backbone.classifier.in_features if dense else 2048, width)
    network = scramble(nn.ModuleDict({"model": backbone, "classifier": head}))

    def pooled(images):
        return trunk(normalized(images)).mean((2, 3))

    keys = {"family": "ft_net", "size": [96, 64], "last_stride": stride}
    model = load(network, **keys)
    assert_embeds(model, lambda images: head.add_block(pooled(images)) + head.add_block(pooled(images.flip(3))))
    assert_same(model.class_scores, lambda images: head(pooled(images)), (96, 64))
    assert_embeds(load(network, **keys, flip=False, embedding="pooled"), pooled)


def test_an_early_ft_net(load):
    backbone = victims.resnet()
    backbone.fc = nn.Sequential(nn.Linear(2048, 24), nn.BatchNorm1d(24), nn.LeakyReLU(0.1))
    network = scramble(nn.ModuleDict({"model": backbone, "classifier": nn.Sequential(nn.Linear(24, 5))}))
    model = load(network, family="ft_net", size=[64, 32], last_stride=2, flip=False)
    assert_same(model.class_scores, lambda images: network.classifier(backbone(normalized(images))), (64, 32))
    assert_embeds(model, lambda images: victims.trunk_of(backbone)(normalized(images)).mean((2, 3)))


def test_pcb(load):
    heads = {f"classifier{part}": victims.head(2048) for part in range(6)}
    network = scramble(nn.ModuleDict({"model": victims.resnet(1), **heads}))

    def stripes(images):
        return nn.AdaptiveAvgPool2d((6, 1))(victims.trunk_of(network.model)(normalized(images)))[..., 0]

    def scores(images):
        return sum(head(part) for head, part in zip(heads.values(), stripes(images).unbind(2), strict=True))

    assert load(network, family="pcb").image_size == (384, 192)
    model = load(network, family="pcb", size=[128, 32])
    assert_embeds(model, lambda images: normalize(stripes(images) + stripes(images.flip(3))).flatten(1))
    assert_same(model.class_scores, scores, (128, 32))


@pytest.mark.parametrize(("kind", "whiten"), [("resnet", False), ("vgg", False), ("vgg", True)])
def test_cirtorch(load, kind, whiten):
    width = 2048 if kind == "resnet" else 48
    features = victims.trunk_of(victims.resnet()) if kind == "resnet" else victims.vgg().features[:-1]
    network = scramble(victims.Cirtorch(features, width, whiten))
    random = numpy.random.default_rng(0)
    learned = {
        name: {"m": random.random((width, 1)) / 50, "P": numpy.asfortranarray(random.normal(size=(40, width)))}
        for name in ("ss", "ms")
    }
    meta = {"pooling": "gem", "whitening": whiten, "mean": victims.MEAN, "std": victims.STD, "Lw": {"sfm": learned}}
    checkpoint = {"meta": meta, "state_dict": network.state_dict()}

    def whitened(rows, name):
        mean, projection = (torch.tensor(learned[name][key]).float() for key in "mP")
        return (rows - mean.T) @ projection.T

    size = (75, 101)
    assert_embeds(load(checkpoint, family="cirtorch"), network, size)
    assert_embeds(load(checkpoint, family="cirtorch", whitening="sfm"), lambda x: whitened(network(x), "ss"), size)
    model = load(checkpoint, family="cirtorch", scales=SCALES, whitening="sfm")
    assert_embeds(model, lambda images: whitened(network.fused(images, SCALES), "ms"), size)
    assert model.encode_image(torch.rand(1, 3, 1, 3)).isfinite().all()
    with pytest.raises(package.InputError, match="m and P, or sfm"):
        load(checkpoint, family="cirtorch", whitening="other")


@pytest.mark.parametrize("build", [victims.cifar_resnet, victims.wide_resnet])
def test_cifar(load, build):
    network = scramble(build())
    model = load({"state_dict": nn.DataParallel(network).state_dict(), "acc": 93.1}, family="cifar")
    mean, std = [0.4914, 0.4822, 0.4465], [0.2023, 0.1994, 0.2010]
    assert_same(model.class_scores, lambda images: network(normalized(images, mean, std)), (32, 32))
    assert_embeds(model, lambda images: network[:-1](normalized(images, mean, std)))


def test_a_description_gives_a_hub_model_a_pipeline(tiny, tmp_path):
    def load(name, **keys):
        return package.load(write_toml(tmp_path / "net.toml", weights=tiny(name), **keys), precision="fp32")

    network = timm.create_model(f"local-dir:{tiny('timm_resnet')}", pretrained=True).eval()
    assert_same(load("timm_resnet").class_scores, lambda images: network(normalized(images)), (64, 64))
    whitening = {"m": torch.rand(512) / 50, "P": torch.randn(32, 512)}
    save_file(whitening, tmp_path / "whitening.safetensors")

    def expected(images):
        pooled = normalize(network.forward_features(normalized(images)).amax((2, 3)))
        return (pooled - whitening["m"]) @ whitening["P"].T

    model = load("timm_resnet", size="free", pooling="max", whitening="whitening.safetensors")
    assert_embeds(model, expected, (90, 70))

    dino = hf.AutoModel.from_pretrained(tiny("dinov2")).float()
    scaled = load("dinov2", scales=[1, 0.6], mean=[0, 0, 0], std=[1, 1, 1])
    assert_embeds(scaled, lambda x: sum(normalize(dino(victims.interpolate(x, s)).pooler_output) for s in (1, 0.6)))


def test_large_images_shrink_as_pillow_shrinks_them(misrank, tiny, tmp_path):
    for number in range(2):
        draw_photo(tmp_path / "photos" / f"{number}.png", number)
    options = ["--attack", "random", "--canvas", "native", "--max-side", 37, "--data", "photos", "--out", "run"]
    misrank("attack", "--model", tiny("resnet"), *options)
    for number in range(2):
        expected = Image.open(tmp_path / "photos" / f"{number}.png")
        expected.thumbnail((37, 37), Image.LANCZOS, reducing_gap=None)
        found = pil_to_tensor(Image.open(tmp_path / "run" / "clean" / f"00000{number}.png")).int()
        assert (found - pil_to_tensor(expected)).abs().max() <= 1


@pytest.mark.parametrize(
    ("keys", "extra", "message"),
    [
        ({"family": "ft_net", "last_stride": 2}, {}, "size is missing"),
        ({"family": "ft_net", "size": 64}, {}, "last_stride is missing"),
        ({"family": "torchvision"}, {"layer1.0.se.fc1.weight": torch.ones(2, 2)}, "has layer1.0.se.fc1.weight"),
        ({"family": "torchvision", "gem_power": 3}, {}, "gem_power would do nothing"),
        ({"family": "torchvision", "size": "free", "resize": 256}, {}, "resize would do nothing"),
        ({"family": "torchvision", "scales": [1, 0]}, {}, "factors from 0.1 to 4"),
        ({"family": "torchvision", "pooling": "rmac"}, {}, "one of mean, max"),
        ({"family": "cirtorch"}, {}, "lack features.0.weight"),
    ],
)
def test_what_cannot_be_right_is_refused(load, keys, extra, message):
    with pytest.raises(package.InputError, match=message):
        load(victims.resnet().state_dict() | extra, **keys)
