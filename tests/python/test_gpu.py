"""Whole commands on a GPU against the same on the CPU. Without `--gpu` it is tests/simulated_gpu.cpp."""

import json

import numpy
import pytest
import torch
from conftest import BUILD, FIXTURES, contents, fused_model, write_toml
from PIL import Image

GPU = {} if torch.cuda.is_available() else {"LD_PRELOAD": str(BUILD / "libsimulated_gpu.so")}


def expect_the_same(misrank, tmp_path, *options, **environment):
    command = ["attack", *options, "--limit", 4, "--precision", "fp32"]
    expected = misrank.json(*command, "--device", "cpu", "--out", "cpu")
    found = misrank.json(*command, "--out", "gpu", **GPU, **environment)
    assert json.loads((tmp_path / "gpu" / "run.json").read_text())["hardware"]["device"] == "cuda:0"
    for ours, theirs in zip(found["scores"], expected["scores"], strict=True):
        assert ours["clean"] == pytest.approx(theirs["clean"])
    if expected["captions"]:
        assert found["captions"]["perplexity"] == pytest.approx(expected["captions"]["perplexity"], rel=1e-3)
    for name in contents(tmp_path / "cpu", "attacked/*"):
        ours, theirs = (numpy.array(Image.open(tmp_path / run / name)) for run in ("gpu", "cpu"))
        assert (ours == theirs).mean() > 0.9


@pytest.mark.parametrize("attack", ["sa-aet", "vlp-attack"])
def test_images_and_captions(misrank, tiny, captioned, judges, tmp_path, attack):
    masked = ["--masked-model", tiny("bert")] * (attack == "sa-aet")
    models = ["--model", tiny("siglip"), "--target", tiny("siglip2"), *judges, *masked]
    expect_the_same(misrank, tmp_path, "--attack", attack, "--steps", 2, *models, "--data", captioned)


def test_fusing_and_reranking(misrank, tiny, judges, tmp_path):
    attack = ["--attack", "co-attack", "--set", "states=fused", "--steps", 2, "--masked-model", tiny("bert")]
    models = ["--model", fused_model(tmp_path, "albef_retrieval"), "--target", fused_model(tmp_path, "blip_retrieval")]
    expect_the_same(misrank, tmp_path, *attack, *models, *judges, "--data", FIXTURES / "fused")


@pytest.mark.parametrize("attack", [["odfa-ms", "--canvas", "native"], ["uap"], ["bim"]])
def test_an_ensemble_with_a_pipeline(misrank, tiny, classes, tmp_path, attack):
    pipeline = {"pooling": "gem", "flip": True, "scales": [1, 0.7]} if attack != ["bim"] else {}
    described = write_toml(tmp_path / "net.toml", weights=tiny("resnet"), **pipeline)
    models = ["--model", described, "--model", tiny("vit"), "--target", tiny("dinov2")]
    expect_the_same(misrank, tmp_path, "--attack", *attack, "--steps", 2, *models, "--data", classes)


@pytest.mark.skipif(not GPU, reason="only the simulated GPU has so little memory")
def test_batches_shrink_when_memory_runs_out(misrank, tiny, classes, tmp_path):
    options = ["--attack", "odfa", "--steps", 2, "--model", tiny("dinov2"), "--data", classes]
    expect_the_same(misrank, tmp_path, *options, SIMULATED_GPU_BYTES="45000")
    assert "ran out of memory" in misrank.notices


def test_auto_checks_bf16_there(misrank, tiny, classes, tmp_path):
    options = ["attack", "--attack", "odfa", "--steps", 2, "--model", tiny("dinov2"), "--data", classes, "--out", "run"]
    misrank(*options, **GPU)
    assert [
        check["precision"] for check in json.loads((tmp_path / "run" / "run.json").read_text())["precision_checks"]
    ] == ["bf16"]
    assert "only on a CPU" in misrank.refusal(*options, "--precision", "int8", **GPU)


@pytest.mark.parametrize("family", ["resnet", "siglip"])
def test_the_fused_kernels_pass_the_check_and_attack_as_well(misrank, tiny, classes, tmp_path, family):
    options = ["attack", "--attack", "sink", "--steps", 2, "--limit", 2, "--model", tiny(family), "--data", classes]
    driver = {key: f"{preloaded}:{BUILD / 'libsimulated_driver.so'}" for key, preloaded in GPU.items()}
    found = misrank.json(*options, "--out", "gpu", MISRANK_GPU_KERNELS="1", **driver)
    expected = misrank.json(*options, "--out", "cpu", "--device", "cpu", "--precision", "fp32")
    record = json.loads((tmp_path / "gpu" / "run.json").read_text())
    assert (record["hardware"]["kernels"], record["settings"]["precision"]) == ("cuda", "bf16")
    moved = [1 - results["scores"][0]["mean_cosine"] for results in (found, expected)]
    assert moved[0] == pytest.approx(moved[1], rel=0.2)


def test_an_audit_of_a_reranking_model(misrank, tmp_path):
    model = fused_model(tmp_path, "albef_retrieval", rerank=4)
    command = ["audit", "--model", model, "--data", FIXTURES / "fused", "--eps", "16/255", "--limit", 1, "--quick"]
    [actual] = misrank.json(*command, "--precision", "fp32", "--out", "gpu", **GPU)
    [expected] = misrank.json(*command, "--precision", "fp32", "--out", "cpu", "--device", "cpu")
    assert [score["attacked"] for score in actual["scores"]] == [score["attacked"] for score in expected["scores"]]
    assert actual["findings"] == []


def test_a_device_that_is_not_there(misrank, tiny, classes):
    command = ["eval", "--model", tiny("resnet"), "--data", classes, "--device"]
    count = max(torch.cuda.device_count(), 1)
    assert f"{count} GPU(s) were found" in misrank.refusal(*command, f"cuda:{count}", **GPU)
    for name in ("gpu", "cuda:", "cuda:-1", "cuda:0x"):
        assert "expected auto, cpu, cuda or cuda:N" in misrank.refusal(*command, name)
    # This loads the real CUDA half, where torch has one.
    expected = "0 GPU(s) were found" if torch.version.cuda else "this torch has no CUDA"
    assert expected in misrank.refusal(*command, "cuda", CUDA_VISIBLE_DEVICES="")
