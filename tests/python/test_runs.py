import json
import os
import shutil
import time

import numpy
import pytest
from conftest import contents
from PIL import Image


@pytest.fixture
def odfa(tiny, classes):
    return ["attack", "--attack", "odfa", "--model", tiny("resnet"), "--data", classes, "--out", "run"]


@pytest.fixture
def vlp(tiny, captioned, judges):
    return ["attack", "--attack", "vlp-attack", "--model", tiny("siglip"), "--data", captioned, *judges, "--out", "run"]


def test_an_image_attack_from_end_to_end(misrank, odfa, tiny, tmp_path):
    results = misrank.json(*odfa, "--eps", "0.0314", "--target", tiny("vit"))
    run = tmp_path / "run"
    assert sorted(os.listdir(run)) == [
        "annotations.json",
        "attacked",
        "clean",
        "examples.json",
        "ranks.csv",
        "results.json",
        "run.json",
    ]
    assert json.loads((run / "results.json").read_text()) == results
    for entry in json.loads((run / "annotations.json").read_text()):
        attacked, clean = (numpy.array(Image.open(run / entry[key]), int) for key in ("image", "clean_image"))
        assert attacked.shape == (32, 32, 3)
        assert abs(attacked - clean).max() == 8
        assert entry["label"] in entry["source"]
    assert [score["role"] for score in results["scores"]] == ["surrogate", "target"]
    assert results["cost"]["image_backward"] == 12 * 9
    assert results["budget"]["largest_change"] == 8
    assert "12 images" in misrank("verify", run)
    assert "success at 1" in misrank(*odfa, "--eps", "8/255")


def test_a_joint_attack_from_end_to_end(misrank, vlp, tiny, captioned, tmp_path):
    entries = json.loads(captioned.read_text())
    entries[0]["caption"] = ['"The  dog," (small) runs\non the grass!', "犬 🐕", "?"]
    captioned.write_text(json.dumps(entries))
    results = misrank.json(*vlp, "--target", tiny("siglip2"), "--max-words", 2, "--limit", 3)
    assert results["budget"]["most_words_changed"] == 2
    assert all({"images_only", "captions_only"} <= set(score) for score in results["scores"])
    saved = json.loads((tmp_path / "run/annotations.json").read_text())
    assert saved[0]["caption"][1:] == ["犬 🐕", "?"]
    assert saved[0]["caption"][0] != saved[0]["clean_caption"][0]
    for entry in saved:
        for pair in zip(entry["caption"], entry["clean_caption"], strict=True):
            assert len({"".join(letter for letter in text if not letter.isalpha()) for text in pair}) == 1
    misrank("verify", "run")


def test_paraphrases_are_used(misrank, vlp, captioned, tmp_path):
    misrank(*vlp, "--limit", 1)
    before = contents(tmp_path / "run", "attacked/*")
    (tmp_path / "views.json").write_text(json.dumps({"not in the data": ["a bird"]}))
    command = [*vlp, "--limit", 1, "--text-views", "views.json"]
    assert "none of the queries' captions" in misrank.refusal(*command)
    (tmp_path / "views.json").write_text(json.dumps({json.loads(captioned.read_text())[0]["caption"][0]: ["a bird"]}))
    assert "--text-views was not set" in misrank.refusal(*command)
    misrank(*command, "--overwrite")
    assert contents(tmp_path / "run", "attacked/*") != before


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_a_killed_run_continues_to_the_same_files(misrank, odfa, tmp_path, options):
    command = [*odfa, "--steps", 300, "--batch", 2, *options]
    unbroken = misrank.json(*command)
    expected = contents((tmp_path / "run").rename(tmp_path / "unbroken"), "*/*.png", "annotations.json", "ranks.csv")
    with misrank.start(*command) as process:
        while process.poll() is None and not (tmp_path / "run/batches/000002.json").exists():
            time.sleep(0.001)
        process.kill()
    assert "has not finished" in misrank("verify", "run", status=1)
    kept = (tmp_path / "run/attacked/000002.png").stat().st_ino
    (tmp_path / "run/attacked/000000.png").write_bytes(b"torn")

    resumed = misrank.json(*command, "--threads", 1)
    assert "already attacked" in misrank.notices
    assert (tmp_path / "run/attacked/000002.png").stat().st_ino == kept
    assert contents(tmp_path / "run", "*/*.png", "annotations.json", "ranks.csv") == expected
    assert resumed["cost"]["image_backward"] == unbroken["cost"]["image_backward"]


