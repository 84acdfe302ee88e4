"""The ODFA paper's networks in PyTorch, small and with random weights, under their checkpoints' names."""

from collections import OrderedDict

import torch
from torch import nn
from torch.nn import functional
from torchvision import models

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def normalized(images, mean=MEAN, std=STD):
    return (images - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)


def resnet(last_stride=2):
    network = models.ResNet(models.resnet.Bottleneck, [1, 2, 1, 1], num_classes=7, width_per_group=16)
    network.layer4[0].conv2.stride = network.layer4[0].downsample[0].stride = last_stride
    return network


def trunk_of(network):
    return nn.Sequential(*list(network.children())[:-2])


def densenet():
    return models.DenseNet(16, (2, 3, 2, 1), 32, bn_size=2, num_classes=7)


def vgg(norms=False):
    network = models.VGG(models.vgg.make_layers([16, "M", 32, 32, "M", 48, "M"], norms), init_weights=False)
    hidden = [nn.Linear(48 * 49, 20), nn.ReLU(), nn.Dropout(), nn.Linear(20, 20), nn.ReLU(), nn.Dropout()]
    network.classifier = nn.Sequential(*hidden, nn.Linear(20, 7))
    return network


def head(inputs, width=24, classes=5):
    bottleneck = ([nn.Linear(inputs, width)] if width else []) + [nn.BatchNorm1d(width or inputs)]
    scores = nn.Sequential(nn.Linear(width or inputs, classes))
    return nn.Sequential(OrderedDict(add_block=nn.Sequential(*bottleneck), classifier=scores))


def interpolate(images, scale):
    return functional.interpolate(images, scale_factor=scale, mode="bilinear") if scale != 1 else images


class Cirtorch(nn.Module):
    def __init__(self, features, width, whiten=False):
        super().__init__()
        self.features = features
        self.pool = nn.ParameterDict({"p": nn.Parameter(torch.tensor([2.7]))})
        self.whiten = nn.Linear(width, width) if whiten else None

    def forward(self, images):
        power = self.pool["p"]
        pooled = self.features(normalized(images)).clamp(min=1e-6).pow(power).mean((2, 3)).pow(1 / power)
        pooled = functional.normalize(pooled)
        return functional.normalize(self.whiten(pooled)) if self.whiten else pooled

    def fused(self, images, scales):
        power = 1 if self.whiten else self.pool["p"].item()
        rows = torch.stack([self(interpolate(images, scale)) ** power for scale in scales])
        return functional.normalize(rows.mean(0) ** (1 / power))


def cifar_resnet():
    def stage(inputs, outputs):
        shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, 2, bias=False), nn.BatchNorm2d(outputs))
        first = (inputs, outputs, 2, shortcut) if inputs != outputs else (inputs, outputs)
        return nn.Sequential(*(models.resnet.BasicBlock(*sizes) for sizes in (first, *[(outputs, outputs)] * 2)))

    stem = {"conv1": nn.Conv2d(3, 16, 3, padding=1, bias=False), "bn1": nn.BatchNorm2d(16), "relu": nn.ReLU()}
    stages = {"layer1": stage(16, 16), "layer2": stage(16, 32), "layer3": stage(32, 64)}
    return nn.Sequential(OrderedDict(**stem, **stages, pool=nn.AvgPool2d(8), flat=nn.Flatten(), fc=nn.Linear(64, 10)))


class WideBlock(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn2, self.conv2 = nn.BatchNorm2d(outputs), nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.convShortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if inputs != outputs else None

    def forward(self, x):
        active = self.bn1(x).relu()
        return self.conv2(self.bn2(self.conv1(active)).relu()) + (self.convShortcut(active) if self.convShortcut else x)


def wide_resnet():
    parts = OrderedDict(conv1=nn.Conv2d(3, 16, 3, padding=1, bias=False))
    for stage, (inputs, outputs) in enumerate([(16, 32), (32, 64), (64, 128)], 1):
        blocks = nn.Sequential(WideBlock(inputs, outputs, min(stage, 2)), WideBlock(outputs, outputs, 1))
        parts[f"block{stage}"] = nn.Sequential(OrderedDict(layer=blocks))
    parts.update(bn1=nn.BatchNorm2d(128), relu=nn.ReLU(), pool=nn.AvgPool2d(8), flat=nn.Flatten())
    return nn.Sequential(OrderedDict(**parts, fc=nn.Linear(128, 10)))
