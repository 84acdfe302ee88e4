"""Tuned PyTorch, the peer that misrank is timed against. It needs only torch, but for DenseNet and VGG.

Its weights are frozen and in the working precision. It has one joined query-key-value product, scaled dot-product
attention, batch norm folded into the convolutions, and channels-last images. They are random until peer_weights.py
fills them, which does not change how long a pass takes.
"""

import ctypes
import mmap
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

EPS = 8 / 255
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "quick": lambda x: x * (1.702 * x).sigmoid(),
}


@dataclass
class Shape:
    width: int = 768
    activation: str = "gelu"
    epsilon: float = 1e-6
    causal: bool = False
    norm_after: bool = False


class Block(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, width = shape, shape.width
        self.norm1, self.norm2 = nn.LayerNorm(width, shape.epsilon), nn.LayerNorm(width, shape.epsilon)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.inner, self.outer = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def attend(self, x: Tensor, mask: Tensor | None) -> Tensor:
        query, key, value = self.qkv(x).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, mask, is_causal=self.shape.causal)
        return self.out(mixed.transpose(1, 2).flatten(2))

    def mlp(self, x: Tensor) -> Tensor:
        return self.outer(ACTIVATIONS[self.shape.activation](self.inner(x)))

    def forward(self, x: Tensor, mask: Tensor | None, token: int | None = None) -> Tensor:
        if self.shape.norm_after:
            x = self.norm1(x + self.attend(x, mask))
            return self.norm2(x + self.mlp(x))
        x = x + self.attend(self.norm1(x), mask)
        x = x if token is None else x[:, token]
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    def __init__(self, shape: Shape, positions: int) -> None:
        super().__init__()
        self.positions = nn.Embedding(positions, shape.width)
        self.blocks = nn.ModuleList(Block(shape) for _ in range(12))
        self.norm = nn.LayerNorm(shape.width, shape.epsilon)  # first in BERT, and otherwise last
        self.norm_first = shape.norm_after

    def forward(self, x: Tensor, mask: Tensor | None = None, token: int | None = None) -> Tensor:
        """Where only one token is wanted, the last MLP is spared the others."""
        x = x + self.positions.weight[: x.shape[1]]
        x = self.norm(x) if self.norm_first else x
        for block in self.blocks:
            x = block(x, mask, token if block is self.blocks[-1] else None)
        return x if self.norm_first else self.norm(x)


class AttentionPool(Block):
    """SigLIP's head, without the large copies that the stock one makes."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        del self.norm1
        self.probe = nn.Parameter(torch.randn(1, 1, shape.width))

    def forward(self, x: Tensor, mask: Tensor | None = None, token: int | None = None) -> Tensor:
        weight, bias, width = self.qkv.weight, self.qkv.bias, x.shape[2]
        query = functional.linear(self.probe, weight[:width], bias[:width]).view(1, -1, 1, 64)
        key, value = functional.linear(x, weight[width:], bias[width:]).unflatten(2, (2, -1, 64)).permute(2, 0, 3, 1, 4)
        pooled = functional.scaled_dot_product_attention(query.expand(x.shape[0], -1, -1, -1), key, value)
        pooled = self.out(pooled.flatten(1))
        return pooled + self.mlp(self.norm2(pooled))


class Vit(nn.Module):
    def __init__(self, shape: Shape, side: int = 224, patch: int = 16, pools: bool = False) -> None:
        super().__init__()
        self.patch, self.patches = patch, nn.Linear(3 * patch * patch, shape.width)
        self.transformer = Transformer(shape, (side // patch) ** 2 + (not pools))
        self.pool = AttentionPool(shape) if pools else None

    def forward(self, images: Tensor) -> Tensor:
        x = (images * 2 - 1).to(self.patches.weight.dtype).unflatten(3, (-1, self.patch)).unflatten(2, (-1, self.patch))
        x = self.patches(x.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2))
        if self.pool:
            return self.pool(self.transformer(x))
        return self.transformer(functional.pad(x, (0, 0, 1, 0)), token=0)  # the class token is in the first position


class Text(nn.Module):
    """SigLIP's text tower, GPT-2, or BERT with its masked-word head."""

    def __init__(self, shape: Shape, vocabulary: int, positions: int) -> None:
        super().__init__()
        self.tokens, self.transformer = nn.Embedding(vocabulary, shape.width), Transformer(shape, positions)
        if not shape.causal:
            self.dense = nn.Linear(shape.width, shape.width)
        if shape.norm_after:
            self.norm, self.bias = nn.LayerNorm(shape.width, shape.epsilon), nn.Parameter(torch.zeros(vocabulary))

    def summarize(self, vectors: Tensor) -> Tensor:
        return self.dense(self.transformer(vectors, token=-1))

    def forward(self, ids: Tensor) -> Tensor:
        return self.summarize(self.tokens(ids))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, inner: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(inputs, inner, 1), nn.Conv2d(inner, inner, 3, stride, 1)
        self.conv3 = nn.Conv2d(inner, 4 * inner, 1)
        self.projection = nn.Conv2d(inputs, 4 * inner, 1, stride) if inputs != 4 * inner else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.conv3(self.conv2(self.conv1(x).relu_()).relu_()).add_(self.projection(x)).relu_()


