"""Scores against rankings worked out here, from `embed`'s vectors."""

import csv
import json
import shutil

import numpy
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file


def embed(misrank, model, data):
    misrank(
        "embed", "--model", model, "--data", data, "--out", "rows.safetensors", "--overwrite", "--precision", "fp32"
    )
    return {name: rows.clone() for name, rows in load_file(misrank.folder / "rows.safetensors").items()}


def places(similarities, right):
    """Of the right answers, from 0."""
    return numpy.flatnonzero(right[similarities.argsort(descending=True)].numpy())


def expected_scores(all_places):
    ranks = numpy.array([found[0] + 1 for found in all_places])
    after = [numpy.arange(1, len(found) + 1) / (found + 1) for found in all_places]
    before = [[i / place if place else 1 for i, place in enumerate(found)] for found in all_places]
    return pytest.approx(
        {f"recall@{depth}": 100 * numpy.mean(ranks <= depth) for depth in (1, 5, 10)}
        | {"map": 100 * numpy.mean([numpy.mean((a + b) / 2) for a, b in zip(after, before, strict=True)])}
        | {"map_plain": 100 * numpy.mean([a.mean() for a in after]), "median_rank": numpy.median(ranks)}
    )


def test_image_to_image(misrank, tiny, classes):
    shutil.move(
        classes / "kind 3/2.jpg", shutil.copytree(classes / "kind 3", classes / "lone", ignore=lambda _, names: names)
    )
    rows = embed(misrank, tiny("resnet"), classes)["images"]
    labels = torch.tensor([0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 4])
    others = ~torch.eye(12, dtype=torch.bool)
    found = [places((rows @ rows[i])[others[i]], (labels == labels[i])[others[i]]) for i in range(11)]
    (score,) = misrank.json("eval", "--model", tiny("resnet"), "--data", classes, "--precision", "fp32")["scores"]
    assert (score["task"], score["queries"], score["queries_without_answer"], score["gallery"]) == (
        "image_to_image",
        11,
        1,
        12,
    )
    assert score["clean"] == expected_scores(found)


def test_identical_captions_are_right_for_both_images(misrank, tiny, captioned):
    entries = json.loads(captioned.read_text())
    for entry in entries:
        entry["caption"] = entries[0]["caption"]
    entries[0]["caption"] = [*entries[0]["caption"], "a cat"]  # so that the images' captions are not all alike
    captioned.write_text(json.dumps(entries))
    results = misrank.json("eval", "--model", tiny("siglip"), "--data", captioned, "--limit", 1)
    assert results["scores"][0]["clean"]["map"] == pytest.approx(100)


def test_captions_that_only_the_model_confuses_count_against_it(misrank, tiny, captioned):
    entries = json.loads(captioned.read_text())
    for number, entry in enumerate(entries):
        entry["caption"] = ["a dog" + "!" * number]  # SigLIP drops punctuation
    entries[0]["caption"].append("a cat")  # so that the images' captions are not all alike
    captioned.write_text(json.dumps(entries))
    results = misrank.json("eval", "--model", tiny("siglip"), "--data", captioned)
    assert results["scores"][0]["clean"]["median_rank"] in (8, 9)  # after seven ties, and perhaps the cat


@pytest.mark.parametrize("gallery", ["attacked", "relevant", "clean"])
def test_every_condition_is_scored_from_the_saved_files(misrank, tiny, captioned, judges, tmp_path, gallery):
    target = tiny("siglip2")
    results = misrank.json(
        *["attack", "--attack", "random", "--eps", "60/255", "--max-words", "3", "--model", tiny("siglip"), *judges],
        *[
            "--target",
            target,
            "--data",
            captioned,
            "--sample",
            5,
            "--gallery",
            gallery,
            "--precision",
            "fp32",
            "--out",
            "run",
        ],
    )
    saved = json.loads((tmp_path / "run/annotations.json").read_text())
    controls = [{"image": entry["clean_image"], "caption": entry["clean_caption"]} for entry in saved]
    (tmp_path / "run/controls.json").write_text(json.dumps(controls))
    clean, control, attacked = (
        embed(misrank, target, data) for data in (captioned, "run/controls.json", "run/annotations.json")
    )
    owners = torch.arange(16) // 2
    items = torch.tensor([entry["index"] for entry in saved])
    captions = torch.isin(owners, items).nonzero()[:, 0]
    with open(tmp_path / "run/ranks.csv") as file:
        ranks = [row for row in csv.DictReader(file) if row["model"] == str(target)]

    def search(query, changed_rows, clean_rows, is_relevant):
        is_changed = is_relevant if gallery == "relevant" else torch.tensor([gallery == "attacked"])
        return places(torch.where(is_changed[:, None], changed_rows, clean_rows) @ query, is_relevant)

    to_text, to_image = results["scores"][2:]
    conditions = {
        "unperturbed": (control, control),
        "attacked": (attacked, attacked),
        "images_only": (attacked, control),
        "captions_only": (control, attacked),
    }
    for name, (image_source, caption_source) in conditions.items():
        images = clean["images"].index_copy(0, items, image_source["images"])
        texts = clean["captions"].index_copy(0, captions, caption_source["captions"])
        by_image = [search(images[i], texts, clean["captions"], owners == i) for i in items]
        by_caption = [search(texts[i], images, clean["images"], torch.arange(8) == owners[i]) for i in captions]
        assert to_text[name] == expected_scores(by_image)
        assert to_image[name] == expected_scores(by_caption)
        assert [int(row["rank"]) for row in ranks if row["condition"] == name] == [
            found[0] + 1 for found in by_image + by_caption
        ]
    assert to_image["drop"]["map"] == pytest.approx(to_image["clean"]["map"] - to_image["attacked"]["map"])


