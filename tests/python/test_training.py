"""`train`: its steps against PyTorch's, what it writes, and continuing it."""

import json
import signal
import time
import tomllib
from pathlib import Path

import numpy
import pytest
import timm
import torch
import transformers as hf
import victims
from conftest import contents, write_toml
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import cross_entropy, normalize
from torchvision.transforms.functional import to_tensor

import misrank as package

pytestmark = pytest.mark.usefixtures("in_process")
ROOT = Path(__file__).parents[2]
TRAININGS = sorted(ROOT.glob("experiments/odfa/train/*.toml"))


@pytest.fixture
def mirrored(classes):
    """Photos that a flip leaves alone, at the size of the tiny timm model."""
    paths = sorted(classes.glob("*/*.jpg"))
    for path in paths:
        half = numpy.array(Image.open(path).resize((32, 64)))
        Image.fromarray(numpy.hstack([half, half[:, ::-1]])).save(path, "PNG")
    return torch.stack([to_tensor(Image.open(path)) for path in paths]), torch.arange(12) // 3


def as_pytorch(folder):
    backbone, head = timm.create_model("resnet18", num_classes=0), victims.head(512, 16, 4)
    weights = load_file(Path(folder) / "model.safetensors")
    for module in (backbone, nn.ModuleDict({"classifier": head})):
        assert module.load_state_dict(weights, strict=False).missing_keys == []
    return nn.Sequential(backbone, head)


@pytest.mark.parametrize("statistics", ["batch", "stored"])
def test_fine_tuning_takes_pytorchs_steps(tiny, classes, mirrored, statistics):
    base = write_toml(Path("base.toml"), weights=tiny("timm_resnet"), resize="squash")
    settings = {"pad": 0, "dropout": 0, "bottleneck": 16, "statistics": statistics}
    still = package.train(base, classes, "start", epochs=1, set=settings | {"rate": 0, "head_rate": 0})
    rates = {"rate": 0.002, "head_rate": 0.02}
    record = package.train(base, classes, "trained", epochs=3, precision="fp32", set=settings | rates)
    assert record["classes"] == still["classes"] == [f"kind {number}" for number in range(4)]

    network, (images, labels) = as_pytorch("start"), mirrored
    network[0].train(statistics == "batch")
    groups = [{"params": part.parameters(), "lr": rate} for part, rate in zip(network, rates.values(), strict=True)]
    sgd = torch.optim.SGD(groups, momentum=0.9, weight_decay=5e-4, nesterov=True)
    schedule = torch.optim.lr_scheduler.StepLR(sgd, 2)
    for epoch in record["epochs"]:
        loss = cross_entropy(network(victims.normalized(images)), labels)
        assert epoch["loss"] == pytest.approx(loss.item(), rel=1e-3)
        sgd.zero_grad()
        loss.backward()
        sgd.step()
        schedule.step()
    trained, start = as_pytorch("trained").eval(), as_pytorch("start")
    ours, theirs, before = (nn.utils.parameters_to_vector(one.parameters()) for one in (trained, network, start))
    assert (ours - theirs).norm() < 0.02 * (theirs - before).norm()

    model = package.load("trained", precision="fp32")
    features = trained[1].add_block(trained[0](victims.normalized(images)))
    assert torch.allclose(model.encode_image(images), normalize(features), atol=1e-4)
    assert torch.allclose(model.class_scores(images), trained[1].classifier(features), atol=1e-4)


@pytest.mark.parametrize("adversarial", [[], ["--adversarial", "fare", "--steps", 2]])
def test_a_killed_training_ends_as_an_unbroken_one(misrank, tiny, classes, tmp_path, adversarial):
    train = ["train", "--model", tiny("resnet"), "--data", classes, "--epochs", 100, "--batch", 5, *adversarial]
    misrank(*train, "--out", "whole")
    with misrank.start(*train, "--out", "broken") as process:
        next(line for line in process.stderr if line.startswith("Epoch 1 "))
        # A save is due by the clock, so time is let pass with the steps nearly held.
        while not (tmp_path / "broken" / "state.safetensors").exists() and process.poll() is None:
            process.send_signal(signal.SIGSTOP)
            time.sleep(0.3)
            process.send_signal(signal.SIGCONT)
            time.sleep(0.003)
        process.kill()
    assert "has no config.json" in misrank.refusal("eval", "--model", "broken", "--data", classes)
    assert "--seed was 0, and is now 1" in misrank.refusal(*train, "--out", "broken", "--seed", 1)
    misrank(*train, "--out", "broken")
    assert "Continuing after step" in misrank.notices
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")
    misrank(*train, "--out", "broken")
    assert "Epoch" not in misrank.notices


@pytest.mark.parametrize("name", ["cifar-resnet20", "cifar-wrn16-2"])
def test_cifar_networks_learn_from_scratch(name):
    random = numpy.random.default_rng(0)
    colours = random.integers(40, 215, (10, 3, 1))
    Path("cifar").mkdir()
    for batch in ("data_batch_1.bin", "test_batch.bin"):
        labels = numpy.arange(40) % 10
        images = (colours[labels] + random.integers(-20, 20, (40, 3, 1024))).reshape(40, -1)
        Path("cifar", batch).write_bytes(numpy.hstack([labels[:, None], images]).astype("uint8").tobytes())
    record = package.train(name, "cifar", "model", epochs=60, batch=20)
    assert record["classes"][:2] == ["airplane", "automobile"] and "split: train" in record["data"]["description"]
    reference = victims.cifar_resnet() if "resnet" in name else victims.wide_resnet()
    reference.load_state_dict(load_file("model/model.safetensors"))
    [score] = package.attack("model", "cifar", "bim", "run", eps=64 / 255, steps=10, alpha=8 / 255).scores
    assert score.clean.accuracy > 70 and score.attacked.accuracy < score.clean.accuracy / 2


