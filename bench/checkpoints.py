"""The benchmarks' models by short names. Those that misrank does not read from the hub are written to a folder."""

from pathlib import Path

import torch

HUB = {
    "siglip": "google/siglip-base-patch16-224",
    "siglip2": "google/siglip2-base-patch16-224",
    "vit": "google/vit-base-patch16-224",
    "dinov2": "facebook/dinov2-small",
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "bert": "google-bert/bert-base-uncased",
    "gpt2": "openai-community/gpt2",
}


def random_clip(folder: Path) -> None:
    import open_clip
    import transformers as hf

    hf.CLIPModel(hf.CLIPConfig(vision_config={"patch_size": 16})).save_pretrained(folder)
    hf.CLIPImageProcessor().save_pretrained(folder)
    pieces = open_clip.SimpleTokenizer()
    names = {"<start_of_text>": "<|startoftext|>", "<end_of_text>": "<|endoftext|>"}
    vocabulary = {names.get(piece, piece): number for piece, number in pieces.encoder.items()}
    hf.CLIPTokenizer(vocab=vocabulary, merges=list(pieces.bpe_ranks)).save_pretrained(folder)


def random_albef() -> dict[str, torch.Tensor]:
    import timm
    import transformers as hf

    parts = {
        "visual_encoder": timm.create_model("vit_base_patch16_384", num_classes=0),
        "text_encoder": hf.BertModel(hf.BertConfig(is_decoder=True, add_cross_attention=True), add_pooling_layer=False),
        "vision_proj": torch.nn.Linear(768, 256),
        "text_proj": torch.nn.Linear(768, 256),
        "itm_head": torch.nn.Linear(768, 2),
    }
    unfused = tuple(f"text_encoder.encoder.layer.{layer}.crossattention" for layer in range(6))
    return {key: value for key, value in torch.nn.ModuleDict(parts).state_dict().items() if not key.startswith(unfused)}


def random_resnet101() -> dict[str, torch.Tensor]:
    """Each block adds only a little, as in a trained network. At full gain its maps would grow without bound."""
    import torchvision

    weights = torchvision.models.resnet101().state_dict()
    return {key: 0.2 * value if key.endswith("bn3.weight") else value for key, value in weights.items()}


def torchvision_trunk(name: str) -> dict[str, torch.Tensor]:
    """timm publishes torchvision's own weights."""
    import timm

    weights = timm.create_model(f"hf-hub:timm/{name}.tv_in1k", pretrained=True).state_dict()
    return {key: value for key, value in weights.items() if key.startswith("features.")}


def locate(name: str, folder: Path) -> str:
    """What to give as --model."""
    if name in HUB:
        return HUB[name]
    path = folder / (name if name == "clip" else f"{name}.toml")
    if path.exists():
        return str(path)
    torch.manual_seed(0)
    if name == "clip":
        random_clip(path)
        return str(path)
    weights = (
        random_albef() if name == "albef" else random_resnet101() if name == "resnet101" else torchvision_trunk(name)
    )
    torch.save(weights, folder / f"{name}.pth")
    keys = f'family = "{"albef" if name == "albef" else "torchvision"}"\nweights = "{name}.pth"\n'
    path.write_text(keys + ('size = "free"\n' if name == "resnet101" else ""))
    return str(path)
