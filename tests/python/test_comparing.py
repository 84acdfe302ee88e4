"""Sweeps, --config, the recipes, and importing another tool's output."""

import json
import re
import tomllib
from pathlib import Path

import numpy
import pytest
from conftest import FIXTURES, contents, fused_model, write_toml
from PIL import Image
from torchvision import transforms

import misrank as package

RECIPES = sorted((Path(__file__).parents[2] / "experiments").glob("vlp/*.toml"))


def settings(run):
    return json.loads((run / "run.json").read_text())["settings"]


def test_a_sweep_is_its_single_runs(misrank, tiny, captioned, judges, tmp_path):
    common = ["attack", "--model", tiny("clip"), "--target", tiny("blip"), "--data", captioned, "--limit", 2]
    sweep = [
        *common,
        *judges,
        "--masked-model",
        tiny("bert"),
        "--steps",
        2,
        "--set",
        "momentum=0",
        "--set",
        "momentum=1",
    ]
    sweep += ["--attack", "bert-attack", "--attack", "mi-fgsm", "--attack", "sga", "--eps", "2/255", "--eps", "0.0314"]
    results = misrank.json(*sweep, "--out", "all")
    names = [f"attack=mi-fgsm,eps={eps},momentum={momentum}" for eps in (2, 8) for momentum in (0, 1)]
    names = ["attack=bert-attack", *names, "attack=sga,eps=2", "attack=sga,eps=8"]
    assert [one["run"]["name"] for one in results] == names
    assert sorted(path.name for path in (tmp_path / "all").iterdir()) == sorted(names)

    alone = misrank.json(
        *common, "--attack", "mi-fgsm", "--eps", "8/255", "--steps", 2, "--set", "momentum=0", "--out", "one"
    )
    assert alone["scores"] == results[3]["scores"]
    assert contents(tmp_path / "one", "attacked/*") == contents(tmp_path / "all" / names[3], "attacked/*")

    before = contents(tmp_path / "all")
    table = misrank(*sweep, "--out", "all")
    assert contents(tmp_path / "all") == before
    assert table.count("attack=sga,eps=8") == 2 * 2 + 1
    row = next(line for line in table.splitlines() if names[3] in line)
    assert float(row.split()[1]) == pytest.approx(alone["scores"][0]["attacked"]["recall@1"], abs=0.05)


def test_attacks_together_share_one_budget(misrank, tiny, captioned, judges, tmp_path):
    command = ["attack", "--model", tiny("siglip"), "--data", captioned, "--limit", 1, *judges, "--passes", 10]
    command += ["--attack", "vlp-attack", "--attack", "pgd"]
    misrank(*command, "--out", "shared")
    misrank(*command, "--eps", "paper", "--max-words", "paper", "--out", "own")
    found = [settings(tmp_path / out / f"attack={name}") for out in ("shared", "own") for name in ("vlp-attack", "pgd")]
    assert [(one["eps"], one["max-words"], one["steps"]) for one in found] == [
        (8, "1", 2),
        (8, "0", 10),
        (16, "15%", 2),
        (8, "0", 10),
    ]


def test_a_sweep_is_checked_before_any_of_it_runs(misrank, tiny, classes, tmp_path):
    command = ["attack", "--model", tiny("resnet"), "--data", classes, "--attack", "pgd", "--attack", "random"]
    for options, message in [
        (["--set", "momentum=1"], "--set momentum would do nothing"),
        (["--max-words", 1], "--max-words would do nothing"),
        (["--eps", "8/255", "--eps", "0.0314"], "eps=8 is given twice"),
        (["--attack", "sga"], "sga needs images with captions"),
    ]:
        assert message in misrank.refusal(*command, *options, "--out", "all")
    assert not (tmp_path / "all").exists()
    assert "inside the data" in misrank.refusal(*command, "--out", classes / "all")
    assert "not a sweep's" in misrank.refusal(*command, "--out", ".")

    misrank(*command[:-2], "--seed", 0, "--seed", 1, "--out", "all")
    assert "holds another run" in misrank.refusal(*command[:-2], "--seed", 2, "--seed", 1, "--steps", 3, "--out", "all")
    assert not (tmp_path / "all/seed=2").exists()
    assert "is a single run" in misrank.refusal(*command, "--out", "all/seed=0")