def shift_under_attack(model, data, out):
    return 1 - package.attack(model, data, "apgd", out, eps=4 / 255, steps=10).scores[0].mean_cosine


def test_fare_steadies_an_image_tower_and_keeps_the_text_tower(tiny, captioned):
    package.train(tiny("siglip"), captioned, "hard", adversarial="fare", epochs=30, set={"rate": 1e-3})
    assert shift_under_attack("hard", captioned, "a") < 0.8 * shift_under_attack(tiny("siglip"), captioned, "b")
    hard, original = (hf.AutoModel.from_pretrained(folder) for folder in ("hard", tiny("siglip")))
    for tower, same in (("text_model", True), ("vision_model", False)):
        weights = [nn.utils.parameters_to_vector(getattr(one, tower).parameters()) for one in (hard, original)]
        assert weights[0].equal(weights[1]) == same


def test_odfa_examples_add_their_weighted_loss(tiny, classes):
    def first_loss(out, **options):
        return package.train(tiny("resnet"), classes, out, epochs=1, **options)["epochs"][0]["loss"]

    # A new classifier finds all four classes equally likely.
    assert first_loss("plain") == pytest.approx(numpy.log(4), rel=0.05)
    assert first_loss("hard", adversarial="odfa", set={"weight": 2}) == pytest.approx(3 * numpy.log(4), rel=0.05)


@pytest.mark.parametrize(("name", "keys"), [("dinov2", {"flip": True}), ("resnet", {"pooling": "stripes"})])
def test_a_trained_model_keeps_its_description_and_trains_again(tiny, classes, name, keys):
    base = write_toml(Path("base.toml"), weights=tiny(name), size=[56, 28], **keys)
    record = package.train(base, classes, "first", epochs=20, set={"rate": 1e-5, "dropout": 0})
    assert record["epochs"][-1]["loss"] < record["epochs"][0]["loss"]
    package.train("first", classes, "second", epochs=1, adversarial="odfa", eps=2 / 255)
    Path("second").rename("moved")
    model = package.load(write_toml(Path("again.toml"), weights="moved", mean=[0.5, 0.5, 0.5]))
    assert model.image_size == (56, 28) and model.class_scores(torch.rand(1, 3, 56, 28)).shape == (1, 4)


def test_training_refuses_what_would_mislead_or_destroy(misrank, tiny, classes, captioned, tmp_path):
    train = ["train", "--model", tiny("resnet"), "--epochs", 1, "--out", "out"]
    assert "needs images with classes" in misrank.refusal(*train, "--data", captioned)
    rows = [{"image": str(path), "label": path.parent.name, "role": "gallery"} for path in classes.glob("*/*")]
    (tmp_path / "test.json").write_text(json.dumps(rows))
    assert "which are for testing" in misrank.refusal(*train, "--data", "test.json")
    train += ["--data", classes]
    assert "there is no --adversarial" in misrank.refusal(*train, "--eps", "4/255")
    assert "no such setting" in misrank.refusal(*train, "--set", "every=2")
    assert not (tmp_path / "out").exists()

    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "config.json").write_text("mine")
    assert "already holds config.json" in misrank.refusal(*train, "--overwrite")
    (tmp_path / "out" / "config.json").rename(tmp_path / "out" / "notes.txt")
    assert "already holds notes.txt" in misrank.refusal(*train)
    misrank(*train, "--overwrite")
    misrank(*train, "--overwrite", "--seed", 1)
    assert (tmp_path / "out" / "notes.txt").read_text() == "mine"
    again = ["train", "--model", "out", "--data", classes, "--out", "out", "--overwrite"]
    assert "holds the model that is to be trained" in misrank.refusal(*again)


@pytest.mark.parametrize("recipe", TRAININGS, ids=lambda path: path.stem)
def test_a_training_recipe_runs_with_a_small_network(recipe, misrank, tiny, classes):
    model = tomllib.loads(recipe.read_text())["model"]
    if model.endswith(".toml"):
        keys = tomllib.loads((ROOT / model).read_text()) | {"weights": tiny("resnet"), "size": 48}
        model = write_toml(Path("small.toml"), **{key: value for key, value in keys.items() if key != "family"})
    options = ["--model", str(model).replace("wrn28-10", "wrn10-1"), "--data", classes, "--epochs", 1, "--out", "out"]
    assert len(misrank.json("train", "--config", recipe, *options)["classes"]) == 4


@pytest.mark.parametrize("recipe", sorted(ROOT.glob("experiments/odfa/*.toml")), ids=lambda path: path.stem)
def test_a_table_recipe_runs_with_a_small_network(recipe, misrank, tiny, classes):
    options = tomllib.loads(recipe.read_text())
    trained = {tomllib.loads(path.read_text())["out"] for path in TRAININGS}
    assert all(name in trained or (ROOT / name).is_file() for name in (options["model"], options.get("target")) if name)
    stand_ins = ["--model", tiny("resnet"), "--target", tiny("vit"), "--data", classes, "--limit", 1]
    runs = misrank.json("attack", "--config", recipe, *stand_ins)
    assert {run["run"]["name"].split(",")[0] for run in runs} == {f"attack={name}" for name in options["attack"]}
