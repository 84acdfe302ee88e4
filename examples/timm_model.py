"""Attacks any timm model:  python timm_model.py convnext_tiny.in12k_ft_in1k DATA OUT"""

import sys

import timm
from torch import nn
from torchvision.transforms import Normalize

import misrank

name, data, out = sys.argv[1:]
network = timm.create_model(name, pretrained=True, num_classes=0)
config = timm.data.resolve_data_config({}, model=network)
size = config["input_size"][-1]
model = misrank.Model(
    encode_image=nn.Sequential(Normalize(config["mean"], config["std"]), network).eval(),
    image_size=size,
    resize=int(size / config["crop_pct"]),
    name=name,
)
print(misrank.attack(model=model, data=data, attack="odfa", eps=8 / 255, out=out))
