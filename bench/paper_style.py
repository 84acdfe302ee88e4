"""misrank's `sga` and `vlp-attack`, written as the papers' code is: fp32, trainable weights, one sentence at a time."""

import itertools
import math
import random
from pathlib import Path

import torch
import transformers as hf
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torchvision.transforms import RandAugment
from torchvision.transforms.functional import to_tensor

Attacked = tuple[Tensor, list[list[str]]]  # the first `count` images, and their captions

COMMON = "a an the with at of that is to its and on in it as her for beside under before between behind"
FUNCTION_WORDS = set(COMMON.split())


class Siglip:
    def __init__(self, name: str) -> None:
        self.model = hf.SiglipModel.from_pretrained(name)
        self.tokenizer = hf.AutoTokenizer.from_pretrained(name)

    def read(self, path: Path) -> Tensor:
        return to_tensor(Image.open(path).convert("RGB").resize((224, 224), Image.Resampling.BICUBIC))[None]

    def ids(self, texts: list[str]) -> Tensor:
        return self.tokenizer(texts, padding="max_length", max_length=64, return_tensors="pt").input_ids

    def images(self, pixels: Tensor) -> Tensor:
        return functional.normalize(self.model.vision_model(pixels * 2 - 1).pooler_output)

    def texts(self, texts: list[str]) -> Tensor:
        return functional.normalize(self.model.text_model(self.ids(texts)).pooler_output)

    def vectors(self, vectors: Tensor) -> Tensor:
        tower = self.model.text_model
        states = tower.encoder(inputs_embeds=tower.embeddings(inputs_embeds=vectors[None])).last_hidden_state
        return functional.normalize(tower.head(tower.final_layer_norm(states)[:, -1]))[0]


def project(images: Tensor, clean: Tensor, eps: float) -> Tensor:
    return images.detach().clamp(clean - eps, clean + eps).clamp(0, 1)


class Sga:
    def __init__(self, surrogate: Siglip) -> None:
        self.surrogate = surrogate
        self.masked = hf.BertForMaskedLM.from_pretrained("google-bert/bert-base-uncased")
        self.tokenizer = hf.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")

    def reword(self, caption: str, guide: Tensor) -> str:
        words = caption.lower().removesuffix(" .").split()

        def replaced(place: int, word: str) -> str:
            return " ".join([*words[:place], word, *words[place + 1 :]])

        tokens = self.tokenizer(" ".join(words), padding="max_length", max_length=30, return_tensors="pt")
        logits, predictions = self.masked(**tokens).logits[0].topk(10)
        starts = [0, *itertools.accumulate(len(self.tokenizer.tokenize(word)) for word in words)]
        clean = self.surrogate.texts([caption]).softmax(1)
        masked = self.surrogate.texts([replaced(place, "[UNK]") for place in range(len(words))])
        importance = functional.kl_div(masked.log_softmax(1), clean.expand_as(masked), reduction="none").sum(1)
        for place in importance.argsort(descending=True).tolist():
            if words[place] in FUNCTION_WORDS:
                continue
            offered = self.tokenizer.convert_ids_to_tokens(predictions[starts[place]][logits[starts[place]] >= 0.3])
            candidates = [word for word in offered if word.isalnum() and word not in {words[place], *FUNCTION_WORDS}]
            trials = [replaced(place, word) for word in [words[place], *candidates]]
            if best := int((self.surrogate.texts(trials) @ guide).argmin()):
                return trials[best]
        return caption

    def __call__(self, clean: Tensor, captions: list[list[str]], eps: float, count: int) -> Attacked:
        clean, captions = clean[:count], captions[:count]

        def reword_all(images: Tensor) -> list[list[str]]:
            with torch.no_grad():
                guides = self.surrogate.images(images)
            return [[self.reword(text, guide) for text in texts] for texts, guide in zip(captions, guides, strict=True)]

        def rescaled(images: Tensor, side: int) -> Tensor:
            noisy = functional.interpolate(images + 0.05 * torch.randn_like(images), side, mode="bicubic")
            return functional.interpolate(noisy.clamp(0, 1), 224, mode="bicubic")

        reworded = reword_all(clean)
        with torch.no_grad():
            aims = torch.stack([self.surrogate.texts(texts).sum(0) for texts in reworded])
        images = project(clean + eps * (2 * torch.rand_like(clean) - 1), clean, eps)
        for _ in range(10):
            views = [images.requires_grad_(), *(rescaled(images, side) for side in (112, 168, 280, 336))]
            self.surrogate.model.zero_grad()
            (-(self.surrogate.images(torch.cat(views)) * aims.repeat(5, 1)).sum()).backward()
            images = project(images + eps / 4 * images.grad.sign(), clean, eps)
        return images, reword_all(images)


def contrast(embedding: Tensor, toward: Tensor, away: Tensor) -> Tensor:
    return (torch.cat([toward[None], away]) @ embedding / 0.25).log_softmax(0)[0]