def test_overwriting_continues_a_sweep_that_has_not_finished(misrank, tiny, classes, tmp_path):
    command = ["attack", "--model", tiny("resnet"), "--data", classes, "--attack", "pgd", "--out", "all", "--overwrite"]
    misrank(*command, "--seed", 0, "--seed", 1)
    (tmp_path / "all/table.txt").write_text("kept")
    first = contents(tmp_path / "all/seed=0")
    misrank(*command, "--seed", 0, "--seed", 2)
    misrank(*command[:-1], "--seed", 0, "--seed", 2)
    assert contents(tmp_path / "all/seed=0") == first
    misrank(*command, "--seed", 0, "--seed", 2)
    assert contents(tmp_path / "all/seed=0") != first  # its times differ


def test_a_config_gives_what_the_command_line_does_not(misrank, tiny, classes, tmp_path):
    keys = {"model": tiny("resnet"), "data": classes, "attack": "mi-fgsm", "eps": "4/255", "sample": 3, "json": True}
    config = write_toml(tmp_path / "c.toml", **keys, steps=[1, 2], out="a", overwrite=False)
    config.write_text(config.read_text() + "\n[set]\nmomentum = 0.5")
    assert len(json.loads(misrank("attack", "--config", config))) == 2
    assert settings(tmp_path / "a/steps=2")["set"] == {"momentum": 0.5}

    misrank("attack", f"--config={config}", "--steps", 3, "--limit", 2, "--set", "momentum=0", "--out", "b")
    found = settings(tmp_path / "b")
    assert [found[key] for key in ("eps", "steps", "limit", "sample", "set")] == [4, 3, 2, None, {"momentum": 0}]
    misrank("attack", "--config", config, "--attack", "random", "--out", "c")
    assert settings(tmp_path / "c")["attack"] == "random"
    misrank("attack", "--config", config, "--steps", 5)
    assert settings(tmp_path / "a/steps=5")["steps"] == 5
    config.write_text(config.read_text().replace("momentum", "momentmu"))
    assert "--set momentmu" in misrank.refusal("attack", "--config", config, "--attack", "mi-fgsm", "--out", "d")
    assert "c.toml: attack: is not an option of this command" in misrank.refusal("eval", "--config", config)


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_a_recipe_runs_with_tiny_models(recipe, misrank, tiny, judges, tmp_path):
    options = tomllib.loads(recipe.read_text())
    for name in [options["model"], *options["target"]]:
        assert not name.endswith(".toml") or "weights" in tomllib.loads((recipe.parents[2] / name).read_text())
    data, target = FIXTURES / "fused/annotations.json", "albef_retrieval"
    if "ve_test" in options["data"]:
        data, target = tmp_path / "pairs.json", "tcl_entailment"
        data.write_text(
            json.dumps([{"image": f"{i}.png", "sentence": "a dog runs", "label": "entailment"} for i in (0, 1)])
        )
    masked = ["--masked-model", tiny("bert")] if {"co-attack", "sga"} & set(options["attack"]) else []
    stand_ins = ["--model", tiny("siglip"), "--target", fused_model(tmp_path, target), *judges, *masked]
    stand_ins += ["--data", data, "--images", FIXTURES / "fused", "--limit", 1, "--steps", 1]
    assert len(misrank.json("attack", "--config", recipe, *stand_ins)) >= 3


def test_python_sweeps_mix_own_attacks_with_the_catalog(in_process, tiny, classes):
    def brighten(_model, batch):
        return batch.images + batch.eps

    sweep = package.attack(tiny("resnet"), classes, [brighten, "mi-fgsm"], "all", set={"momentum": [0, 1]}, limit=2)
    assert [one.name for one in sweep] == ["attack=brighten", "attack=mi-fgsm,momentum=0", "attack=mi-fgsm,momentum=1"]
    assert [one.cost.image_backward for one in sweep] == [0, 20, 20]
    assert sweep.rows()[-1]["run"] in repr(sweep)
    with pytest.raises(package.InputError, match="one setting of each"):
        package.Attack("pgd", tiny("resnet"), eps=[1 / 255, 2 / 255])


