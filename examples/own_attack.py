"""Your own attack, under misrank's budgets and scoring:  python own_attack.py MODEL DATA OUT"""

import sys

import torch

import misrank


def shrinking_steps(model: misrank.CountedModel, batch: misrank.Batch) -> torch.Tensor:
    clean, change = model.clean_embeddings(), batch.noise
    for step in range(10):
        images = (batch.images + change).clamp(0, 1).requires_grad_()
        (gradient,) = torch.autograd.grad((model.encode_image(images) * clean).sum(), images)
        change = (change - batch.eps * 0.7**step * gradient.sign()).clamp(-batch.eps, batch.eps)
    return batch.images + change


model, data, out = sys.argv[1:]
print(misrank.attack(model=model, data=data, attack=shrinking_steps, eps=4 / 255, passes=10, out=out))
