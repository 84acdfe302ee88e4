"""PyTorch's checkpoint files, and the descriptions that say how a model is used."""

import argparse
import collections
import os
import random
import shutil

import pytest
import torch
from conftest import FIXTURES, fused_model, write_toml
from PIL import Image
from safetensors.torch import load_file
from test_models import PHOTOS
from torchvision.transforms.functional import pil_to_tensor

FUSED = FIXTURES / "fused"


class Runs:
    """Unpickling this would make a folder."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("zipped", [True, False])
def test_tensors_are_read_and_nothing_runs(zipped, protocol, probe, tmp_path):
    shared = torch.randn(6, 8)
    tensors = collections.OrderedDict(
        plain=shared,
        view=shared[1:, ::2].T,
        half=torch.randn(3).half(),
        bfloat=torch.randn(300, 300).bfloat16(),
        parameter=torch.nn.Parameter(torch.randn(2, 2).double()),
        scalar=torch.tensor(0.07),
        empty=torch.ones(0, 3),
    )
    loop = []
    loop.append(loop)
    others = {
        "hook": Runs(tmp_path / "ran"),
        "arguments": argparse.Namespace(rate=0.1),
        "odd": [loop, {1, 2}, 2**70, b"x"],
    }
    checkpoint = {"ids": torch.arange(3), **others, "model": tensors | {"steps": torch.tensor(5)}, "plain": -shared}
    torch.save(checkpoint, tmp_path / "a.pth", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    found = probe("none", checkpoint=tmp_path / "a.pth", tensors_to_read=list(tensors))
    assert all(torch.equal(found[name], tensor.float()) for name, tensor in tensors.items())
    assert not (tmp_path / "ran").exists()


def test_torchscript_archives_are_read(probe):
    names = ["visual.proj", "visual.blocks.0.weight"]
    found = probe("none", checkpoint=FIXTURES / "torchscript.pt", tensors_to_read=names)
    assert [found[name].tolist() for name in names] == [[[0, 1, 2], [3, 4, 5]], [[1, 2, 3]]]


def test_a_folder_may_have_pytorch_model_bin(misrank, tiny, classes, tmp_path):
    folder = shutil.copytree(tiny("dinov2"), tmp_path / "model")
    command = ["eval", "--model", folder, "--data", classes]
    expected = misrank.json(*command)
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    assert misrank.json(*command) == expected


@pytest.mark.parametrize("name", ["albef_retrieval", "tcl_entailment"])
def test_damaged_checkpoints_never_crash(name, misrank, tmp_path):
    whole = (FUSED / f"{name}.pth").read_bytes()
    command = ["embed", "--model", fused_model(tmp_path, name, weights="bad.pth"), "--data", FUSED, "--overwrite"]
    command += ["--out", "rows.safetensors"]
    for cut in (b"", whole[:200], whole[:-40], b"version https://git-lfs.github.com/spec/v1"):
        (tmp_path / "bad.pth").write_bytes(cut)
        assert "bad.pth: is not a whole PyTorch checkpoint" in misrank.refusal(*command)
    draws = random.Random(0)
    for _ in range(10):
        damaged = bytearray(whole)
        damaged[draws.randrange(15_000)] = draws.randrange(256)
        (tmp_path / "bad.pth").write_bytes(damaged)
        with misrank.start(*command) as process:
            assert process.wait() in (0, 2), process.stderr.read()


def test_a_description_changes_a_folders_input(probe, tiny, tmp_path):
    keys = {"size": [32, 64], "resize": "squash", "filter": "bilinear", "mean": [0, 0, 0], "std": [1, 1, 1]}
    model = write_toml(tmp_path / "wide.toml", weights=tiny("resnet"), **keys)
    expected = pil_to_tensor(Image.open(PHOTOS[0]).resize((64, 32), Image.BILINEAR)) / 255
    assert (probe(model, preprocess=PHOTOS[:1])[str(PHOTOS[0])] - expected).abs().max() < 1.5 / 255

    images, aim = torch.rand(1, 3, 32, 32), torch.ones(1)
    plain = write_toml(tmp_path / "plain.toml", weights=tiny("resnet"), mean=[0, 0, 0], std=[1, 1, 1])
    found = probe(plain, {"images": (images - 0.5) / 0.5, "aim": aim})["embeddings"]
    assert torch.allclose(found, probe(tiny("resnet"), {"images": images, "aim": aim})["embeddings"], atol=1e-5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"family": None}, "family is missing, but misrank expects one of clip, blip, albef, tcl"),
        ({"family": "blip"}, "albef or tcl for these weights"),
        ({"family": "clip", "activation": "gelu"}, "the weights lack"),
        ({"weights": "gone.pth"}, "gone.pth, is not there"),
        ({"weights": None}, "weights is missing"),
        ({"k_test": 128}, "k_test would do nothing for this model. Its keys are"),
        ({"size": "large"}, "a side or [height, width]"),
        ({"resize": 16}, "no less than the size"),
        ({"rerank": 1.5}, "a whole number"),
        ({"mean": [123, 116, 103]}, "from 0 to 1"),
        ({"tokenizer": "short.txt"}, "its tokenizer has 5 entries"),
        ({"image_heads": 3}, "a divisor of the width"),
    ],
)
def test_bad_descriptions_are_explained(keys, message, misrank, tmp_path):
    (tmp_path / "short.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]")
    refusal = misrank.refusal("eval", "--model", fused_model(tmp_path, "albef_retrieval", **keys), "--data", FUSED)
    assert "albef_retrieval.toml" in refusal
    assert message in refusal


def test_a_description_is_part_of_a_model_but_its_paths_are_not(misrank, tmp_path):
    def command(**keys):
        model = fused_model(tmp_path, "albef_retrieval", **keys)
        return ["attack", "--attack", "pgd", "--model", model, "--data", FUSED, "--out", "run"]

    misrank(*command())
    misrank(*command(weights=shutil.copy(FUSED / "albef_retrieval.pth", tmp_path / "moved.pth")))
    assert "has changed" in misrank.refusal(*command(rerank=0))
    (tmp_path / "albef_retrieval.toml").write_text('family = "albef"\nweights = a.pth')
    assert "line 2: is not valid TOML" in misrank.refusal("eval", "--model", "albef_retrieval.toml", "--data", FUSED)
