"""ALBEF, TCL and BLIP: against their authors' outputs in fixtures/fused, and BLIP against transformers too."""

import csv
import json

import numpy
import pytest
import tiny_models
import torch
import transformers as hf
from conftest import FIXTURES, fused_model, write_toml
from PIL import Image
from test_models import least_cosine
from torch.nn.functional import normalize

FUSED = FIXTURES / "fused"
LABELS = ["contradiction", "neutral", "entailment"]


def inputs(folder=FUSED):
    entries = json.loads((folder / "annotations.json").read_text())
    images = torch.stack([torch.tensor(numpy.array(Image.open(folder / entry["image"]))) for entry in entries])
    return images.permute(0, 3, 1, 2) / 255, [caption for entry in entries for caption in entry["caption"]]


def rows_of(run, condition):
    with open(run / "ranks.csv") as file:
        return [row for row in csv.DictReader(file) if row["condition"] == condition]


def logits_and_cosines(probe, model, folder=FUSED):
    images, texts = inputs(folder)
    found = probe(model, {"paired_images": images, "images": images, "aim": torch.ones(1)}, paired=texts)
    cosines = found["embeddings"] @ probe(model, {"aim": torch.ones(1)}, texts=texts)["embeddings"].T
    return found["logits"][..., 0], cosines


@pytest.mark.parametrize("name", ["albef_retrieval", "blip_retrieval"])
def test_reranking_is_the_authors(name, misrank, probe, tmp_path):
    model = fused_model(tmp_path, name, rerank=4)
    expected = {task: torch.tensor(rows) for task, rows in json.loads((FUSED / f"{name}.json").read_text()).items()}
    logits, cosines = logits_and_cosines(probe, model)
    scores = logits + cosines if "blip" in name else logits
    for ours, theirs in ((scores, expected["image_to_text"]), (scores.T, expected["text_to_image"])):
        assert (ours - theirs)[theirs > -100].abs().max() < 1e-4

    misrank(
        "import",
        "--attacked",
        FUSED,
        "--eps",
        "0",
        "--data",
        FUSED,
        "--target",
        model,
        "--precision",
        "fp32",
        "--out",
        "run",
    )
    assert "re-ranked" in misrank.notices
    rows = rows_of(tmp_path / "run", "clean")
    assert len(rows) == 6 + 12
    for row in rows:
        query = int(row["query"])
        right = [2 * query, 2 * query + 1] if row["task"] == "image_to_text" else [query // 2]
        theirs = expected[row["task"]][query]
        assert int(row["top"]) == theirs.argmax()
        assert min(int(row["rank"]), 5) == 1 + (theirs > theirs[right].max()).sum()


def test_attacked_pairs_are_reranked(misrank, probe, tiny, judges, tmp_path):
    model = fused_model(tmp_path, "albef_retrieval")
    attack = ["--attack", "co-attack", "--set", "states=fused", "--eps", "16/255", "--masked-model", tiny("bert")]
    results = misrank.json(
        "attack", *attack, *judges, "--model", model, "--data", FUSED, "--precision", "fp32", "--out", "run"
    )
    assert results["scores"][0]["reranked"] == 128
    assert results["budget"]["most_words_changed"] == 1
    logits, _ = logits_and_cosines(probe, model, tmp_path / "run")
    tops = [int(row["top"]) for row in rows_of(tmp_path / "run", "attacked")]
    assert tops == logits.argmax(1).tolist() + logits.argmax(0).tolist()
    assert tops != [int(row["top"]) for row in rows_of(tmp_path / "run", "clean")]


@pytest.fixture
def pairs(tmp_path):
    """Every image with every caption, in SNLI-VE's layout. Two thirds have the label that the model gives."""
    logits = torch.tensor(json.loads((FUSED / "tcl_entailment.json").read_text())["logits"])
    labels = (logits.argmax(2).flatten() + (torch.arange(72) % 3 == 0) * (1 + torch.arange(72) % 2)) % 3
    texts = inputs()[1]
    rows = [
        {
            "Flickr30K_ID": f"{i // 12}.png",
            "sentence1": "unused",
            "sentence2": texts[i % 12],
            "gold_label": LABELS[label],
        }
        for i, label in enumerate(labels)
    ]
    (tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, [*rows, rows[0] | {"gold_label": "-"}])))
    return ["--data", "pairs.jsonl", "--images", FUSED, "--precision", "fp32"], logits, labels