def test_caption_quality(misrank, tiny, captioned, judges, tmp_path):
    command = ["attack", "--attack", "random", "--model", tiny("siglip"), "--data", captioned, "--precision", "fp32"]
    quality = misrank.json(*command, *judges, "--out", "run")["captions"]
    saved = json.loads((tmp_path / "run/annotations.json").read_text())
    clean, attacked = ([text for entry in saved for text in entry[key]] for key in ("clean_caption", "caption"))

    def run(name, kind, texts, prefix=""):
        tokenizer, model = hf.AutoTokenizer.from_pretrained(tiny(name)), kind.from_pretrained(tiny(name))
        for text in texts:
            ids = tokenizer(prefix + text, return_tensors="pt").input_ids
            yield model(ids, labels=ids).loss if prefix else model(ids).last_hidden_state.mean(1)[0]

    before, after = (torch.stack(list(run("minilm", hf.AutoModel, texts))) for texts in (clean, attacked))
    assert quality["similarity"] == pytest.approx(torch.cosine_similarity(before, after).mean().item(), abs=1e-4)
    assert quality["words_changed"] == pytest.approx(100 / 7)  # the full stop is no word
    for key, texts in (("clean_perplexity", clean), ("perplexity", attacked)):
        losses = torch.stack(list(run("gpt2", hf.AutoModelForCausalLM, texts, "<|endoftext|>")))
        assert quality[key] == pytest.approx(losses.mean().exp().item(), rel=1e-3)


def test_a_canvas_is_not_cropped_twice(misrank, tiny, classes, tmp_path):
    misrank("attack", "--attack", "random", "--model", tiny("dinov2"), "--data", classes, "--out", "run")
    with open(tmp_path / "run/ranks.csv") as file:
        rows = list(csv.DictReader(file))
    clean, unperturbed = (
        [row["similarity"] for row in rows if row["condition"] == name] for name in ("clean", "unperturbed")
    )
    assert clean == unperturbed


def test_the_cache_follows_content_and_stays_small(misrank, tiny, classes, tmp_path):
    def from_cache(model, data=classes, *options, **environment):
        scores = misrank.json("eval", "--model", model, "--data", data, *options, **environment)["scores"][0]["clean"]
        return scores, "12 of 12 images came from the cache" in misrank.notices

    scores, cached = from_cache(tiny("vit"))
    assert not cached
    moved = shutil.copytree(tiny("vit"), tmp_path / "moved")
    assert from_cache(moved, shutil.copytree(classes, tmp_path / "copy")) == (scores, True)

    for file in (tmp_path / "cache").iterdir():
        file.write_bytes(file.read_bytes()[:-4] + b"oops")
    assert from_cache(moved) == (scores, False)
    config = moved / "preprocessor_config.json"
    config.write_text(config.read_text().replace("0.5", "0.4"))
    assert not from_cache(moved)[1]
    shutil.copy(classes / "kind 0/0.jpg", classes / "kind 0/1.jpg")
    assert not from_cache(moved, MISRANK_CACHE_MB="0.003")[1]
    assert 0 < sum(file.stat().st_size for file in (tmp_path / "cache").iterdir()) <= 3000
    assert not from_cache(moved, MISRANK_CACHE="/proc/unwritable")[1]


@pytest.mark.real
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("google/siglip-base-patch16-224", [84.9, 97.2, 99.3, 72.4, 92.2, 96.4]),
        ("google/siglip2-base-patch16-224", [88.8, 98.2, 99.6, 75.9, 93.8, 97.4]),
    ],
)
def test_flickr8k_recall_is_pytorchs(misrank, real_data, model, expected):
    data = real_data / "flickr8k-test" / "annotations.json"
    scores = misrank.json("eval", "--model", model, "--data", data, HF_HUB_OFFLINE="")["scores"]
    assert [score["clean"][f"recall@{depth}"] for score in scores for depth in (1, 5, 10)] == pytest.approx(
        expected, abs=0.5
    )
