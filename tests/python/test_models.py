"""Each model against transformers or timm: with random weights always, and with real ones under `make test-real`."""

import json
import shutil
from pathlib import Path

import pytest
import skimage
import timm
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny_models import SENTENCES
from torch.nn.functional import cosine_similarity, normalize

PHOTOS = [Path(skimage.data_dir) / name for name in ("chelsea.png", "rocket.jpg", "coffee.png", "camera.png")]
ODD_TEXTS = [
    "Crème brûlée at the CAFÉ, naïve Zoë's façade — ÅNGSTRÖM İstanbul straße ΟΔΟΣ",
    "cafe\u0301 with a combining accent",
    "一只狗在草地上跑。犬が走る、カタカナ 개가 달린다",
    "A dog 🐕 and a family 👨‍👩‍👧‍👦 ❤️ 🇫🇷!",
    "  Spaces   and\ttabs\nand lines\u00a0too  ",
    "don't, (really) e-mail 3.14% of $20 & #more...",
    "Собака бежит. الكلب يركض कुत्ता ﬁne ½ ｆｕｌｌ",
    "...",
    "x" * 150,
    "the dog runs " * 400,
]


def real(*names):
    return [pytest.param(name, marks=pytest.mark.real) for name in names]


SIGLIPS = ["siglip", "siglip2", *real("google/siglip-base-patch16-224", "google/siglip2-base-patch16-224")]
IMAGE_MODELS = [
    *SIGLIPS,
    *["vit", "dinov2", "resnet", "resnet_v1", "timm_resnet"],
    *real("google/vit-base-patch16-224", "facebook/dinov2-small", "microsoft/resnet-50"),
    *real("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"),
]
TEXT_MODELS = [
    *SIGLIPS,
    *["bert", "minilm", "gpt2"],
    *real("google-bert/bert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2", "openai-community/gpt2"),
]


@pytest.fixture
def location(name, tiny):
    return name if "/" in name else str(tiny(name))


def image_reference(name, location):
    """The preprocessing of a Pillow image, its normalisation, and the network."""
    if name.startswith("timm"):
        source = "hf-hub:" if "/" in name else "local-dir:"
        model = timm.create_model(source + location, pretrained=True, num_classes=0).eval()
        config = timm.data.resolve_data_config({}, model=model)
        return timm.data.create_transform(**config), config["mean"], config["std"], model

    model = hf.AutoModel.from_pretrained(location, dtype=torch.float32)
    processor = hf.AutoImageProcessor.from_pretrained(location)

    def network(pixels):
        if "siglip" in name:
            return model.vision_model(pixels).pooler_output
        return model(pixels).pooler_output.flatten(1) if "resnet" in name else model(pixels).last_hidden_state[:, 0]

    def preprocess(image):
        return processor(image, return_tensors="pt").pixel_values[0]

    return preprocess, processor.image_mean, processor.image_std, network


def least_cosine(found, expected):
    return cosine_similarity(found.flatten(1).double(), expected.flatten(1).double(), eps=1e-30).min().item()


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_image_tower(name, location, probe, record_property):
    preprocess, mean, deviation, network = image_reference(name, location)
    mean, deviation = (torch.tensor(values).view(3, 1, 1) for values in (mean, deviation))
    pixels = torch.stack([preprocess(Image.open(path).convert("RGB")) for path in PHOTOS]) * deviation + mean
    expected = normalize(network((pixels.requires_grad_() - mean) / deviation))
    aim = torch.randn(expected.shape, generator=torch.manual_seed(0))
    (gradient,) = torch.autograd.grad((expected * aim).sum(), pixels)

    found = probe(location, {"images": pixels.detach(), "aim": aim}, preprocess=PHOTOS)
    ours = torch.stack([found[str(path)] for path in PHOTOS])
    from_files = probe(location, {"images": ours, "aim": aim})["embeddings"]
    cosines = [
        least_cosine(*pair)
        for pair in ((found["embeddings"], expected), (from_files, expected), (found["gradient"], gradient))
    ]
    record_property("cosines", cosines)
    assert (ours - pixels).abs().max() < 2.5 / 255
    assert (found["embeddings"] - expected).abs().max() < 1e-4
    assert cosines[0] > 0.9999
    assert cosines[1] > 0.999
    assert cosines[2] > 0.999
    assert found["gradient"].norm() / gradient.norm() == pytest.approx(1, abs=0.01)


def reference_ids(name, location, texts):
    tokenizer = hf.AutoTokenizer.from_pretrained(location)
    config = hf.AutoConfig.from_pretrained(location)
    if "siglip" in name:
        length = config.text_config.max_position_embeddings
        texts = [text.lower() for text in texts] if "siglip2" in name else texts
        return tokenizer(texts, padding="max_length", truncation=True, max_length=length).input_ids
    # GPT-2 leaves room for a start token, and sentence-transformers sets its own limit.
    limit = 256 if "MiniLM" in name else config.max_position_embeddings - ("gpt2" in name)
    return tokenizer(texts, truncation=True, max_length=limit).input_ids


def check_ids(name, location, probe, texts):
    found = probe(location, tokenize=texts)
    for number, expected in enumerate(reference_ids(name, location, texts)):
        assert found[f"ids{number}"].tolist() == expected, texts[number]


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_token_ids(name, location, probe):
    specials = [] if "siglip" in name else ["a [MASK] runs<|endoftext|> [UNK]s"]
    check_ids(name, location, probe, SENTENCES + ODD_TEXTS + specials)