def test_entailment_is_the_authors(misrank, probe, pairs, tmp_path):
    data, logits, _ = pairs
    model = fused_model(tmp_path, "tcl_entailment")
    images, texts = inputs()
    assert (probe(model, {"paired_images": images}, paired=texts)["logits"] - logits).abs().max() < 1e-4
    (scores,) = misrank.json("eval", "--model", model, *data)["scores"]
    assert (scores["task"], scores["queries"]) == ("entailment", 72)
    assert scores["clean"] == {"accuracy": pytest.approx(200 / 3)}
    assert "72 pairs on 6 photos" in misrank.notices
    assert "Left out 1 with no label" in misrank.notices


def test_entailed_pairs_are_attacked_on_a_model_with_no_head(misrank, probe, tiny, judges, pairs, tmp_path):
    data, _, labels = pairs
    model = fused_model(tmp_path, "tcl_entailment")
    attack = ["attack", "--attack", "vlp-attack", "--steps", 1, "--model", tiny("clip"), *judges, *data, "--out", "run"]
    assert "no entailment head" in misrank.refusal(*attack)
    (scores,) = misrank.json(*attack, "--target", model)["scores"]
    saved = json.loads((tmp_path / "run/annotations.json").read_text())
    assert [entry["index"] for entry in saved] == (labels == 2).nonzero().flatten().tolist()

    images, texts = inputs(tmp_path / "run")
    entailed = probe(model, {"paired_images": images}, paired=texts)["logits"].diagonal().softmax(0)
    assert scores["attacked"]["accuracy"] == pytest.approx(100 * (entailed.argmax(0) == 2).double().mean())
    assert [float(row["similarity"]) for row in rows_of(tmp_path / "run", "attacked")] == pytest.approx(
        entailed[2].tolist(), abs=1e-4
    )
    assert scores["drop"]["accuracy"] == scores["clean"]["accuracy"] - scores["attacked"]["accuracy"]
    assert "accuracy" in misrank("eval", "--run", "run", "--model", model)
    misrank("verify", "run")


def test_a_model_with_only_an_entailment_head_can_be_attacked(misrank, tiny, judges, pairs, tmp_path):
    command = ["attack", "--model", fused_model(tmp_path, "tcl_entailment"), *pairs[0], *judges, "--out", "run"]
    command += ["--masked-model", tiny("bert"), "--limit", 4]
    assert "needs a text tower" in misrank.refusal(*command, "--attack", "sga")
    assert misrank.json(*command, "--attack", "co-attack", "--set", "states=fused")["budget"]["largest_change"] == 2


@pytest.mark.parametrize("size", ["tiny", pytest.param("base", marks=pytest.mark.real)])
def test_blip_as_transformers_saves_it(size, tiny, probe, tmp_path):
    folder = tiny("blip") if size == "tiny" else tmp_path / "model"
    if size != "tiny":
        tiny_models.blip(folder, hf.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased"))
    model, tokenizer = hf.BlipForImageTextRetrieval.from_pretrained(folder), hf.AutoTokenizer.from_pretrained(folder)
    processor = hf.AutoImageProcessor.from_pretrained(folder)
    mean, deviation = (torch.tensor(values).view(3, 1, 1) for values in (processor.image_mean, processor.image_std))
    side = processor.size["height"]
    images = torch.rand(1, 3, side, side, generator=torch.manual_seed(0), requires_grad=True)
    texts = ["a small dog runs", "the man, the cat and the bird's water"]
    tokens = tokenizer(texts, padding=True, return_tensors="pt", return_token_type_ids=False)
    pixels = ((images - mean) / deviation).expand(2, -1, -1, -1)
    tensors = {"paired_images": images.detach(), "images": images.detach().clone(), "aim": torch.ones(1)}

    embedded = [probe(folder, tensors)["embeddings"], probe(folder, {"aim": torch.ones(1)}, texts=texts)["embeddings"]]
    cosines = model(pixel_values=pixels, **tokens, use_itm_head=False).itm_score[:1]
    assert (normalize(embedded[0]) @ embedded[1].T - cosines).abs().max() < 1e-4

    as_typed = write_toml(tmp_path / "blip.toml", weights=folder, match_token="[CLS]")
    for location, first in ((as_typed, tokenizer.cls_token_id), (folder, len(tokenizer) + 1)):
        ids = tokens.input_ids.index_fill(1, torch.tensor(0), first)
        logits = model(pixel_values=pixels, input_ids=ids, attention_mask=tokens.attention_mask).itm_score[:, 1]
        found = probe(location, tensors, paired=texts)
        assert (found["logits"].flatten() - logits).abs().max() < 1e-4
        assert (
            least_cosine(found["logits_gradient"], torch.autograd.grad(logits.sum(), images, retain_graph=True)[0])
            > 0.999
        )
