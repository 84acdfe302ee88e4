"""The benchmarks' own programs run, and print what their scripts read. Nothing here judges a time."""

import subprocess

import pytest
from conftest import BUILD, fused_model
from tiny_models import SENTENCES


def words_of(program, *arguments):
    return subprocess.check_output([BUILD / program, *map(str, arguments)], text=True).split()


@pytest.mark.parametrize("model", ["dinov2", "resnet50"])
def test_a_step(model):
    precision, seconds = words_of("bench_step", model, "cpu", "fp32", 1, 1)
    assert precision == "fp32" and float(seconds) > 0


def test_reranking(tmp_path):
    (tmp_path / "captions.txt").write_text("\n".join(SENTENCES[:10]))
    model = fused_model(tmp_path, "albef_retrieval")
    seconds, pairs, _ = map(float, words_of("bench_rerank", model, "fp32", tmp_path / "captions.txt", 20, 4, 1, 8))
    assert seconds > 0 and 100 * 4 <= pairs <= (100 + 20) * 4  # each caption's four images, and each image's captions
