"""Small models with random weights, saved by the libraries that users save theirs with."""

import json
from pathlib import Path

import open_clip
import sentencepiece
import timm
import tokenizers
import torch
import transformers as hf

SUBJECTS = ["dog", "cat", "man", "woman", "bird", "child"]
ACTIONS = ["runs", "sits", "jumps", "plays"]
PLACES = ["grass", "beach", "street", "snow", "water"]
SENTENCES = [f"a small {who} {does} on the {where} ." for who in SUBJECTS for does in ACTIONS for where in PLACES]
LAYERS = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 80}


def scramble(model):
    """Fresh models have zero biases and unit norms, which would hide mistakes."""
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if name.endswith("running_var"):
                tensor.uniform_(0.5, 1.5)
            elif tensor.is_floating_point() and tensor.dim() == 1:
                tensor.add_(0.2 * torch.randn_like(tensor))
            elif tensor.dim() == 2 and tensor.is_floating_point():
                tensor.normal_(std=tensor.shape[1] ** -0.5)
    return model.eval()


def save_siglip(folder, resample):
    config = hf.SiglipConfig(
        text_config={**LAYERS, "vocab_size": 500, "max_position_embeddings": 16, "bos_token_id": 2, "eos_token_id": 1},
        vision_config={**LAYERS, "image_size": 32, "patch_size": 8},
    )
    scramble(hf.SiglipModel(config)).save_pretrained(folder)
    return hf.SiglipImageProcessor(size={"height": 32, "width": 32}, resample=resample)


def siglip(folder):
    images = save_siglip(folder, resample=3)
    with open(folder / "spiece.model", "wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(SENTENCES), model_writer=file, model_type="bpe", vocab_size=100, minloglevel=2
        )
    text = hf.SiglipTokenizer(str(folder / "spiece.model"), model_max_length=16)
    hf.SiglipProcessor(images, text).save_pretrained(folder)


def trained_bpe(splitter, **options):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = splitter
    tokenizer.train_from_iterator(SENTENCES, tokenizers.trainers.BpeTrainer(show_progress=False, **options))
    model = json.loads(tokenizer.to_str())["model"]
    return {"vocab": model["vocab"], "merges": [tuple(merge) for merge in model["merges"]]}


def siglip2(folder):
    save_siglip(folder, resample=2).save_pretrained(folder)
    specials = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces = trained_bpe(tokenizers.pre_tokenizers.Metaspace(prepend_scheme="never"), special_tokens=specials)
    hf.GemmaTokenizer(**pieces, add_bos_token=False, add_eos_token=True, padding_side="right").save_pretrained(folder)


def vit(folder):
    config = hf.ViTConfig(**LAYERS, image_size=48, patch_size=16)
    scramble(hf.ViTForImageClassification(config)).save_pretrained(folder, max_shard_size="100kB")
    hf.ViTImageProcessor(size={"height": 48, "width": 48}).save_pretrained(folder)


def dinov2(folder):
    config = hf.Dinov2Config(hidden_size=48, num_hidden_layers=2, num_attention_heads=3, image_size=70, patch_size=7)
    scramble(hf.Dinov2Model(config)).half().save_pretrained(folder)
    hf.BitImageProcessor(size={"shortest_edge": 40}, crop_size={"height": 32, "width": 32}).save_pretrained(folder)


def resnet(folder, **options):
    config = hf.ResNetConfig(**{"embedding_size": 16, "hidden_sizes": [64, 128], "depths": [2, 1], **options})
    scramble(hf.ResNetForImageClassification(config)).save_pretrained(folder)
    hf.ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained(folder)


def resnet_v1(folder):
    """Its widths do not suit the tuned units."""
    resnet(
        folder, embedding_size=10, hidden_sizes=[20, 40], downsample_in_bottleneck=True, downsample_in_first_stage=True
    )


def timm_resnet(folder):
    model = timm.create_model("resnet18", pretrained_cfg_overlay={"input_size": (3, 64, 64), "crop_pct": 0.95})
    timm.models.save_for_hf(scramble(model), folder, safe_serialization=True)


def bert_tokenizer():
    words = sorted({word for sentence in SENTENCES for word in sentence.split()})
    letters = [prefix + letter for prefix in ("", "##") for letter in "bcdefghijklmnopqrstuvwxyzσ犬"]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "##a", "##ing", "'", *words, *letters]
    return hf.BertTokenizer(vocab={piece: number for number, piece in enumerate(pieces)}, model_max_length=40)


def save_bert(folder, kind):
    tokenizer = bert_tokenizer()
    tokenizer.save_pretrained(folder)
    scramble(kind(hf.BertConfig(**LAYERS, vocab_size=len(tokenizer), max_position_embeddings=40))).save_pretrained(
        folder
    )


def bert(folder):
    save_bert(folder, hf.BertForMaskedLM)


def minilm(folder):
    save_bert(folder, hf.BertModel)


def gpt2(folder):
    splitter = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    pieces = trained_bpe(splitter, special_tokens=["<|endoftext|>"], initial_alphabet=splitter.alphabet())
    hf.GPT2Tokenizer(**pieces).save_pretrained(folder)
    size = len(pieces["vocab"])
    config = hf.GPT2Config(n_embd=48, n_layer=2, n_head=3, vocab_size=size, bos_token_id=0, eos_token_id=0)
    scramble(hf.GPT2LMHeadModel(config)).save_pretrained(folder)


MERGES = Path(open_clip.__file__).parent / "bpe_simple_vocab_16e6.txt.gz"


def clip_tokenizer():
    """CLIP's real vocabulary, which OpenCLIP ships."""
    theirs = open_clip.SimpleTokenizer()
    names = {"<start_of_text>": "<|startoftext|>", "<end_of_text>": "<|endoftext|>"}
    vocabulary = {names.get(piece, piece): number for piece, number in theirs.encoder.items()}
    return hf.CLIPTokenizer(vocab=vocabulary, merges=list(theirs.bpe_ranks), model_max_length=77)


def clip(folder, tiny=True):
    vision = {**LAYERS, "image_size": 32, "patch_size": 8} if tiny else {"patch_size": 16}
    config = hf.CLIPConfig(text_config=LAYERS if tiny else {}, vision_config=vision, projection_dim=24 if tiny else 512)
    scramble(hf.CLIPModel(config)).save_pretrained(folder)
    side = config.vision_config.image_size
    hf.CLIPImageProcessor(size={"shortest_edge": side}, crop_size=side).save_pretrained(folder)
    clip_tokenizer().save_pretrained(folder)


def blip(folder, tokenizer=None):
    """With BERT's own tokenizer, it has the full size."""
    if tokenizer:
        config = hf.BlipConfig(text_config={"num_attention_heads": 12}, vision_config={"initializer_range": 0.02})
    else:
        tokenizer = bert_tokenizer()
        vision = {**LAYERS, "hidden_size": 64, "image_size": 48, "patch_size": 16, "initializer_range": 0.1}
        text = {**LAYERS, "vocab_size": len(tokenizer) + 2, "bos_token_id": 2, "sep_token_id": 3}
        config = hf.BlipConfig(text_config=text, vision_config=vision, image_text_hidden_size=16)
    scramble(hf.BlipForImageTextRetrieval(config)).save_pretrained(folder)
    side = config.vision_config.image_size
    hf.BlipImageProcessor(size={"height": side, "width": side}).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


BUILDERS = {
    builder.__name__: builder
    for builder in (siglip, siglip2, vit, dinov2, resnet, resnet_v1, timm_resnet, bert, minilm, gpt2, clip, blip)
}
