"""The user's own models, attacks and data."""

import functools
import json
import os
import signal
import threading
import time

import datasets
import numpy
import pytest
import torch
import transformers as hf
from conftest import contents
from PIL import Image
from torch import nn
from torch.utils.checkpoint import checkpoint
from torchvision import transforms
from torchvision.datasets import ImageFolder

import misrank

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.GELU(), nn.Conv2d(8, 16, 3), nn.AdaptiveMaxPool2d(1)]
    return nn.Sequential(*layers).eval()


@pytest.fixture
def model(network):
    return misrank.Model(network, image_size=24)


def test_a_wrapped_model_scores_as_the_loaded_one(tiny, captioned):
    siglip, tokenizer = hf.AutoModel.from_pretrained(tiny("siglip")), hf.AutoTokenizer.from_pretrained(tiny("siglip"))
    wrapped = misrank.Model(
        encode_image=lambda images: siglip.vision_model(images * 2 - 1),
        encode_text=lambda texts: siglip.text_model(
            tokenizer(texts, padding="max_length", return_tensors="pt").input_ids
        ).to_tuple(),
        image_size=32,
    )
    theirs = misrank.attack(wrapped, captioned, "vlp-attack", "wrapped", max_words=0, steps=2)
    ours = misrank.attack(tiny("siglip"), captioned, "vlp-attack", "loaded", max_words=0, steps=2, precision="fp32")
    for found, expected in zip(theirs.scores, ours.scores, strict=True):
        assert found.clean == expected.clean
        assert found.attacked.map == pytest.approx(expected.attacked.map, abs=3)
    with pytest.raises(misrank.InputError, match="token vectors"):
        misrank.attack(wrapped, captioned, "vlp-attack", "words")


def test_the_users_model_is_left_alone(network, model, classes):
    network[0].weight.grad = torch.ones_like(network[0].weight)
    network[0].weight.register_hook(lambda _: pytest.fail("a weight's gradient was computed"))
    before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    state = torch.get_rng_state()
    with torch.no_grad():
        (score,) = misrank.attack(model, classes, "odfa", "run", eps=32 / 255).scores
    assert score.attacked.map < score.clean.map
    assert all(torch.equal(tensor, before[name]) for name, tensor in network.state_dict().items())
    assert all(weight.requires_grad for weight in network.parameters())
    assert torch.all(network[0].weight.grad == 1)
    assert network[3].weight.grad is None
    assert torch.equal(state, torch.get_rng_state())


def test_tensors_cross_without_copies():
    seen = []
    model = misrank.Model(
        lambda images: seen.append(images) or images.flatten(1), class_scores=lambda _: seen[0][:, 0, 0]
    )
    images = torch.rand(2, 3, 4, 4)
    model.encode_image(images)
    assert seen[0] is images
    assert model.class_scores(images).data_ptr() == images.data_ptr()


def test_other_types_and_layouts_work(network):
    class Viewing(nn.Conv2d):
        def forward(self, images):
            return super().forward(images).view(len(images), -1)

    images = torch.rand(2, 3, 24, 24)
    for module in (Viewing(3, 4, 3).eval(), network.bfloat16()):
        attacked = misrank.Attack("pgd", misrank.Model(module, image_size=24))(images).images
        assert attacked.dtype == torch.float32
        assert not torch.equal(attacked, images)


def test_free_sizes_stay_as_they_are(network, tiny, classes, tmp_path):
    Image.new("RGB", (2048, 40), "red").save(classes / "kind 0/wide.png")
    misrank.attack(misrank.Model(network), classes, "odfa", "run", eps=2 / 255, target=tiny("vit"))
    for entry in json.loads((tmp_path / "run/annotations.json").read_text()):
        size = (1024, 20) if "wide" in entry["source"] else Image.open(entry["source"]).size
        assert Image.open(tmp_path / "run" / entry["image"]).size == size
    assert misrank.verify("run")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda images: images, r"gave shape \[2, 3, 8, 8\] for a batch of 2"),
        (lambda images: images.flatten(1)[:1], r"gave shape \[1, 192\]"),
        (lambda images: images.flatten(1).numpy(), "gave ndarray"),
        (lambda images: images.flatten(1).long(), "floating-point"),
        (lambda images: images.flatten(1).detach(), "no gradient"),
        (lambda images: images.flatten(1).detach() * torch.ones(1, requires_grad=True), "no gradient"),
        (lambda images: nn.functional.dropout(images.flatten(1)), "is random"),
        (lambda images: (images - images.mean(0)).flatten(1), "depends on the rest of its batch"),
        (lambda images: images.flatten(1) / 0, "not finite"),
        (lambda images: images.sub_(0.5).flatten(1), "in place"),
    ],
)
def test_the_probe_says_what_is_wrong(function, message, classes, tmp_path):
    with pytest.raises(misrank.InputError, match=message):
        misrank.attack(misrank.Model(function, image_size=8), classes, "pgd", "run")
    assert not (tmp_path / "run").exists()


