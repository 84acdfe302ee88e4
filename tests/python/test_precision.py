"""How `auto` chooses a precision, and how a run keeps it."""

import json
import shutil

import pytest
import torch
from conftest import contents
from safetensors.torch import load_file, save_file

import misrank as package

pytestmark = pytest.mark.skipif(
    not torch.cpu._is_avx2_supported() or torch.cuda.is_available(), reason="auto does not start from int8 here"
)
ODFA = ["attack", "--attack", "odfa", "--eps", "8/255"]


@pytest.fixture(autouse=True, params=["avx2", "avx512_bf16"])
def native(request, monkeypatch):
    """The precision that scores, on each instruction set whose fastest is int8."""
    if request.param == "avx512_bf16" and not torch.cpu._is_avx512_bf16_supported():
        pytest.skip("not on this CPU")
    monkeypatch.setenv("MISRANK_ISA", request.param)
    return "fp32" if request.param == "avx2" else "bf16"


def record(run):
    return json.loads((run / "run.json").read_text())


def with_huge_channels(tiny, folder, offsets):
    """A SigLIP whose image tokens carry huge constants, which its norms then leave out."""
    shutil.copytree(tiny("siglip"), folder)
    weights = load_file(folder / "model.safetensors")
    offsets = torch.tensor(offsets)
    weights["vision_model.embeddings.position_embedding.weight"][:, : len(offsets)] += offsets
    spread = torch.nn.functional.pad(offsets, (0, 48 - len(offsets))).std()
    for name, weight in weights.items():
        if name.startswith("vision_model.encoder") and "layer_norm" in name and name.endswith("weight"):
            weight[: len(offsets)] = 0
            weight *= spread
            weights[name.replace("weight", "bias")] += weight * offsets.sum() / 48 / spread
    weights["vision_model.post_layernorm.weight"][: len(offsets)] = 0
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def test_auto_crafts_in_int8_and_never_scores_in_it(misrank, tiny, classes, tmp_path, native):
    command = [*ODFA, "--model", tiny("dinov2"), "--data", classes]
    (score,) = misrank.json(*command, "--out", "auto")["scores"]
    assert (record(tmp_path / "auto")["settings"]["precision"], score["precision"]) == ("int8", native)
    (check,) = record(tmp_path / "auto")["precision_checks"]
    assert check["images"]["needed"] <= check["images"]["agreement"] < 1

    misrank(*command, "--precision", "int8", "--out", "int8")
    assert contents(tmp_path / "auto", "attacked/*") == contents(tmp_path / "int8", "attacked/*")
    (exact,) = misrank.json(*command, "--precision", "fp32", "--out", "fp32")["scores"]
    assert contents(tmp_path / "auto", "attacked/*") != contents(tmp_path / "fp32", "attacked/*")
    assert score["mean_cosine"] == pytest.approx(exact["mean_cosine"], abs=0.1 * (1 - exact["mean_cosine"]))


@pytest.mark.parametrize(("offsets", "bf16_fails"), [([3e3, -3e3], False), ([1e5], True)])
def test_auto_steps_down_where_rounding_spoils_the_gradient(
    misrank, tiny, classes, tmp_path, in_process, native, offsets, bf16_fails
):
    expected = "fp32" if bf16_fails and native == "bf16" else "int8-backward"
    model = with_huge_channels(tiny, tmp_path / "uneven", offsets)
    misrank(*ODFA, "--model", tiny("dinov2"), "--model", model, "--data", classes, "--limit", 2, "--out", "run")
    assert "uneven: int8 is too coarse" in misrank.notices
    assert record(tmp_path / "run")["settings"]["precision"] == expected

    images = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    found = {name: package.Attack("odfa", model, precision=name)(images).images for name in ("auto", "int8", expected)}
    assert found["auto"].equal(found[expected]) and not found["auto"].equal(found["int8"])


def test_a_run_keeps_its_precision(misrank, tiny, classes, tmp_path, native):
    command = [*ODFA, "--model", tiny("dinov2"), "--data", classes]
    misrank(*command, "--out", "auto")
    before = contents(tmp_path / "auto", "attacked/*")
    misrank(*command, "--out", "auto", "--target", tiny("resnet"))
    assert contents(tmp_path / "auto", "attacked/*") == before
    assert '--precision was "int8", and is now "fp32"' in misrank.refusal(
        *command, "--precision", "fp32", "--out", "auto"
    )

    misrank(*command, "--out", "auto", MISRANK_ISA="avx512")  # where a new run might not be in int8
    assert contents(tmp_path / "auto", "attacked/*") == before

    # Such is a run that `auto` began before it could choose int8.
    misrank(*command, "--precision", native, "--out", "older")
    misrank(*command, "--out", "older")
    assert record(tmp_path / "older")["settings"]["precision"] == native


def test_a_run_that_was_stopped_at_once(misrank, tiny, classes, tmp_path):
    command = [*ODFA, "--model", tiny("dinov2"), "--data", classes, "--out", "run"]
    with misrank.start(*command) as process:
        while not (tmp_path / "run" / "run.json").exists() and process.poll() is None:
            pass
        process.kill()
    assert "--precision was" in misrank.refusal(*command, "--precision", "fp32")
    misrank(*command)
    assert record(tmp_path / "run")["settings"]["precision"] == "int8"


def test_int8_only_crafts_and_only_where_it_runs(misrank, tiny, classes):
    options = ["--model", tiny("resnet"), "--data", classes, "--precision", "int8"]
    for command in (["eval"], ["embed", "--out", "rows.safetensors"], ["train", "--out", "trained"]):
        assert "never scores or trains" in misrank.refusal(*command, *options)
    assert "only on a CPU with AVX2" in misrank.refusal(*ODFA, *options, "--out", "run", MISRANK_ISA="none")
