"""The peer's models with their real weights, read straight from the hub's files."""

import re

import peers
import torch
from checkpoints import HUB
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

# Each pattern in the name of one of the peer's weights is replaced in turn. {a,b} joins several stored tensors.
SIGLIP = {
    r"transformer\.blocks": "encoder.layers",
    r"transformer\.positions": "embeddings.position_embedding",
    r"(\d)\.norm(\d)": r"\1.layer_norm\2",
    r"(\d)\.qkv": r"\1.self_attn.{q,k,v}_proj",
    r"(\d)\.out\.": r"\1.self_attn.out_proj.",
    r"\.inner": ".mlp.fc1",
    r"\.outer": ".mlp.fc2",
}
NAMES = {
    "siglip": SIGLIP
    | {
        r"transformer\.norm": "post_layernorm",
        "^patches": "embeddings.patch_embedding",
        r"^pool\.qkv\.": "pool.attention.in_proj_",
        r"^pool\.out\.": "pool.attention.out_proj.",
        r"^pool\.norm2": "pool.layernorm",
        "^pool": "head",
        "^": "vision_model.",
    },
    "siglip text": SIGLIP
    | {r"transformer\.norm": "final_layer_norm", "^tokens": "embeddings.token_embedding", "^dense": "head"}
    | {"^": "text_model."},
    "bert": {
        "^dense": "cls.predictions.transform.dense",
        "^norm": "cls.predictions.transform.LayerNorm",
        "^bias": "cls.predictions.bias",
        "^tokens": "bert.embeddings.word_embeddings",
        r"transformer\.positions": "bert.embeddings.position_embeddings",
        r"transformer\.norm": "bert.embeddings.LayerNorm",
        r"transformer\.blocks": "bert.encoder.layer",
        r"\.qkv": ".attention.self.{query,key,value}",
        r"\.out\.": ".attention.output.dense.",
        r"\.norm1": ".attention.output.LayerNorm",
        r"\.inner": ".intermediate.dense",
        r"\.outer": ".output.dense",
        r"\.norm2": ".output.LayerNorm",
        r"LayerNorm\.weight": "LayerNorm.gamma",
        r"LayerNorm\.bias": "LayerNorm.beta",
    },
    "gpt2": {
        "^tokens": "wte",
        r"transformer\.positions": "wpe",
        r"transformer\.norm": "ln_f",
        r"transformer\.blocks": "h",
        r"\.norm(\d)": r".ln_\1",
        r"\.qkv": ".attn.c_attn",
        r"\.out\.": ".attn.c_proj.",
        r"\.inner": ".mlp.c_fc",
        r"\.outer": ".mlp.c_proj",
    },
}


def gather(name: str, rules: dict[str, str], stored: dict[str, Tensor]) -> Tensor:
    for pattern, replacement in rules.items():
        name = re.sub(pattern, replacement, name)
    if several := re.search("{(.*)}", name):
        return torch.cat([stored[name.replace(several[0], part)] for part in several[1].split(",")])
    return stored[name].T if ".c_" in name and name.endswith("weight") else stored[name]


def folded_resnet(model: nn.Module, stored: dict[str, Tensor]) -> dict[str, Tensor]:
    pairs = [(key.removesuffix(".weight"), key) for key, value in stored.items() if value.dim() == 4]
    order = {"conv1": 0, "conv2": 1, "conv3": 2, "0": 3}
    pairs.sort(key=lambda pair: (pair[0].split(".")[:2], order[pair[0].split(".")[-1]]))
    weights = {}
    convolutions = [name for name, module in model.named_modules() if isinstance(module, nn.Conv2d)]
    for own, (conv, key) in zip(convolutions, pairs, strict=True):
        norm = conv.replace("conv", "bn").replace("downsample.0", "downsample.1")
        gain = stored[f"{norm}.weight"] * (stored[f"{norm}.running_var"] + 1e-5).rsqrt()
        weights[f"{own}.weight"] = (stored[key] * gain.view(-1, 1, 1, 1)).contiguous(memory_format=torch.channels_last)
        weights[f"{own}.bias"] = stored[f"{norm}.bias"] - stored[f"{norm}.running_mean"] * gain
    return weights


def load(name: str, precision: str = "auto") -> nn.Module:
    stored = load_file(hf_hub_download(HUB[name.split()[0]], "model.safetensors", local_files_only=True))
    with torch.device("meta"):
        model = peers.MODELS[name]()
    if name == "resnet50":
        weights = folded_resnet(model, stored)
    else:
        weights = {
            key: gather(key, NAMES[name], stored).reshape(value.shape).contiguous()
            for key, value in model.state_dict().items()
        }
    if name == "bert":
        positions = weights["transformer.positions.weight"]
        weights["transformer.positions.weight"] = positions + stored["bert.embeddings.token_type_embeddings.weight"][0]
    model.load_state_dict(weights, assign=True)
    return peers.freeze(model, precision)
