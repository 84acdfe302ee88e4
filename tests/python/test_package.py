"""The Python package, on our own models and on tensors."""

import json
import subprocess
import sys
from pathlib import Path

import pandas
import pytest
import torch
import transformers as hf
from conftest import contents
from safetensors.torch import load_file
from torch.nn.functional import normalize

import misrank as package

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.usefixtures("in_process")


def test_a_loaded_model_is_differentiable_and_matches_transformers(tiny):
    model = package.load(tiny("siglip"), precision="fp32")
    reference, tokenizer = (
        hf.AutoModel.from_pretrained(tiny("siglip")),
        hf.AutoTokenizer.from_pretrained(tiny("siglip")),
    )
    ids = tokenizer(["A dog runs"], padding="max_length").input_ids
    assert model.tokenize(["A dog runs"]) == ids
    images = torch.rand(2, 3, *model.image_size, requires_grad=True)
    with torch.autocast("cpu"):
        found = model.encode_image(images), model.encode_text(["A dog runs"])
    output = reference(torch.tensor(ids), images * 2 - 1)
    expected = normalize(output.image_embeds), normalize(output.text_embeds)
    ours, theirs = (torch.autograd.grad((image * text).sum(), images)[0] for image, text in (found, expected))
    assert torch.allclose(torch.cat(found), torch.cat(expected), atol=1e-5)
    assert torch.allclose(ours, theirs, atol=1e-5)
    with pytest.raises(package.InputError, match=r"reads float32 images \[N, 3, 32, 32\]"):
        model.encode_image(torch.rand(1, 3, 40, 40))


def test_python_and_the_command_line_write_the_same_run(misrank, tiny, captioned, judges, tmp_path):
    expected = misrank.json(
        *["attack", "--attack", "vlp-attack", "--model", tiny("siglip"), "--target", tiny("siglip2"), *judges],
        *["--data", captioned, "--eps", "4/255", "--sample", 3, "--set", "inner_passes=2", "--precision", "fp32"],
        *["--max-words", 2, "--out", "program"],
    )
    threads = torch.get_num_threads()
    results = package.attack(
        model=package.load(tiny("siglip"), precision="fp32"),
        target=[tiny("siglip2")],
        data=captioned,
        attack="vlp-attack",
        out="python",
        eps=4 / 255,
        sample=3,
        max_words=2,
        set={"inner_passes": 2},
        similarity_model=tiny("minilm"),
        fluency_model=package.load(tiny("gpt2")),
        threads=threads + 1,
    )
    assert torch.get_num_threads() == threads
    files = ("*/*.png", "annotations.json", "ranks.csv")
    assert contents(tmp_path / "python", *files) == contents(tmp_path / "program", *files)
    assert results.to_dict()["scores"] == expected["scores"]
    assert package.evaluate(tiny("siglip2"), run="python", precision="fp32").scores == results.scores[2:]

    assert results.scores[3].attacked.recall_at_5 == expected["scores"][3]["attacked"]["recall@5"]
    assert results.captions.perplexity == expected["captions"]["perplexity"]
    table = pandas.DataFrame(results.rows())
    assert len(table) == 4 * 6
    assert table[table.condition == "images_only"]["map"].tolist() == [
        score.images_only.map for score in results.scores
    ]

    assert package.verify("python")
    (tmp_path / "python/ranks.csv").unlink()
    assert not package.verify("python")
    assert package.verify("python").problems == ["python/ranks.csv: is missing."]


def test_results_show_names_as_text(tiny, classes):
    model = package.Model(encode_image=lambda images: images.flatten(1), image_size=4, name="<b>&")
    results = package.evaluate(model, classes)
    assert "<b>& (target, own)" in repr(results)
    assert "&lt;b&gt;&amp;" in results._repr_html_()


def test_embed_listing_and_notices(tiny, classes, capsys):
    package.embed(tiny("vit"), classes, "rows.safetensors")
    assert load_file("rows.safetensors")["images"].shape == (12, 48)
    assert "12 images, 4 classes" in capsys.readouterr().err
    assert "odfa" in package.listing("attacks")


