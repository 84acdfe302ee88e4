"""The two ways in which the peer changes captions."""

import itertools
import math
from collections.abc import Callable

import torch
from peer_models import Captions, Models, hub_file, words_of
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional

Loss = Callable[[int, Tensor], Tensor]  # of a caption's number, and the embeddings of its trials

FUNCTION_WORDS = set(
    "a an the with at of that is to its and on in it as her for beside under before between behind something "  # noqa: SIM905
    "this his their he she they by from into over up down out are was".split()
)


def divergence(clean: Tensor, trials: Tensor) -> Tensor:
    reference = clean.double().log_softmax(-1)
    return (reference.exp() * (reference - trials.double().log_softmax(-1))).sum(-1)


class WordSearch:
    def __init__(self, models: Models, captions: Captions) -> None:
        self.models, self.shape = models, [len(texts) for texts in captions]
        self.owners = torch.arange(len(captions)).repeat_interleave(torch.tensor(self.shape))
        self.captions = [text for texts in captions for text in texts]
        self.words = list(map(words_of, self.captions))
        self.choices = self.candidates()
        self.clean = models.texts(self.captions)
        masked = [[self.replaced(i, place, "[UNK]") for place in own] for i, own in enumerate(self.choices)]
        models.texts([text for texts in masked for text in texts])
        self.order = [
            [list(own)[i] for i in divergence(clean, models.texts(texts)).argsort(descending=True)] if own else []
            for own, clean, texts in zip(self.choices, self.clean, masked, strict=True)
        ]

    def replaced(self, number: int, place: int, word: str) -> str:
        return " ".join([*self.words[number][:place], word, *self.words[number][place + 1 :]])

    def candidates(self) -> list[dict[int, list[str]]]:
        bert, tokenizer = self.models["bert"], Tokenizer.from_file(hub_file("bert", "tokenizer.json"))
        encoded = tokenizer.encode_batch(self.words, is_pretokenized=True)
        ids = nn.utils.rnn.pad_sequence([torch.tensor(one.ids[:-1]) for one in encoded], batch_first=True)
        states = bert.transformer(bert.tokens(ids), (ids > 0)[:, None, None])
        best = functional.linear(bert.norm(functional.gelu(bert.dense(states))), bert.tokens.weight, bert.bias).topk(10)
        found: list[dict[int, list[str]]] = [{} for _ in encoded]
        for i, (one, words) in enumerate(zip(encoded, self.words, strict=True)):
            for place, word in enumerate(words):
                row = one.word_ids.index(place) - 1
                likely = best.indices[i, row][best.values[i, row] >= 0.3].tolist()
                offered = (tokenizer.id_to_token(number) or "" for number in likely)
                usable = [new for new in offered if new.isalnum() and new != word and new not in FUNCTION_WORDS]
                if usable and word not in FUNCTION_WORDS:
                    found[i][place] = usable
        return found

    def search(self, loss: Loss) -> Captions:
        chosen, undecided = list(self.captions), set(range(len(self.captions)))
        for turn in range(max(map(len, self.order))):
            places = {i: self.order[i][turn] for i in undecided if turn < len(self.order[i])}
            trials = {
                i: [self.captions[i], *(self.replaced(i, place, word) for word in self.choices[i][place])]
                for i, place in places.items()
            }
            if trials:
                self.models.texts([text for texts in trials.values() for text in texts])
            for i, texts in trials.items():
                if best := int(loss(i, self.models.texts(texts)).argmax()):
                    chosen[i] = texts[best]
                    undecided.remove(i)
        return [
            chosen[end - count : end] for end, count in zip(itertools.accumulate(self.shape), self.shape, strict=True)
        ]

    def away_from(self, guides: Tensor) -> Captions:
        return self.search(lambda i, trials: -trials @ guides[i])


