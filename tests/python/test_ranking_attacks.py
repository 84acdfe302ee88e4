"""Attacks that aim at a metric, the galleries that they are scored in, and the audit against an independent attack."""

import json
import sys
from pathlib import Path

import numpy
import pytest
import torch
from audit_models import SIDE, embed_honestly, read_table
from conftest import FIXTURES, fused_model
from PIL import Image
from torch import nn

import misrank as package

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))
import peer_ranking_attack as peer

pytestmark = pytest.mark.usefixtures("in_process")


def train_hardened_model(images, labels):
    """FGSM training at 8/255, of the embedding under a linear classifier."""
    network = nn.Sequential(nn.Conv2d(3, 8, 4, 2), nn.ReLU(), nn.Flatten(), nn.Linear(72, 16))
    classifier = nn.Sequential(network, nn.Linear(16, 10))
    optimizer = torch.optim.Adam(classifier.parameters(), 1e-2)
    for _ in range(150):
        inputs = (images / 255 - 0.5).requires_grad_()
        (gradient,) = torch.autograd.grad(nn.functional.cross_entropy(classifier(inputs), labels), inputs)
        optimizer.zero_grad()
        nn.functional.cross_entropy(classifier(inputs.detach() + 8 / 255 * gradient.sign()), labels).backward()
        optimizer.step()
    return network.eval().requires_grad_(False)


CLASSES_CASE = pytest.param("classes", 12, marks=pytest.mark.xfail(reason="the peer may be over 1 point lower here"))