def test_bad_arguments(tiny, classes):
    with pytest.raises(package.InputError, match="8/255"):
        package.attack(tiny("vit"), classes, "odfa", "run", eps=8)
    with pytest.raises(TypeError, match="Unexpected argument epsilon"):
        package.attack(tiny("vit"), classes, "odfa", "run", epsilon=0.1)
    with pytest.raises(package.InputError, match="Wrap a module"):
        package.evaluate(torch.nn.Flatten(), classes)
    with pytest.raises(package.InputError, match="different precisions"):
        package.evaluate(package.load(tiny("vit"), "fp32"), classes, precision="bf16")


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_attack_on_tensors_in_any_mode(tiny, mode):
    with mode():
        model = package.load(tiny("siglip"))
        images = torch.rand(3, 3, 32, 32, generator=torch.manual_seed(0))  # between grey levels
        captions = ["a small dog runs", ["a cat sits", "a man jumps"], "the snow"]
        attack = package.Attack("vlp-attack", model, eps=8 / 255, fluency_model=tiny("gpt2"))
        result = attack(images, captions)
        assert 7 / 255 < (result.images - images).abs().max() <= 8 / 255 + 1e-6
        assert torch.allclose(result.images * 255, (result.images * 255).round(), atol=1e-4)
        assert [type(caption) for caption in result.captions] == [str, list, str]
        assert result.captions != captions
        assert 3 * 30 < result.cost.image_backward < 3 * 50  # views that DI leaves unchanged share a pass
        assert attack(images[:1], captions[:1]).images.shape == (1, 3, 32, 32)
        assert torch.is_grad_enabled() == (mode is torch.enable_grad)


def test_bad_tensors(tiny):
    attack = package.Attack("pgd", tiny("siglip"))
    images = torch.rand(2, 3, 32, 32)
    for arguments, message in [
        ([images * 255], "from 0 to 1"),
        ([images * torch.nan], "from 0 to 1"),
        ([images[0]], "was given Float"),
        ([images.byte()], "was given Byte"),
        ([images, ["one"]], "2 images, and captions for 1"),
    ]:
        with pytest.raises(package.InputError, match=message):
            attack(*arguments)


def run(*command, status=0):
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert finished.returncode == status, finished.stderr
    return finished


def test_the_installed_command_takes_a_factory(classes, tmp_path):
    command = [
        Path(sys.executable).with_name("misrank"),
        "attack",
        "--attack",
        "odfa",
        "--data",
        classes,
        "--out",
        "run",
    ]
    (tmp_path / "noisy.py").write_text(
        f"print('loading')\nexec(open({str(ROOT / 'examples/custom_module.py')!r}).read())"
    )
    assert (
        json.loads(run(*command, "--model", "noisy.py:build", "--json").stdout)["scores"][0]["model"]
        == "noisy.py:build"
    )
    assert "has no function make" in run(*command, "--model", "noisy.py:make", status=2).stderr
    assert "12 images" in run(command[0], "verify", "run").stdout


def test_another_torch_is_refused_with_the_remedy():
    message = run(sys.executable, "-c", "import torch; torch.__version__ = '2.10.0'; import misrank", status=1).stderr
    assert "this is torch 2.10.0" in message
    assert "pip install --no-build-isolation" in message


def test_examples(tiny, classes, captioned):
    def example(name, *arguments):
        return run(sys.executable, ROOT / "examples" / name, *arguments).stdout

    assert "120 image and 0 caption gradients" in example("own_attack.py", tiny("vit"), classes, "own")
    assert "8/255 used" in example("timm_model.py", f"local-dir:{tiny('timm_resnet')}", classes, "timm")
    assert "text to image" in example("open_clip_model.py", "ViT-S-32-alt", "", captioned, "clip")
    assert max(json.loads(example("custom_module.py").split(":")[1])) < 0.999