def test_a_model_with_no_gradient_can_be_a_target(network, model, classes):
    target = misrank.Model(torch.no_grad()(lambda images: network(images) + 1), image_size=24)
    assert len(misrank.attack(model, classes, "odfa", "run", target=target).scores) == 2


def test_training_mode_is_refused_before_it_changes_anything(network, model, classes):
    attack = misrank.Attack("pgd", model)
    network.train()
    for wrapped in (
        model,
        misrank.Model(lambda images: {"a": network}["a"](images * 2)),
        misrank.Model(network.forward),
    ):
        with pytest.raises(misrank.InputError, match="training mode"):
            misrank.evaluate(wrapped, classes)
    with pytest.raises(misrank.InputError, match="training mode"):
        attack(torch.rand(1, 3, 24, 24))
    assert network[1].num_batches_tracked == 0


def test_changed_weights_are_never_served_stale(network, model, classes):
    before = misrank.attack(model, classes, "odfa", "run")
    assert misrank.attack(model, classes, "odfa", "run", threads=1) == before
    with torch.no_grad():
        network[0].weight.neg_()
    assert misrank.evaluate(model, classes).scores[0].clean != before.scores[0].clean
    with pytest.raises(misrank.InputError, match="Sequential has changed"):
        misrank.attack(model, classes, "odfa", "run")


class OwnError(Exception):
    pass


def test_the_users_exceptions_pass_through(model, classes):
    error = OwnError("mine")

    def fail(*_):
        raise error

    class FailingBackward(torch.autograd.Function):
        forward = staticmethod(lambda _, images: images.flatten(1) + 1)
        backward = staticmethod(fail)

    class FailingData(list):
        __getitem__ = fail

    for arguments in [
        (misrank.Model(fail), classes, "pgd"),
        (misrank.Model(FailingBackward.apply, image_size=8), classes, "pgd"),
        (model, FailingData([1, 2]), "pgd"),
        (model, classes, fail),
    ]:
        with pytest.raises(OwnError) as caught:
            misrank.attack(*arguments, "run")
        assert caught.value is error


def test_ctrl_c_stops_native_work_and_the_run_continues(tiny, classes, tmp_path):
    """The signal comes from a Python thread, which runs only if the GIL is released."""
    attack = functools.partial(misrank.attack, tiny("resnet"), classes, "odfa", steps=300, batch=2)

    def interrupt():
        while not (tmp_path / "run/batches/000000.json").exists() and not (tmp_path / "run/results.json").exists():
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=interrupt, daemon=True).start()
        attack("run")
    signal.signal(signal.SIGINT, handler)
    assert "has not finished" in misrank.verify("run").problems[0]
    assert attack("run").scores == attack("unbroken").scores
    assert contents(tmp_path / "run", "*/*.png") == contents(tmp_path / "unbroken", "*/*.png")


def test_an_own_attack_is_counted_and_held_to_its_budgets(tiny, captioned, tmp_path):
    def greedy(model, batch):
        model.encode_image(batch.images)
        model.encode_text(batch.captions[0])
        model.clean_embeddings()
        assert batch.max_words[0] == [2, 2]
        return batch.images.add_(1), [["Bird " * 7 + "."] * 2 for _ in batch.captions]

    options = {"eps": 3 / 255, "max_words": 2, "similarity_model": tiny("minilm"), "fluency_model": tiny("gpt2")}
    results = misrank.attack(tiny("siglip"), captioned, greedy, "run", batch=4, **options)
    assert (results.budget.largest_change, results.budget.most_words_changed) == (3, 2)
    assert (results.cost.image_forward, results.cost.image_backward, results.cost.text_forward) == (8, 0, 4)
    assert (
        json.loads((tmp_path / "run/annotations.json").read_text())[0]["caption"][0]
        == "Bird bird dog runs on the grass ."
    )
    assert misrank.verify("run")


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda _, batch: None, {}, "gave NoneType"),
        (lambda _, batch: batch.images[0], {}, "in the batch's shape"),
        (lambda _, batch: batch.images / 0, {}, "not finite"),
        (lambda _, batch: batch.images * 255, {}, "not grey levels"),
        (lambda _, batch: batch.noise, {}, "the change alone"),
        (lambda _, batch: (batch.images, ["a cat"]), {}, "Allow some with max_words"),
        (lambda _, batch: (batch.images, ["a big dog"]), {"max_words": 1}, "not add or drop"),
        (
            lambda model, batch: [model.encode_image(batch.images) for _ in range(3)] and batch.images,
            {"passes": 1},
            "took 1.5",
        ),
        (lambda _, batch: batch.images, {"steps": 3}, "would do nothing"),
    ],
)
def test_an_own_attacks_mistakes(model, function, options, message):
    with pytest.raises(misrank.InputError, match=message):
        misrank.Attack(function, model, **options)(torch.rand(1, 3, 24, 24), ["a dog"])


