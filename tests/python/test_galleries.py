"""--gallery-embeddings, --skip-bad and long captions."""

import csv
import json
import shutil

import numpy
import pytest
import transformers as hf
from conftest import draw_photo
from safetensors.numpy import load_file

import misrank as package


@pytest.fixture
def embedded(misrank, tiny, classes, tmp_path):
    inputs = ["--model", tiny("vit"), "--data", classes, "--precision", "fp32"]
    misrank("embed", *inputs, "--out", "e.safetensors")
    return inputs, load_file(tmp_path / "e.safetensors")["images"]


@pytest.mark.parametrize("distractors", [3000, 300_000])
def test_further_rows_are_distractors(misrank, embedded, tmp_path, distractors):
    inputs, rows = embedded
    random = numpy.random.default_rng(0)
    others = random.normal(size=(distractors, rows.shape[1]))
    others[-24:] = numpy.tile(rows, (2, 1)) + 0.01 * others[-24:]
    numpy.save(tmp_path / "e.npy", numpy.concatenate([7 * rows, others]))
    [score] = misrank.json(
        "attack", "--attack", "sink", "--steps", 2, *inputs, "--gallery-embeddings", "e.npy", "--out", "run"
    )["scores"]
    assert score["gallery"] == 12 + distractors

    similarities = rows @ numpy.concatenate([rows, others / numpy.linalg.norm(others, axis=1, keepdims=True)]).T
    numpy.fill_diagonal(similarities, -2)
    with (tmp_path / "run/ranks.csv").open() as file:
        found = [(int(row["rank"]), int(row["top"])) for row in csv.DictReader(file) if row["condition"] == "clean"]
    for query, (rank, top) in enumerate(found):
        best = similarities[query, query // 3 * 3 :][:3].max()
        assert (rank, top if top >= 0 else 11 - top) == (
            1 + (similarities[query] > best).sum(),
            similarities[query].argmax(),
        )
    assert min(top for _, top in found) < 0
    assert misrank.json("eval", "--run", "run", *inputs[:2])["findings"][0]["kind"] == "other_gallery"
    misrank("report", "run", "--out", "report.html")
    assert "gallery-embeddings" in misrank.refusal("attack", "--attack", "sink", "--steps", 2, *inputs, "--out", "run")


def test_a_file_gives_the_scores_of_encoding_and_finds_its_model(misrank, tiny, captioned):
    misrank("embed", "--model", tiny("siglip2"), "--data", captioned, "--out", "e.safetensors")
    command = ["eval", "--model", tiny("siglip"), "--model", tiny("siglip2"), "--data", captioned]
    assert misrank.json(*command) == misrank.json(*command, "--gallery-embeddings", "e.safetensors")
    assert f"{tiny('siglip2')}: e.safetensors (captions) has" in misrank.notices


def test_a_separate_gallery_needs_no_rows_for_its_queries(misrank, embedded, tiny, classes, tmp_path):
    shutil.copytree(classes, tmp_path / "split/gallery")
    for kind in range(4):
        draw_photo(tmp_path / f"split/query/kind {kind}/query.jpg", 50 + kind, theme=kind)
    numpy.save(tmp_path / "e.npy", embedded[1])
    command = ["eval", "--model", tiny("vit"), "--data", "split", "--precision", "fp32"]
    assert misrank.json(*command) == misrank.json(*command, "--gallery-embeddings", "e.npy")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[[1, 0, *range(2, 12)]], "has a cosine of"),
        (lambda rows: rows[:11], "11 rows for 12 items"),
        (lambda rows: rows[:, :40], "width 40, not 48"),
        (lambda rows: numpy.concatenate([rows, rows[:1] * numpy.nan]), "row 12 is zero or not finite"),
        (numpy.asfortranarray, "row by row"),
        (lambda rows: rows.astype(int), "array of floats"),
    ],
)
def test_a_mismatch_is_refused(misrank, embedded, tmp_path, change, message):
    numpy.save(
        tmp_path / "e.npy", change(embedded[1]).copy(order="K") if "row by" in message else change(embedded[1]).copy()
    )
    assert message in misrank.refusal("eval", *embedded[0], "--gallery-embeddings", "e.npy")


def test_embeddings_of_changed_data_are_refused(misrank, embedded, classes):
    (classes / "kind 3/2.jpg").unlink()  # whose row would pass for a distractor
    assert "made from other images" in misrank.refusal("eval", *embedded[0], "--gallery-embeddings", "e.safetensors")


def test_skipping_bad_files_is_as_if_they_were_not_there(misrank, in_process, tiny, classes, tmp_path):
    command = ["attack", "--attack", "odfa", "--model", tiny("resnet"), "--data", classes]
    expected = misrank.json(*command, "--out", "tidy")
    bad = [classes / "kind 1" / f"0{number}.jpg" for number in range(25)]
    for number, path in enumerate(bad):
        path.write_bytes((classes / "kind 1/1.jpg").read_bytes()[: 40 * number])
    refusal = misrank.refusal(*command, "--out", "run")
    assert "--skip-bad" in refusal and all(str(path) in refusal for path in bad)

    results = misrank.json(*command, "--out", "run", "--skip-bad")
    assert results["scores"] == expected["scores"] and results["findings"][0]["kind"] == "skipped_images"
    assert sorted(problem.split(": ")[0] for problem in results["skipped"]) == sorted(map(str, bad))
    assert json.loads((tmp_path / "run/run.json").read_text())["data"]["skipped"] == results["skipped"]
    assert misrank.json("eval", "--run", "run", "--model", tiny("resnet"))["scores"] == expected["scores"]
    assert package.evaluate(tiny("resnet"), classes, skip_bad=True).skipped == results["skipped"]


def test_captions_longer_than_a_model_reads_are_counted(misrank, tiny, captioned):
    entries = json.loads(captioned.read_text())
    for number, entry in enumerate(entries):
        entry["caption"] = [" ".join(["dog"] * length) + " ." for length in (1 + number, 12 + number)]
    captioned.write_text(json.dumps(entries))
    tokenizer = hf.AutoTokenizer.from_pretrained(tiny("siglip"))
    cut = sum(len(tokenizer(caption).input_ids) > 16 for entry in entries for caption in entry["caption"])
    assert 0 < cut < 16
    assert misrank.json("eval", "--model", tiny("siglip"), "--data", captioned)["scores"][0]["captions_cut"] == cut
