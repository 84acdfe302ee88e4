"""Many drawn photos and a model that costs almost nothing, to show what misrank's own work costs."""

import json
from pathlib import Path

import numpy
import sentencepiece
import torch
import transformers as hf
from PIL import Image

WORDS = [first + vowel + last for first in "bdfgklmnprst" for vowel in "aeiou" for last in "dlmnrs"]


def draw_captioned(folder: Path, count: int, side: int = 32) -> Path:
    random, entries = numpy.random.default_rng(0), []
    (folder / "images").mkdir(parents=True)
    for number in range(count):
        name = f"images/{number}.jpg"
        Image.fromarray(random.integers(0, 256, (8, 8, 3), "uint8")).resize((side, side)).save(folder / name)
        captions = [" ".join(WORDS[word] for word in words) for words in random.integers(0, len(WORDS), (5, 8))]
        entries.append({"image": name, "caption": captions})
    (folder / "annotations.json").write_text(json.dumps(entries))
    return folder / "annotations.json"


def save_tiny_model(folder: Path, seed: int) -> Path:
    """A SigLIP of one layer, with random weights."""
    torch.manual_seed(seed)
    layers = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 64}
    text = {"vocab_size": 200, "max_position_embeddings": 16, "bos_token_id": 2, "eos_token_id": 1}
    config = hf.SiglipConfig(text_config=layers | text, vision_config=layers | {"image_size": 32, "patch_size": 8})
    hf.SiglipModel(config).save_pretrained(folder)
    with (folder / "spiece.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(WORDS), model_writer=file, model_type="bpe", vocab_size=200, minloglevel=2
        )
    tokenizer = hf.SiglipTokenizer(str(folder / "spiece.model"), model_max_length=16)
    hf.SiglipProcessor(hf.SiglipImageProcessor(size={"height": 32, "width": 32}), tokenizer).save_pretrained(folder)
    return folder
