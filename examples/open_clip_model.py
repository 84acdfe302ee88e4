"""Attacks an OpenCLIP model:  python open_clip_model.py ViT-B-32 laion2b_s34b_b79k ANNOTATIONS OUT"""

import sys

import open_clip
from torchvision.transforms import Normalize

import misrank

architecture, weights, data, out = sys.argv[1:]
clip = open_clip.create_model(architecture, pretrained=weights or None).eval()
tokenizer = open_clip.get_tokenizer(architecture)
config = open_clip.get_model_preprocess_cfg(clip)
normalize = Normalize(config["mean"], config["std"])
size = clip.visual.image_size
model = misrank.Model(
    encode_image=lambda images: clip.encode_image(normalize(images)),
    encode_text=lambda texts: clip.encode_text(tokenizer(texts)),
    image_size=size,
    resize=None if config["resize_mode"] == "squash" else max(size),
    name=architecture,
)
print(misrank.attack(model=model, data=data, attack="pgd", eps=2 / 255, sample=50, out=out))
