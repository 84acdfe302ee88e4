"""Your own module, on images of any size.

python custom_module.py
misrank attack --model custom_module.py:build --attack odfa --data DATA --out OUT
"""

import torch
from torch import Tensor, nn

import misrank


class Embedder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 16, 5, 2), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 32, 3, 2))

    def forward(self, images: Tensor) -> Tensor:
        return self.layers((images - 0.5) / 0.25).amax((2, 3))


def build() -> misrank.Model:
    torch.manual_seed(0)  # in place of loading your weights
    return misrank.Model(encode_image=Embedder().eval(), image_size=None)


if __name__ == "__main__":
    model, images = build(), torch.rand(4, 3, 96, 64)
    attacked = misrank.Attack("odfa", model, eps=8 / 255)(images).images
    print("cosine to the clean embedding:", (model.encode_image(images) * model.encode_image(attacked)).sum(1).tolist())