def test_targets_can_be_added_and_none_is_lost(misrank, odfa, tiny, tmp_path):
    misrank(*odfa, "--target", tiny("vit"))
    results = misrank.json(*odfa, "--target", tiny("dinov2"), "--batch", 3)
    assert [score["model"] for score in results["scores"]] == [str(tiny(name)) for name in ("resnet", "vit", "dinov2")]
    before = contents(tmp_path / "run")
    again = misrank.json("eval", "--run", "run", "--model", tiny("resnet"), "--model", tiny("vit"))
    assert [(score["role"], score["queries"]) for score in again["scores"]] == [("surrogate", 12), ("target", 12)]
    assert again["scores"][1]["attacked"] == results["scores"][1]["attacked"]
    assert contents(tmp_path / "run") == before
    misrank("verify", "run")


def test_a_broken_or_deleted_target_does_not_block_a_run(misrank, odfa, tiny, tmp_path):
    weights = shutil.copytree(tiny("dinov2"), tmp_path / "target") / "model.safetensors"
    whole = weights.read_bytes()
    weights.write_bytes(whole[:-2] + b"\xff\xff")  # not a number
    assert "not finite" in misrank.refusal(*odfa, "--target", "target")
    weights.write_bytes(whole)
    misrank(*odfa, "--target", "target")
    assert "already attacked" in misrank.notices
    weights.write_bytes(whole[:-2] + b"\0\0")
    assert "has changed since" in misrank.refusal(*odfa, "--target", "target")
    shutil.rmtree(weights.parent)
    assert len(misrank.json(*odfa, "--target", tiny("vit"))["scores"]) == 3


def test_an_attack_that_changes_nothing_says_so(misrank, odfa):
    assert [finding["kind"] for finding in misrank.json(*odfa, "--alpha", "0.00001")["findings"]][
        -1
    ] == "nothing_changed"


def test_a_run_can_be_scored_after_its_data_moves(misrank, odfa, tiny, classes, tmp_path):
    expected = misrank.json(*odfa)["scores"]
    moved = classes.rename(tmp_path / "moved")
    command = ["eval", "--run", "run", "--model", tiny("resnet")]
    assert "Name its new place with --data" in misrank.refusal(*command)
    assert misrank.json(*command, "--data", moved)["scores"] == expected
    (moved / "kind 0/0.jpg").unlink()
    assert "not those that the run attacked" in misrank.refusal(*command, "--data", moved)


def test_another_run_in_the_folder_is_refused_and_kept(misrank, odfa, tiny, classes, tmp_path):
    misrank(*odfa, "--eps", "4/255")
    (tmp_path / "run/attacked/notes.txt").write_text("mine")
    before = contents(tmp_path / "run")
    assert "--eps was 4/255, and is now 8/255" in misrank.refusal(*odfa, "--eps", "8/255")
    assert "--seed was 0, and is now 1" in misrank.refusal(*odfa, "--eps", "4/255", "--seed", 1)
    assert "--set first_step was" in misrank.refusal(*odfa, "--eps", "4/255", "--set", "first_step=gradient")
    assert "--model was" in misrank.refusal(*odfa, "--eps", "4/255", "--model", tiny("dinov2"))
    assert "not a folder" in misrank.refusal(*odfa, "--overwrite", "--target", "no/such-model")
    shutil.copy(classes / "kind 0/0.jpg", classes / "kind 1/0.jpg")
    assert "images, captions or labels are not those" in misrank.refusal(*odfa, "--eps", "4/255")
    assert contents(tmp_path / "run") == before

    misrank(*odfa, "--limit", 2, "--overwrite")
    assert sorted(os.listdir(tmp_path / "run/attacked")) == ["000000.png", "000001.png", "notes.txt"]