class SoftCaption:
    """Logits over the words that are one token for both models, at each such word of a caption."""

    def __init__(self, attack: "VlpAttack", caption: str) -> None:
        self.attack, self.words = attack, caption.lower().removesuffix(" .").split()
        self.ids = attack.surrogate.ids([caption])[0]
        self.language_ids = torch.tensor(attack.tokenizer.encode(f"<|endoftext|> {caption.lower()}"))
        self.open = [place for place, word in enumerate(self.words) if word in attack.words]
        before = [" ".join(self.words[:place]) for place in self.open]
        self.rows = [len(attack.surrogate.tokenizer.tokenize(text)) if text else 0 for text in before]
        self.language_rows = [1 + len(attack.tokenizer.encode(f" {text}".rstrip())) for text in before]
        self.originals = torch.tensor([attack.words.index(self.words[place]) for place in self.open])
        self.logits = (13.0 * functional.one_hot(self.originals, len(attack.words))).requires_grad_()
        self.optimizer = torch.optim.RMSprop([self.logits], lr=0.3, momentum=0.6, maximize=True)
        self.kept = torch.arange(len(self.open))
        with torch.no_grad():
            self.states = functional.normalize(attack.language.transformer(self.language_ids[None])[0][0, 1:])

    def sample(self) -> tuple[Tensor, Tensor]:
        """The surrogate's embedding of a soft sample, and its similarity less its surprise."""
        attack, weights = self.attack, functional.gumbel_softmax(self.logits[self.kept])

        def vectors(table: Tensor, ids: Tensor, rows: list[int], bridge: Tensor) -> Tensor:
            return table[ids].index_copy(0, torch.tensor(rows)[self.kept], weights @ table[bridge])

        table = attack.surrogate.model.text_model.embeddings.token_embedding.weight.detach()
        embedding = attack.surrogate.vectors(vectors(table, self.ids, self.rows, attack.surrogate_ids))
        table = attack.language.transformer.wte.weight.detach()
        mixed = vectors(table, self.language_ids, self.language_rows, attack.language_ids)
        states = attack.language.transformer(inputs_embeds=mixed[None])[0][0]
        predictions = attack.language.lm_head(states[:-1]).log_softmax(1)
        rows = torch.tensor(self.language_rows)[self.kept] - 1
        hard = predictions.gather(1, self.language_ids[1:, None])[:, 0]
        likelihoods = hard.index_copy(0, rows, (predictions[rows][:, attack.language_ids] * weights).sum(1))
        return embedding, (self.states @ functional.normalize(states[1:]).T).amax(1).mean() + likelihoods.mean()

    def narrow(self, progress: float) -> None:
        logits, originals = self.logits.detach()[self.kept], self.originals[self.kept, None]
        margins = logits.scatter(1, originals, -math.inf).amax(1) - logits.gather(1, originals)[:, 0]
        self.kept = self.kept[margins.topk(1 + math.ceil((len(self.open) - 1) * max(1 - progress, 0))).indices]

    def text(self) -> str:
        changes = {self.open[slot]: self.attack.words[self.logits[slot].argmax()] for slot in self.kept}
        return " ".join(changes.get(place, word) for place, word in enumerate(self.words))


class VlpAttack:
    def __init__(self, surrogate: Siglip) -> None:
        self.surrogate = surrogate
        self.language = hf.GPT2LMHeadModel.from_pretrained("openai-community/gpt2")
        self.tokenizer = hf.AutoTokenizer.from_pretrained("openai-community/gpt2")
        ours, theirs = surrogate.tokenizer.get_vocab(), self.tokenizer.get_vocab()
        self.words = [
            piece[1:] for piece in ours if piece[0] == "▁" and piece[1:].isalpha() and f"Ġ{piece[1:]}" in theirs
        ]
        self.surrogate_ids = torch.tensor([ours[f"▁{word}"] for word in self.words])
        self.language_ids = torch.tensor([theirs[f"Ġ{word}"] for word in self.words])

    def attack(
        self, clean: Tensor, captions: list[str], other: Tensor, other_caption: str, eps: float
    ) -> tuple[Tensor, list[str]]:
        with torch.no_grad():
            views = [RandAugment()((255 * clean).byte()) / 255 for _ in range(7)]
            anchors, texts = self.surrogate.images(torch.cat([clean, *views])), self.surrogate.texts(captions)
            other_image, other_text = self.surrogate.images(other[None])[0], self.surrogate.texts([other_caption])[0]
        soft = [SoftCaption(self, caption) for caption in captions]
        images, velocity = clean.clone(), torch.zeros_like(clean)
        for number in range(1, 51):
            view = images.requires_grad_()
            if random.random() < 0.6:
                side = random.randrange(201, 224)
                left, top = random.randint(0, 224 - side), random.randint(0, 224 - side)
                view = functional.interpolate(view, side, mode="bilinear")
                view = functional.pad(view, (left, 224 - side - left, top, 224 - side - top))
            u = self.surrogate.images(view)[0]
            loss = len(soft) * (contrast(u, other_image, anchors) + contrast(u, other_text, texts) / 2)
            for caption in soft:
                caption.optimizer.zero_grad()
                v, naturalness = caption.sample()
                loss = loss - 8 * u @ v + naturalness + contrast(v, other_image, anchors) / 2
            self.surrogate.model.zero_grad()
            self.language.zero_grad()
            loss.backward()
            for caption in soft:
                caption.optimizer.step()
                caption.narrow(number / 25)
            if number % 5 == 0:
                velocity += images.grad / images.grad.abs().mean()
                images = project(images + eps / 10 * velocity.sign(), clean, eps)
        return images, [caption.text() for caption in soft]

    def __call__(self, clean: Tensor, captions: list[list[str]], eps: float, count: int) -> Attacked:
        done = [self.attack(clean[i, None], captions[i], clean[i - 1], captions[i - 1][0], eps) for i in range(count)]
        return torch.cat([images for images, _ in done]), [texts for _, texts in done]
