"""misrank's attacks on tuned PyTorch, with misrank's own savings: texts go in batches and are encoded only once, and
views that are the same share a pass. Images are float [N, 3, 224, 224], and the budgets are 8/255 and one word."""

import random
from collections.abc import Callable
from pathlib import Path

import torch
from peer_captions import SoftCaptions, WordSearch, divergence
from peer_models import Captions, Models, read_images
from peers import EPS
from torch import Tensor, nn
from torch.nn import functional
from torchvision.transforms import v2


def project(images: Tensor, clean: Tensor) -> Tensor:
    return images.clamp(clean - EPS, clean + EPS).clamp_(0, 1)


def noisy(images: Tensor) -> Tensor:
    return torch.empty_like(images).uniform_(-EPS, EPS).add_(images).clamp_(0, 1)


def away(
    models: Models, images: Tensor, aims: Tensor, views: list[Callable[[Tensor], Tensor]], name: str = "siglip"
) -> Tensor:
    """The gradient over the views, which go through the model about ten images at a time."""
    total, together = torch.zeros_like(images), max(1, 10 // len(images))
    for first in range(0, len(views), together):
        leaf = images.detach().requires_grad_()
        rows = models.images(torch.cat([view(leaf) for view in views[first : first + together]]), name)
        total -= torch.autograd.grad((rows.unflatten(0, (-1, len(aims))) * aims).sum(), leaf)[0]
    return total


def unit_size(gradient: Tensor) -> Tensor:
    return gradient / gradient.abs().mean((1, 2, 3), keepdim=True)


class Attacks:
    """Each attacks a batch. `corpus` has every image's file and captions."""

    def __init__(self, models: Models, corpus: list[tuple[Path, list[str]]]) -> None:
        self.models, self.corpus = models, corpus
        self.embedded: dict[Path, Tensor] = {}

    def odfa(self, clean: Tensor, captions: Captions) -> tuple[Tensor, Captions]:
        aims, change = self.models.images(clean, "resnet50"), torch.randn_like(clean).sign_() / 255
        for _ in range(9):
            gradient = away(self.models, (clean + change).clamp_(0, 1), aims, [nn.Identity()], "resnet50")
            change.add_(gradient.sign_(), alpha=1 / 255).clamp_(-EPS, EPS)
        return (clean + change).clamp_(0, 1), captions

    def bert_attack(self, clean: Tensor, captions: Captions) -> tuple[Tensor, Captions]:
        words = WordSearch(self.models, captions)
        return clean, words.search(lambda i, trials: divergence(words.clean[i], trials))

    def sga(self, clean: Tensor, captions: Captions) -> tuple[Tensor, Captions]:
        def at_side(side: int) -> Callable[[Tensor], Tensor]:
            def resizing(old: int, new: int) -> Tensor:
                return functional.interpolate(torch.eye(old)[None, None], (old, new), mode="bicubic")[0, 0]

            there, back = resizing(224, side), resizing(side, 224)
            return lambda x: back.T @ ((there.T @ ((x + 0.05 * torch.randn_like(x)) @ there)).clamp(0, 1) @ back)

        words, views = WordSearch(self.models, captions), [nn.Identity(), *map(at_side, (112, 168, 280, 336))]
        aims, images = self.models.sums(words.away_from(self.models.images(clean)[words.owners])), noisy(clean)
        for _ in range(10):
            images = project(images + EPS / 4 * away(self.models, images, aims, views).sign(), clean)
        return images, words.away_from(self.models.images(images)[words.owners])

    def others(self, captions: list[str], count: int) -> list[tuple[Path, list[str]]]:
        rest = [item for item in self.corpus if item[1] != captions]
        return random.sample(rest, min(count, len(rest)))

    def embedding_of(self, path: Path) -> Tensor:
        if path not in self.embedded:
            self.embedded[path] = self.models.images(read_images([path]))[0]
        return self.embedded[path]

    def sadca(self, clean: Tensor, captions: Captions) -> tuple[Tensor, Captions]:
        models, words, crop = (
            self.models,
            WordSearch(self.models, captions),
            v2.RandomResizedCrop(224, (0.4, 0.8), antialias=False),
        )
        changes: list[Callable[[Tensor], Tensor]] = [
            lambda x: x.roll(random.randrange(224), random.choice([1, 2])),
            lambda x: x.flip(random.choice([[1], [2], [1, 2]])),
            lambda x: x * random.random(),
            lambda x: (x + torch.empty_like(x).uniform_(-16 / 255, 16 / 255)).clamp(0, 1),
        ]
        views = [nn.Identity(), *[lambda x: torch.stack([random.choice(changes)(crop(one)) for one in x])] * 9]

        def mixed(texts: Captions) -> Tensor:
            return models.sums(
                [[f"{a} {b}" for a, b in zip(own, random.sample(own, len(own)), strict=True)] for own in texts]
            )

        anchor, velocity = noisy(clean), torch.zeros_like(clean)
        for _ in range(5):
            velocity += unit_size(away(models, anchor, -models.sums(captions), views[:1]))
            anchor = project(anchor + EPS / 4 * velocity.sign(), clean)
        drawn = [self.others(texts, 20) for texts in captions for _ in texts]
        pulls = torch.stack([torch.stack([self.embedding_of(path) for path, _ in items]).mean(0) for items in drawn])
        guides = models.images(anchor)[words.owners] - 0.4 * pulls
        unrelated = 0.4 * models.sums([[random.choice(texts) for _, texts in self.others(own, 20)] for own in captions])
        images, velocity = clean, torch.zeros_like(clean)
        for _ in range(5):
            reworded, images = words.away_from(guides + models.images(images)[words.owners]), noisy(images)
            for _ in range(10):
                velocity += unit_size(away(models, images, mixed(captions) + mixed(reworded) - unrelated, views))
                images = project(images + EPS / 4 * velocity.sign(), clean)
        return images, reworded

    def vlp_attack(self, clean: Tensor, captions: Captions) -> tuple[Tensor, Captions]:
        models, soft, augment = self.models, SoftCaptions(self.models, captions), v2.RandAugment(1)
        anchors = []
        for image, texts in zip(clean, captions, strict=True):
            views = [augment(image) for _ in range(7) if random.random() < 0.75]
            ((path, unrelated),) = self.others(texts, 1)
            rows = models.images(torch.cat([torch.stack([image, *views]), read_images([path])]))
            anchors.append((rows.flip(0), models.texts([unrelated[0], *texts])))  # the unrelated one first

        def contrast(rows: Tensor, toward_first: Tensor) -> Tensor:
            return (rows @ toward_first.T / 0.25).log_softmax(-1)[..., 0].sum()

        def shrunk(image: Tensor) -> Tensor:
            side = random.randrange(201, 224)
            left, top = random.randint(0, 224 - side), random.randint(0, 224 - side)
            small = functional.interpolate(image[None], side, mode="bilinear")[0]
            return functional.pad(small, (left, 224 - side - left, top, 224 - side - top))

        images, velocity = clean, torch.zeros_like(clean)
        for step in range(10):
            leaf, views, chosen = images.detach().requires_grad_(), [], torch.empty(5, len(clean), dtype=torch.long)
            for i, image in enumerate(leaf):
                diverse = torch.rand(5) < 0.6
                if not diverse.all():
                    chosen[~diverse, i] = len(views)
                    views.append(image)
                chosen[diverse, i] = len(views) + torch.arange(int(diverse.sum()))
                views += [shrunk(image) for _ in range(diverse.sum())]
            embeddings = models.images(torch.stack(views))
            held = embeddings.detach().requires_grad_()
            for number, rows in enumerate(chosen, 5 * step + 1):
                text_rows, loss = soft.sample()
                for u, vs, (of_images, of_texts) in zip(held[rows], text_rows.split(soft.shape), anchors, strict=True):
                    loss = loss - 8 * (vs @ u).sum() + contrast(vs, of_images) / 2
                    loss = loss + len(vs) * (contrast(u, of_images) + contrast(u, of_texts) / 2)
                loss.backward()
                soft.step(number / 25)
            velocity += unit_size(torch.autograd.grad(embeddings, leaf, held.grad)[0])
            images = project(images + EPS / 10 * velocity.sign(), clean)
        return images, soft.texts()