def test_other_peoples_folders_are_refused_and_kept(misrank, odfa, classes, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/results.json").write_text("mine")
    assert "already holds results.json" in misrank.refusal(*odfa)
    (tmp_path / "run/run.json").write_text("{}")
    assert "is not a run" in misrank.refusal(*odfa, "--overwrite")
    assert contents(tmp_path / "run") == {"results.json": b"mine", "run.json": b"{}"}
    assert "inside the data" in misrank.refusal(*odfa[:-1], classes / "run")
    assert "holds the data" in misrank.refusal(*odfa[:-1], tmp_path, "--overwrite")
    assert "is a file" in misrank.refusal(*odfa[:-1], "run/run.json")


def brighten(path):
    Image.open(path).point(lambda level: level + 40).save(path)


def replace(old, new):
    return lambda path: path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("attacked/000001.png", brighten, "the budget is 8"),
        ("clean/000000.png", os.remove, "clean/000000.png: is missing"),
        ("attacked/000000.png", lambda path: path.write_text("junk"), "attacked/000000.png: has changed"),
        (
            "annotations.json",
            replace('"caption": [\n   "', '"caption": [\n   "two more '),
            "words changed, and the budget is 1",
        ),
        ("annotations.json", replace('"index"', '"place"'), "annotations.json: has changed"),
        ("results.json", replace('"recall@1": ', '"recall@1": 1'), "results.json: has changed"),
        ("ranks.csv", os.remove, "ranks.csv: is missing"),
        ("run.json", replace('"eps": 8', '"eps": 9'), "run.json: has changed"),
    ],
)
def test_verify_finds_damage(misrank, tiny, captioned, judges, tmp_path, name, damage, message):
    misrank("attack", "--attack", "random", "--model", tiny("siglip"), "--data", captioned, *judges, "--out", "run")
    damage(tmp_path / "run" / name)
    assert message in misrank("verify", "run", status=1)
    if name not in ("results.json", "ranks.csv"):
        misrank.refusal("eval", "--run", "run", "--model", tiny("siglip"))


def test_bad_requests_leave_nothing_behind(misrank, odfa, vlp, tiny, captioned, tmp_path):
    image_only = ["attack", "--attack", "vlp-attack", "--model", tiny("vit"), "--data", captioned, "--out", "run"]
    for command, message in [
        ([*odfa, "--eps", 8], "write --eps 8/255"),
        ([*odfa, "--target", "./nowhere"], "neither a folder nor a hub name"),
        ([*odfa, "--target", tiny("gpt2")], "has no image tower"),
        ([*odfa, "--target", tiny("resnet")], "is also attacked"),
        ([*odfa, "--fluency-model", tiny("gpt2")], "would do nothing"),
        ([*odfa, "--images", tmp_path], "would do nothing"),
        ([*odfa, "--limit", 0], "expected a whole number from 1"),
        ([*odfa, "--limit", 1, "--sample", 1], "excludes"),
        ([*odfa, "--precision", "int4"], "expected auto, fp32, bf16, int8-backward, int8"),
        ([*odfa, "--gallery", "dirty"], "expected attacked, relevant or clean"),
        ([*odfa, "--epsilon", 8], "See `misrank attack --help`"),
        (image_only, "needs a text tower"),
        ([*vlp, "--target", tiny("vit")], "has no text tower"),
        (["eval", "--model", tiny("vit")], "--data"),
        (["verify", tmp_path], "is not a run"),
        (["list", "papers"], "expected attacks, models"),
    ]:
        assert message in misrank.refusal(*command)
        assert not (tmp_path / "run").exists()


def test_embed_never_overwrites_unasked(misrank, tiny, captioned, tmp_path):
    command = ["embed", "--model", tiny("siglip"), "--data", captioned, "--out", "new/rows.safetensors"]
    assert "captions [16, 48] and images [8, 48]" in misrank(*command)
    assert "already exists" in misrank.refusal(*command)
    assert os.listdir(tmp_path / "new") == ["rows.safetensors"]


def test_help_and_lists(misrank):
    assert "--max-words" in misrank("attack", "--help")
    assert "--set adversarial_weight=8" in misrank("list", "attacks")
    assert "facebook/dinov2-small" in misrank("list", "models")
    assert "CUB layout" in misrank("list", "datasets")


@pytest.mark.parametrize("instructions", ["avx2", "none"])
def test_older_processors_give_the_same_scores(misrank, vlp, instructions):
    command = [*vlp, "--limit", 2, "--steps", 2, "--overwrite"]
    expected = misrank.json(*command, "--precision", "fp32")["scores"][0]
    found = misrank.json(*command, MISRANK_ISA=instructions, MISRANK_CACHE_MB="0")["scores"][0]
    assert (found["precision"], found["clean"]) == ("fp32", expected["clean"])