@pytest.mark.parametrize("name", [name for name in TEXT_MODELS if not isinstance(name, str)])
def test_token_ids_of_flickr8k(name, location, probe, real_data):
    entries = json.loads((real_data / "flickr8k-test" / "annotations.json").read_text())
    check_ids(name, location, probe, [caption for entry in entries for caption in entry["caption"]])


def text_reference(name, location):
    """The token table, and a function from one text's ids to its outputs."""
    if "siglip" in name:
        model = hf.AutoModel.from_pretrained(location).text_model
        return model.embeddings.token_embedding, lambda ids: normalize(model(ids).pooler_output)
    if "minilm" in name.lower():
        model = hf.AutoModel.from_pretrained(location)
        return model.get_input_embeddings(), lambda ids: normalize(model(ids).last_hidden_state.mean(1))
    model = (hf.AutoModelForCausalLM if "gpt2" in name else hf.AutoModelForMaskedLM).from_pretrained(location)
    return model.get_input_embeddings(), lambda ids: model(ids).logits[0]


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_text_tower(name, location, probe, record_property):
    texts = ["A dog runs .", SENTENCES[33], ODD_TEXTS[5]]
    table, network = text_reference(name, location)
    vectors = []
    table.register_forward_hook(lambda _module, _ids, output: vectors.append(output))
    start = [hf.AutoConfig.from_pretrained(location).bos_token_id] if "gpt2" in name else []
    expected = torch.cat([network(torch.tensor([start + ids])) for ids in reference_ids(name, location, texts)])
    aim = torch.randn(expected.shape, generator=torch.manual_seed(0))
    gradient = torch.cat(torch.autograd.grad((expected * aim).sum(), vectors), 1)

    found = probe(location, {"aim": aim}, texts=texts)
    cosines = [least_cosine(found["embeddings"], expected), least_cosine(found["gradient"][None], gradient)]
    record_property("cosines", cosines)
    assert (found["embeddings"] - expected).abs().max() < 1e-4 * expected.abs().max()
    assert cosines[0] > 0.9999
    assert cosines[1] > 0.999


@pytest.mark.parametrize(
    "architecture",
    ["resnet26", *real("resnet34", "resnet101", "resnet152", "wide_resnet50_2", "wide_resnet101_2")],
)
def test_timm_depths(architecture, probe, tmp_path):
    """These have random weights. Most are left to `make test-real` because they are large."""
    model = timm.create_model(architecture, num_classes=0, zero_init_last=False).eval()
    timm.models.save_for_hf(model, tmp_path / "model", safe_serialization=True)
    mean, deviation = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    images = torch.rand(1, 3, 224, 224)
    expected = normalize(model((images - mean) / deviation)).detach()
    found = probe(tmp_path / "model", {"images": images, "aim": expected})["embeddings"]
    assert (found - expected).abs().max() < 1e-5


def test_older_tokenizer_files(tiny, probe, tmp_path):
    for name in ("bert", "gpt2"):
        folder = shutil.copytree(tiny(name), tmp_path / name)
        hf.AutoTokenizer.from_pretrained(folder).backend_tokenizer.model.save(str(folder))
        (folder / "tokenizer.json").unlink()
        found, expected = (probe(model, tokenize=ODD_TEXTS) for model in (folder, tiny(name)))
        assert all(torch.equal(found[key], expected[key]) for key in expected)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"model_type": "llama"}, 'model_type is "llama"'),
        ("config.json", {"num_hidden_layers": 3}, "the weights lack encoder.layer.2."),
        ("config.json", {"hidden_size": 96}, "but config.json implies"),
        ("config.json", {"num_attention_heads": 5}, "a divisor of the width"),
        ("config.json", {"patch_size": 0}, "patch_size is 0"),
        ("config.json", {"num_attention_heads": 2.5}, "num_attention_heads is 2.5"),
        ("config.json", {"hidden_act": "silu"}, 'hidden_act is "silu"'),
        ("config.json", {"use_swiglu_ffn": True}, "use_swiglu_ffn is true"),
        ("config.json", {"layer_norm_eps": "small"}, 'layer_norm_eps is "small"'),
        ("preprocessor_config.json", {"crop_size": 64}, "no larger than the resized image"),
        ("preprocessor_config.json", {"resample": 1}, "resample is 1"),
    ],
)
def test_what_would_load_wrongly_is_refused(misrank, tiny, classes, tmp_path, file, change, message):
    folder = shutil.copytree(tiny("dinov2"), tmp_path / "model")
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | change))
    assert message in misrank.refusal("eval", "--model", folder, "--data", classes)


@pytest.mark.parametrize("number", [-1, 1.5, 2**32 + 5, 1e300])
def test_impossible_token_ids_are_refused(misrank, tiny, captioned, tmp_path, number):
    folder = shutil.copytree(tiny("minilm"), tmp_path / "model")
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"]["dog"] = number
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert "tokenizer" in misrank.refusal("embed", "--model", folder, "--data", captioned, "--out", "a.safetensors")


def test_damaged_weights_are_refused(misrank, tiny, classes, tmp_path):
    weights = shutil.copytree(tiny("dinov2"), tmp_path / "model") / "model.safetensors"
    command = ["eval", "--model", weights.parent, "--data", classes]
    whole = weights.read_bytes()
    tensors = {name: tensor.clone() for name, tensor in load_file(weights).items()}
    for damaged in (b"", whole[:5], whole[:100], whole[:-1], b"version https://git-lfs.github.com/spec/v1"):
        weights.write_bytes(damaged)
        assert "not a whole safetensors file" in misrank.refusal(*command)
    tensors["encoder.layer.0.mlp.fc1.bias"][0] = torch.nan
    save_file(tensors, weights)
    assert "not finite" in misrank.refusal(*command)
