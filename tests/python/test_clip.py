"""CLIP against transformers and OpenCLIP, on random weights in each layout. `make test-real` adds the full sizes."""

import json

import open_clip
import pytest
import tiny_models
import torch
import transformers as hf
from conftest import write_toml
from PIL import Image
from safetensors.torch import save_file
from test_models import ODD_TEXTS, PHOTOS, least_cosine
from tiny_models import MERGES, SENTENCES, scramble
from torch.nn.functional import normalize

TEXTS = ["A dog runs .", SENTENCES[33], ODD_TEXTS[5], ODD_TEXTS[-1]]
TEXT_TOWER = {"width": 64, "heads": 1, "layers": 2}
TINY = {
    "vit": {"vision_cfg": {"width": 128, "layers": 2, "patch_size": 8, "image_size": 32}, "quick_gelu": True},
    "gelu": {"vision_cfg": {"width": 48, "head_width": 16, "layers": 1, "patch_size": 16, "image_size": 48}},
    "resnet": {"vision_cfg": {"width": 32, "layers": [1, 2, 1, 1], "image_size": 64}, "quick_gelu": True},
}


def save_open_clip(folder, name, layout):
    """Returns the model, and what names it for misrank."""
    config = open_clip.get_model_config(name) or {"embed_dim": 24, "text_cfg": TEXT_TOWER, **TINY[name]}
    torch.manual_seed(0)
    model = scramble(open_clip.CLIP(**config).half().float())
    if "ResNet" in type(model.visual).__name__:
        for key, tensor in model.state_dict().items():
            if key.endswith("bn3.weight"):
                tensor.mul_(0.2).add_(0.1)
    if layout == "hub":
        save_file(model.state_dict(), folder / "open_clip_model.safetensors")
        (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
        tiny_models.clip_tokenizer().save_pretrained(folder)
        return model, folder
    if layout == "training":
        weights = {"epoch": 3, "state_dict": {f"module.{key}": value for key, value in model.state_dict().items()}}
    else:  # OpenAI's files hold a module, in half precision
        weights = model.half()
    torch.save(weights, folder / "clip.pt")
    keys = {"activation": "quick_gelu" if config.get("quick_gelu") else "gelu"}
    keys |= {"image_heads": 3} if name == "gelu" else {}
    return model.float(), write_toml(folder / "clip.toml", family="clip", weights="clip.pt", tokenizer=MERGES, **keys)


def check_towers(probe, location, preprocess, encode_image, encode_text):
    mean, deviation = (
        torch.tensor(x).view(3, 1, 1) for x in (open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)
    )
    pixels = torch.stack([preprocess(Image.open(path).convert("RGB")) for path in PHOTOS[:2]]) * deviation + mean
    expected = normalize(encode_image((pixels.requires_grad_() - mean) / deviation))
    aim = torch.randn(expected.shape, generator=torch.manual_seed(0))
    (gradient,) = torch.autograd.grad((expected * aim).sum(), pixels)
    found = probe(location, {"images": pixels.detach(), "aim": aim}, preprocess=PHOTOS[:2])
    assert (torch.stack([found[str(path)] for path in PHOTOS[:2]]) - pixels).abs().max() < 2.5 / 255
    assert (found["embeddings"] - expected).abs().max() < 1e-4
    assert least_cosine(found["gradient"], gradient) > 0.999

    expected = normalize(encode_text(TEXTS))
    assert (probe(location, {"aim": expected.detach()}, texts=TEXTS)["embeddings"] - expected).abs().max() < 1e-4


@pytest.mark.parametrize("size", ["tiny", pytest.param("ViT-B/16", marks=pytest.mark.real)])
def test_transformers_layout(size, tiny, probe, tmp_path):
    folder = tiny("clip") if size == "tiny" else tmp_path / "model"
    if size != "tiny":
        tiny_models.clip(folder, tiny=False)
    model, processor = hf.CLIPModel.from_pretrained(folder), hf.CLIPProcessor.from_pretrained(folder)

    def encode_text(texts):
        ids = processor.tokenizer(texts, padding="max_length", truncation=True, return_tensors="pt").input_ids
        return model.text_projection(model.text_model(ids).pooler_output)

    check_towers(
        probe,
        folder,
        lambda image: processor.image_processor(image, return_tensors="pt").pixel_values[0],
        lambda pixels: model.visual_projection(model.vision_model(pixels).pooler_output),
        encode_text,
    )


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        *[("vit", "module"), ("gelu", "training"), ("gelu", "hub"), ("resnet", "module"), ("resnet", "hub")],
        pytest.param("ViT-B-16-quickgelu", "hub", marks=pytest.mark.real),
        pytest.param("RN101-quickgelu", "module", marks=pytest.mark.real),
    ],
)
def test_original_layouts(name, layout, probe, tmp_path):
    model, location = save_open_clip(tmp_path, name, layout)
    preprocess = open_clip.image_transform(model.visual.image_size, is_train=False)
    check_towers(
        probe, location, preprocess, model.encode_image, lambda texts: model.encode_text(open_clip.tokenize(texts))
    )


def check_ids(tiny, probe, texts):
    found = probe(tiny("clip"), tokenize=texts)
    for number, expected in enumerate(hf.AutoTokenizer.from_pretrained(tiny("clip"))(texts, truncation=True).input_ids):
        assert found[f"ids{number}"].tolist() == expected[: expected.index(49407) + 1], texts[number]


def test_token_ids_end_at_the_end_token(tiny, probe):
    check_ids(tiny, probe, [*SENTENCES[:5], *(text.replace("ΟΔΟΣ", "") for text in ODD_TEXTS), "a<|endoftext|> [UNK]"])


def test_captions_may_be_cleaned_as_the_attacks_code_does(tiny, probe, tmp_path):
    model = write_toml(tmp_path / "clip.toml", weights=tiny("clip"), clean_captions=True)
    found = probe(model, tokenize=["A man's T-shirt, red/blue ."])["ids0"]
    assert torch.equal(found, probe(tiny("clip"), tokenize=["a mans t shirt red blue"])["ids0"])


@pytest.mark.real
def test_token_ids_of_flickr8k(tiny, probe, real_data):
    entries = json.loads((real_data / "flickr8k-test" / "annotations.json").read_text())
    check_ids(tiny, probe, [caption for entry in entries for caption in entry["caption"]])


def test_variants_and_silent_checkpoints_are_refused(misrank, captioned, tmp_path):
    def refusal(model):
        return misrank.refusal("eval", "--model", model, "--data", captioned)

    model, description = save_open_clip(tmp_path, "vit", "training")
    assert "does not say how it is used" in refusal("clip.pt")
    torch.save(
        model.state_dict() | {"visual.transformer.resblocks.0.ls_1.gamma": torch.ones(128)}, tmp_path / "clip.pt"
    )
    assert "ls_1.gamma, so it is a variant" in refusal(description)
    assert "activation is missing" in refusal(write_toml(description, family="clip", weights="clip.pt"))

    save_open_clip(tmp_path, "vit", "hub")
    config = json.loads((tmp_path / "open_clip_config.json").read_text())
    config["model_cfg"]["text_cfg"]["no_causal_mask"] = True
    (tmp_path / "open_clip_config.json").write_text(json.dumps(config))
    assert "no_causal_mask is true" in refusal(tmp_path)