def test_an_edited_attack_does_not_continue_a_run(model, classes):
    settings = {"scale": 0.01}

    def noise(_, batch):
        return batch.images + settings["scale"] * torch.randn_like(batch.images)

    first = misrank.attack(model, classes, noise, "run")
    assert misrank.attack(model, classes, noise, "run", batch=3) == first
    settings["scale"] = 0.02
    with pytest.raises(misrank.InputError, match="--attack was"):
        misrank.attack(model, classes, noise, "run")


def test_gradients_go_through_frozen_layers_and_direct_calls_do_not():
    layer, kinds = nn.Linear(192, 192).eval(), set()
    layer.register_forward_hook(lambda _, __, output: kinds.add(type(output.grad_fn).__name__))
    model = misrank.Model(lambda images: layer(images.flatten(1)).relu_(), image_size=8)
    attack = misrank.Attack("pgd", model)
    kinds.clear()
    attack(torch.rand(1, 3, 8, 8))
    assert "AddmmBackward0" not in kinds
    model.encode_image(torch.rand(1, 3, 8, 8))
    assert "AddmmBackward0" in kinds


@pytest.mark.parametrize("checkpointed", [False, True])
def test_an_own_attack_gets_the_modules_gradient_and_leaves_its_weights_alone(network, checkpointed):
    head = nn.Sequential(nn.Flatten(), nn.Linear(16, 1030), nn.ReLU(inplace=True), nn.Linear(1030, 21, bias=False))
    convolutions = [nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU(inplace=True), nn.Conv2d(32, 32, 3, 1, 2, dilation=2)]
    convolutions += [nn.Conv2d(32, 32, 3, padding="same"), nn.Conv2d(32, 16, 1, 2, bias=False)]
    whole = nn.Sequential(network[:4], *convolutions, network[4], head).eval()
    function = functools.partial(checkpoint, whole, use_reentrant=False) if checkpointed else whole
    found = []

    def record(model, batch):
        model.encode_image(batch.images.requires_grad_())[:, 0].sum().backward()
        found.append(batch.images.grad)
        return batch.images

    attack = misrank.Attack(record, misrank.Model(function))
    images = torch.rand(2, 3, 24, 24, requires_grad=True)
    for _ in range(2):
        attack(images)
        (expected,) = torch.autograd.grad(nn.functional.normalize(whole(images))[:, 0].sum(), images)
        assert (found.pop() - expected).norm() < 1e-4 * expected.norm()
        assert all(weight.grad is None for weight in whole.parameters())
        for weight in whole.parameters():  # as in adversarial training
            weight.data.add_(0.1 * torch.randn_like(weight))


def test_labelled_sequences_give_the_folders_run(model, classes, tmp_path):
    expected = misrank.attack(model, classes, "odfa", "folder")
    folder = ImageFolder(classes)
    table = datasets.Dataset.from_dict({"image": [path for path, _ in folder.samples], "label": folder.targets})
    for number, data in enumerate(
        [
            folder,
            ImageFolder(classes, transforms.ToTensor()),
            table.cast_column("image", datasets.Image()),
            [(numpy.array(image), torch.tensor(label)) for image, label in folder],
            [(path, folder.classes[label]) for path, label in folder.samples],
        ]
    ):
        assert misrank.attack(model, data, "odfa", str(number)).scores == expected.scores
        assert contents(tmp_path / str(number), "*/*.png") == contents(tmp_path / "folder", "*/*.png")
    assert misrank.evaluate(model, folder, run="0").scores == expected.scores
    with pytest.raises(misrank.InputError, match="Give it again as data"):
        misrank.evaluate(model, run="0")


def test_captioned_sequences_give_the_files_scores(tiny, captioned):
    pairs = [
        (Image.open(captioned.parent / entry["image"]), entry["caption"]) for entry in json.loads(captioned.read_text())
    ]
    expected = misrank.evaluate(tiny("siglip"), captioned)
    assert misrank.evaluate(tiny("siglip"), pairs) == expected
    assert misrank.evaluate(tiny("siglip"), [(image, text) for image, texts in pairs for text in texts]) == expected
    assert misrank.evaluate(tiny("siglip"), [{"image": image, "captions": texts} for image, texts in pairs]) == expected


def test_bad_sequences(model, classes):
    image = torch.rand(3, 8, 8)
    for data, message in [
        ([], "at least two"),
        (iter([]), "Expected a path, or a sequence"),
        ([image, image], r"data\[0\]: it is Tensor"),
        ([(image, 0), (image * 4 - 2, 1)], r"data\[1\].*normalisation"),
        ([(image, 0), (torch.rand(8, 8, 3), 1)], r"data\[1\]: the image has shape"),
        ([(image, 0), (image, ["a dog"])], r"data\[1\]: has no label"),
        ([(image, "dog"), (image, "cat")], "could be captions or labels"),
        ([{"picture": image}], "its keys are picture"),
        (ImageFolder(classes, transforms.RandomCrop(20)), "random transforms"),
    ]:
        with pytest.raises(misrank.InputError, match=message):
            misrank.evaluate(model, data)