class SoftCaptions:
    """Logits over the words that are one token for SigLIP and for GPT-2, at each such word of a batch's captions."""

    def __init__(self, models: Models, captions: Captions) -> None:
        self.models, self.shape = models, [len(texts) for texts in captions]
        self.tower, self.language = models["siglip text"], models["gpt2"]
        tokenizer = Tokenizer.from_file(hub_file("gpt2", "tokenizer.json"))
        theirs, pieces = tokenizer.get_vocab(), models.pieces.id_to_piece(list(range(32000)))
        shared = {
            piece[1:]: i
            for i, piece in enumerate(pieces)
            if piece[0] == "▁" and piece[1:].isalpha() and f"Ġ{piece[1:]}" in theirs
        }
        self.vocabulary, self.language_ids = list(shared), torch.tensor([theirs[f"Ġ{word}"] for word in shared])
        self.tables = self.tower.tokens.weight[list(shared.values())], self.language.tokens.weight[self.language_ids]

        self.words = [words_of(text) for texts in captions for text in texts]
        self.ids = models.ids([" ".join(words) for words in self.words])
        rows = [torch.tensor([50256, *tokenizer.encode(" " + " ".join(words)).ids]) for words in self.words]
        self.read = nn.utils.rnn.pad_sequence(rows, batch_first=True)
        self.real = (self.read > 0)[:, 1:]
        # Each is a caption, a word's place in it, that word's row for each model, and its number in the vocabulary.
        slots = [
            (
                i,
                place,
                len(models.pieces.encode(before)),
                1 + len(tokenizer.encode(f" {before}".rstrip())),
                self.vocabulary.index(word),
            )
            for i, words in enumerate(self.words)
            for place, word in enumerate(words)
            if word in shared
            for before in [" ".join(words[:place])]
        ]
        self.slots = torch.tensor(slots)
        self.openings = self.slots[:, 0].bincount().tolist()
        self.logits = (13.0 * functional.one_hot(self.slots[:, 4], len(shared))).requires_grad_()
        self.squares, self.velocity = torch.zeros_like(self.logits), torch.zeros_like(self.logits)
        self.clean = functional.normalize(
            self.language.transformer(self.language.tokens(self.read))[:, 1:].float(), dim=2
        )

    def sample(self) -> tuple[Tensor, Tensor]:
        """SigLIP's embeddings of a soft sample, and its similarity less its surprise."""
        weights, (captions, _, rows, language_rows, _) = functional.gumbel_softmax(self.logits), self.slots.T
        self.models.text_count += len(self.ids)
        mixed = [weights.to(table.dtype) @ table for table in self.tables]
        embeddings = self.tower.summarize(self.tower.tokens(self.ids).index_put((captions, rows), mixed[0]))
        states = self.language.transformer(
            self.language.tokens(self.read).index_put((captions, language_rows), mixed[1])
        )
        predictions = functional.linear(states[:, :-1][self.real], self.language.tokens.weight).float().log_softmax(1)
        opened = (self.real.flatten().cumsum(0) - 1).view(self.real.shape)[captions, language_rows - 1]
        likelihoods = predictions.gather(1, self.read[:, 1:][self.real][:, None])[:, 0]
        soft = (predictions.index_select(0, opened).index_select(1, self.language_ids) * weights).sum(1)
        cosines = self.clean @ functional.normalize(states[:, 1:].float(), dim=2).mT
        terms = (
            likelihoods.index_copy(0, opened, soft) + cosines.masked_fill(~self.real[:, None], -1).amax(2)[self.real]
        )
        return functional.normalize(embeddings.float()), terms @ (self.real / self.real.sum(1, keepdim=True))[self.real]

    def step(self, progress: float) -> None:
        """RMSProp, and then the weakest open words return to their originals."""
        slope, originals = self.logits.grad, self.slots[:, 4:]
        self.squares.mul_(0.99).addcmul_(slope, slope, value=0.01)
        logits = self.logits.detach() + 0.3 * self.velocity.mul_(0.6).addcdiv_(slope, self.squares.sqrt() + 1e-8)
        margins = logits.scatter(1, originals, -math.inf).amax(1) - logits.gather(1, originals)[:, 0]
        counts = [1 + math.ceil((count - 1) * max(1 - progress, 0)) for count in self.openings]
        kept = torch.cat(
            [margins.where(self.slots[:, 0] == i, -math.inf).topk(n).indices for i, n in enumerate(counts)]
        )
        self.slots, self.squares, self.velocity = self.slots[kept], self.squares[kept], self.velocity[kept]
        self.logits = logits[kept].requires_grad_()

    def texts(self) -> Captions:
        for (caption, place, *_), word in zip(self.slots.tolist(), self.logits.argmax(1), strict=True):
            self.words[caption][place] = self.vocabulary[word]
        joined = iter(map(" ".join, self.words))
        return [list(itertools.islice(joined, count)) for count in self.shape]