@pytest.mark.parametrize(("protocol", "eps"), [CLASSES_CASE, ("copy-detection", 5)])
def test_an_independent_attack_with_ten_times_the_passes_lowers_no_score(tmp_path, protocol, eps):
    torch.manual_seed(0)
    labels = torch.arange(100) // 10
    coarse = 0.5 * torch.rand(10, 3, 4, 4)[labels] + 0.5 * torch.rand(100, 3, 4, 4)
    images = (255 * nn.functional.interpolate(coarse, 8, mode="bilinear")).round()
    for index, image in enumerate(images):
        (tmp_path / f"data/{labels[index]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.byte().permute(1, 2, 0).numpy()).save(tmp_path / f"data/{labels[index]}/{index:02}.png")
    network = train_hardened_model(images, labels)
    model = package.Model(lambda batch: network(batch - 0.5), image_size=8)
    [results] = package.audit(model, "data", "audit", protocol=protocol, eps=eps / 255, batch=100)
    score = results.scores[0]
    assert 20 <= score.attacked.recall_at_1 <= 80 and results.findings == []

    def embed_images(batch):
        return nn.functional.normalize(network(batch / 255 - 0.5))

    gallery, is_self = embed_images(images), torch.eye(100, dtype=torch.bool)
    is_same = labels[:, None] == labels if protocol == "classes" else is_self
    relevant = is_same & ~is_self if protocol == "classes" else is_self
    task = peer.Task(images, lambda batch, _: embed_images(batch) @ gallery.T, relevant, ~is_same, score.threshold)
    expected = peer.attack_task(task, eps, 5 * (results.cost.image_forward + results.cost.image_backward))
    assert {key: score.clean[key] for key in expected["clean"]} == pytest.approx(expected["clean"], abs=1e-4)
    assert {
        key: score.attacked[key] for key, value in expected["attacked"].items() if score.attacked[key] > value + 1.001
    } == {}


@pytest.mark.parametrize("attack", ["pgd", "apgd", "square", "margin"])
def test_the_margin_lowers_recall_further_than_fleeing_the_embedding(faint, attack):
    model = package.Model(embed_honestly, image_size=SIDE)
    options = {"eps": (4 if attack == "square" else 2) / 255, "batch": 32, "steps": 600 if attack == "square" else 20}
    plain = package.attack(model, faint, "pgd" if attack == "margin" else attack, "plain", **options)
    aimed = package.attack(model, faint, attack, "aimed", set={"objective": "recall@1"}, **options)
    assert aimed.scores[0].attacked.recall_at_1 < plain.scores[0].attacked.recall_at_1
    assert package.verify("aimed")


def test_a_large_gallery_is_attacked_through_each_querys_neighbours(faint, tmp_path):
    model = package.Model(embed_honestly, image_size=SIDE)
    paths = sorted(faint.glob("*/*.png"))
    own = model.encode_image(torch.tensor(numpy.stack([Image.open(path) for path in paths])).permute(0, 3, 1, 2) / 255)
    distractors = nn.functional.normalize(torch.randn(9000, 48, generator=torch.Generator().manual_seed(0)))
    numpy.save(tmp_path / "gallery.npy", torch.cat([own, distractors]).numpy())
    options = {"eps": 2 / 255, "limit": 8, "gallery_embeddings": "gallery.npy"}
    plain = package.attack(model, faint, "apgd", "plain", **options).scores[0]
    aimed = package.attack(model, faint, "margin", "aimed", **options).scores[0]
    assert aimed.gallery == 9032 and aimed.attacked.recall_at_1 < plain.attacked.recall_at_1


def test_a_class_that_fills_the_neighbourhood_still_has_rivals():
    generator = torch.Generator().manual_seed(0)
    centres = 128 + 6 * torch.randn(2, 3, 2, 2, generator=generator)
    labels = (torch.arange(8400) >= 1100).long()
    images = (centres[labels] + torch.randn(8400, 3, 2, 2, generator=generator)).round().byte()
    data = [{"image": image, "label": int(label)} for image, label in zip(images, labels, strict=True)]
    model = package.Model(lambda batch: batch.flatten(1) - 0.5, image_size=2)
    score = package.attack(model, data, "margin", "run", eps=12 / 255, limit=4).scores[0]
    assert (score.clean.recall_at_1, score.attacked.recall_at_10) == (100, 0)


def test_captions_with_equal_embeddings_are_no_sign_of_masking():
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(64, 192, (6, 3, 4, 4), generator=generator).byte()
    rows = images.flatten(1) / 255 - 0.5
    texts = {f"item {index}": row for index, row in enumerate(rows)} | {"item 1": rows[0]}
    model = package.Model(
        lambda batch: batch.flatten(1) - 0.5,
        lambda batch: torch.stack([texts.get(text, rows[2]) for text in batch]),
        image_size=4,
    )
    data = [{"image": image, "caption": text} for image, text in zip(images, texts, strict=True)]
    assert package.audit(model, data, "audit", eps=1 / 255).findings == []


@pytest.mark.parametrize("task", ["first", "text_to_image"])
def test_the_reranked_order_is_attacked_where_the_shortlist_is_the_whole_gallery(misrank, tmp_path, task):
    command = ["attack", "--attack", "margin", "--model", fused_model(tmp_path, "albef_retrieval", rerank=100)]
    command += ["--data", FIXTURES / "fused", "--eps", "4/255", "--gallery", "relevant", "--precision", "fp32"]
    command += ["--set", "objective=map", "--set", "targets=0", "--set", f"task={task}"]
    runs = misrank.json(*command, "--set", "rerank=true", "--set", "rerank=false", "--out", "run")
    reranked, by_cosine = (run["scores"][task != "first"]["attacked"]["map"] for run in runs)
    assert reranked < by_cosine


def test_a_sample_of_captioned_data_scores_as_in_the_whole_run(misrank, tiny, captioned, tmp_path):
    command = ["attack", "--attack", "pgd", "--model", tiny("siglip"), "--data", captioned, "--precision", "fp32"]
    sample = misrank.json(*command, "--sample", 3, "--out", "sample")
    whole = misrank.json(*command, "--out", "whole", "--gallery", "relevant")
    assert {score["gallery_mode"] for score in sample["scores"] + whole["scores"]} == {"relevant"}
    small, large = (
        {
            (row["task"], row["condition"], row["query"], row["rank"])
            for row in read_table(tmp_path / name / "ranks.csv")
        }
        for name in ("sample", "whole")
    )
    assert small < large

    stored = misrank.json(*command, "--sample", 3, "--out", "stored", "--gallery", "attacked")
    assert misrank.json(*command, "--sample", 3, "--out", "stored") == stored


def test_captions_that_are_all_alike_are_refused(misrank, tiny, captioned):
    entries = json.loads(captioned.read_text())
    for index, entry in enumerate(entries):
        entry["caption"] = ["A photo.", "a  photo", "A PHOTO"][index % 3]
    captioned.write_text(json.dumps(entries))
    command = ["--model", tiny("siglip"), "--data", captioned]
    for words in (["eval"], ["audit", "--out", "a"]):
        assert "have the same captions" in misrank.refusal(*words, *command)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "objective=detected"], "not copy detection"),
        (["--set", "task=hard"], "no such task. Use first."),
        (["--set", "rerank=false"], "does not re-rank"),
        (["--gallery", "relevant"], "needs captions"),
        (["--model", FIXTURES / "format1/model"], "Give one --model"),
    ],
)
def test_an_objective_that_does_not_apply_is_refused(misrank, tiny, classes, options, message):
    command = ["attack", "--attack", "margin", "--model", tiny("resnet"), "--data", classes, "--out", "run"]
    assert message in misrank.refusal(*command, *options)