@pytest.fixture
def tool(captioned, tmp_path):
    """Another tool's output: torchvision's resize and crop, noise of 4 grey levels, and cleaned captions."""
    entries = json.loads(captioned.read_text())
    entries[0]["caption"][0] = "A T-shirt's on the small, small dog."
    captioned.write_text(json.dumps(entries))
    crop = transforms.Compose([transforms.Resize(32, transforms.InterpolationMode.BICUBIC), transforms.CenterCrop(32)])
    (tmp_path / "theirs").mkdir()
    for entry in entries:
        pixels = numpy.array(crop(Image.open(captioned.parent / entry["image"]))).astype(int)
        noisy = (pixels + numpy.random.default_rng(0).choice([-4, 4], pixels.shape)).clip(0, 255)
        Image.fromarray(noisy.astype("uint8")).save(tmp_path / "theirs" / Path(entry["image"]).with_suffix(".bmp").name)
        cleaned = [re.sub(r"[,.']", "", text.lower()).replace("-", " ") for text in entry["caption"]]
        entry["caption"] = [text.replace("the", "one") for text in cleaned]
    (tmp_path / "theirs.json").write_text(json.dumps(entries[::-1]))
    return ["import", "--data", captioned, "--attacked", "theirs", "--out", "run"]


def test_import_keeps_the_pixels_and_splices_cleaned_captions(misrank, tool, tiny, judges, tmp_path):
    results = misrank.json(*tool, "--eps", "4/255", "--model", tiny("clip"), "--captions", "theirs.json", *judges)
    assert results["budget"] == {"eps": 4, "largest_change": 4, "max_words": "1", "most_words_changed": 1}
    assert (
        json.loads((tmp_path / "run/annotations.json").read_text())[0]["caption"][0]
        == "A T-shirt's on one small, small dog."
    )
    assert numpy.array_equal(Image.open(tmp_path / "run/attacked/000003.png"), Image.open(tmp_path / "theirs/3.bmp"))
    misrank("verify", "run")
    generous = misrank.json(
        *tool[:-1],
        "all",
        "--eps",
        "4/255",
        "--model",
        tiny("clip"),
        "--captions",
        "theirs.json",
        *judges,
        "--max-words",
        "all",
    )
    assert generous["captions"] == results["captions"]
    assert misrank.json("eval", "--run", "run", "--model", tiny("clip"))["scores"] == results["scores"]


def test_import_reports_everything_and_clips_nothing(misrank, tool, tiny, tmp_path):
    assert "with --model" in misrank.refusal(*tool, "--eps", "4/255")
    command = [*tool, "--model", tiny("clip")]
    assert misrank.refusal(*command, "--eps", "3/255").count("changed by 4 grey levels") == 8
    (tmp_path / "theirs/2.bmp").rename(tmp_path / "theirs/5.png")
    (tmp_path / "theirs.json").write_text((tmp_path / "theirs.json").read_text().replace("shirts", "hats"))
    refusal = misrank.refusal(*command, "--eps", "4/255", "--captions", "theirs.json")
    assert "3 of the 8 queries" in refusal
    assert all(part in refusal for part in ("has no file for", "could be 5.bmp or 5.png", "has 2 words changed"))
    assert not (tmp_path / "run").exists()


def test_importing_a_run_gives_its_scores(in_process, tiny, classes):
    first = package.attack(tiny("resnet"), classes, "pgd", "a", sample=5)
    again = package.import_run(classes, "a/attacked", "b", clean="a/clean", eps=8 / 255, sample=5, model=tiny("resnet"))
    assert again.to_dict()["scores"] == first.to_dict()["scores"]
    for kind in ("clean", "attacked"):
        first_file, *_, last_file = sorted(Path("a", kind).iterdir())
        last_file.write_bytes(first_file.read_bytes())
    with pytest.raises(package.InputError, match="does not show"):
        package.import_run(classes, "a/attacked", "c", clean="a/clean", eps=8 / 255, sample=5)
    with pytest.raises(package.InputError, match="overlaps"):
        package.import_run(classes, "a/attacked", "a", eps=8 / 255, overwrite=True)