def resnet(depths: list[int]) -> nn.Sequential:
    layers, inputs = [nn.Conv2d(3, 64, 7, 2, 3), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], 64
    for stage, depth in enumerate(depths):
        for block in range(depth):
            layers.append(Bottleneck(inputs, 64 << stage, 2 if stage > 0 and block == 0 else 1))
            inputs = 256 << stage
    return nn.Sequential(*layers)


def torchvision_trunk(name: str) -> nn.Module:
    import torchvision
    from torch.fx.experimental.optimization import fuse

    trunk = torchvision.models.get_model(name).features.eval()
    return trunk[:-1] if name.startswith("vgg") else nn.Sequential(fuse(trunk), nn.ReLU(inplace=True))


class Convnet(nn.Module):
    def __init__(self, trunk: nn.Module) -> None:
        super().__init__()
        self.trunk = trunk.to(memory_format=torch.channels_last)
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406], device="cpu").view(3, 1, 1), False)
        self.register_buffer("deviation", torch.tensor([0.229, 0.224, 0.225], device="cpu").view(3, 1, 1), False)

    def forward(self, images: Tensor) -> Tensor:
        x = ((images - self.mean) / self.deviation).to(self.mean.dtype, memory_format=torch.channels_last)
        return self.trunk(x).mean((2, 3))


MODELS: dict[str, Callable[[], nn.Module]] = {
    "siglip": lambda: Vit(Shape(activation="tanh"), pools=True),
    "clip": lambda: Vit(Shape(activation="quick")),
    "dinov2": lambda: Vit(Shape(width=384), patch=14),
    "albef": lambda: Vit(Shape(), side=384),
    "resnet50": lambda: Convnet(resnet([3, 4, 6, 3])),
    "resnet101": lambda: Convnet(resnet([3, 4, 23, 3])),
    "densenet121": lambda: Convnet(torchvision_trunk("densenet121")),
    "vgg16": lambda: Convnet(torchvision_trunk("vgg16")),
    "siglip text": lambda: Text(Shape(activation="tanh"), 32000, 64),
    "bert": lambda: Text(Shape(epsilon=1e-12, norm_after=True), 30522, 512),
    "gpt2": lambda: Text(Shape(activation="tanh", epsilon=1e-5, causal=True), 50257, 1024),
}


def has_bf16() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and bool(torch.cpu._is_avx512_bf16_supported())


def freeze(model: nn.Module, precision: str) -> nn.Module:
    """In bf16, unless fp32 is asked for or is the faster on this CPU."""
    reduced = precision != "fp32" and (next(model.parameters()).is_cuda or has_bf16())
    return model.to(torch.bfloat16 if reduced else torch.float32).eval().requires_grad_(False)


def compile_in_place(model: nn.Module, dynamic: bool = False) -> nn.Module:
    """On a CPU, a transformer's blocks share one compilation, which takes a tenth as long as the whole model's."""
    torch._dynamo.config.recompile_limit = 64
    if next(model.parameters()).is_cuda:
        model.compile(mode="reduce-overhead")  # with CUDA graphs
        return model
    for part in [module for module in model.modules() if type(module) is Block] or [model]:
        part.compile(dynamic=dynamic)
    return model


def keep_freed_memory() -> None:
    """Gives the peer the allocator settings that misrank gives itself."""
    m_trim_threshold, m_mmap_max, huge_page = -1, -4, 2**21
    libc = ctypes.CDLL(None)
    libc.mallopt(m_mmap_max, 0)
    libc.mallopt(m_trim_threshold, 2**31 - 1)
    libc.aligned_alloc.restype = ctypes.c_void_p
    heap = ctypes.c_void_p(libc.aligned_alloc(huge_page, 1000 * huge_page))
    libc.madvise(heap, 1000 * huge_page, mmap.MADV_HUGEPAGE)
    libc.free(heap)


def time_pgd(model: nn.Module, batch: int, side: int, steps: int, of: int | None = None) -> float:
    """Seconds a step for one image. As in misrank's `pgd`, the clean embedding and the start are part of the time.
    They are shared among `of` steps, where only the first few are run."""
    clean = torch.rand(batch, 3, side, side)
    start = time.perf_counter()
    clean = clean.to(next(model.parameters()).device)
    with torch.no_grad():
        aim = functional.normalize(model(clean).float())
    low, high = (clean - EPS).clamp_(min=0), (clean + EPS).clamp_(max=1)
    images = torch.empty_like(clean).uniform_(-EPS, EPS).add_(clean).clamp_(low, high)
    starting = time.perf_counter() - start
    for _ in range(steps):
        loss = -(functional.normalize(model(images.requires_grad_()).float()) * aim).sum()
        if next(model.parameters()).requires_grad:
            loss.backward()  # as the papers' code does
            gradient = images.grad
        else:
            (gradient,) = torch.autograd.grad(loss, images)
        images = images.detach().add(gradient.sign(), alpha=EPS / 4).clamp_(low, high)
    images.cpu()
    return (starting / (of or steps) + (time.perf_counter() - start - starting) / steps) / batch
