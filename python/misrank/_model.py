import operator
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from torch import Tensor

from misrank._callables import Adapter, WorkingAdapter, module_of
from misrank._native import core

Precision = Literal["auto", "fp32", "bf16", "int8-backward", "int8"]


def height_and_width(size: Any) -> tuple[int, ...]:
    sides = tuple(size) if isinstance(size, Iterable) else (size, size)
    if len(sides) != 2:
        raise core.InputError(f"image_size is {size}. Expected a side, (height, width) or None.")
    return tuple(map(operator.index, sides))


class Model:
    """A model made of your own functions.

    Images are float [N, 3, height, width] from 0 to 1, so normalisation belongs inside `encode_image` and
    `class_scores`. `encode_text` takes a list of strings. Each gives one row for each item: as a tensor, in a tuple, or
    in a transformers output.

    Files are squashed to `image_size`, a side or (height, width). With `resize`, their shorter side is resized to that
    and the centre is cropped. With no `image_size`, each keeps its own size.
    """

    def __init__(
        self,
        encode_image: Callable[[Tensor], object] | None = None,
        encode_text: Callable[[list[str]], object] | None = None,
        class_scores: Callable[[Tensor], object] | None = None,
        image_size: int | tuple[int, int] | None = None,
        *,
        resize: int | None = None,
        name: str | None = None,
    ) -> None:
        module = module_of(encode_image)
        self.name = name or ("model" if module is None else type(module).__name__)
        self.precision: Precision = "auto"
        self.device = "auto"
        functions = {"encode_image": encode_image, "encode_text": encode_text, "class_scores": class_scores}
        self._adapters = [
            None if given is None else Adapter(given, role, self.name) for role, given in functions.items()
        ]
        self._sizes = (None if image_size is None else height_and_width(image_size), resize)
        self._held = core.Model.wrap(self.name, *self._adapters, *self._sizes)

    @property
    def image_size(self) -> tuple[int, int] | None:
        size: tuple[int, int] | None = self._held.image_size
        return size

    def encode_image(self, images: Tensor) -> Tensor:
        """Unit rows, differentiable in the images."""
        return self._held.encode_image(images)

    def encode_text(self, texts: Sequence[str]) -> Tensor:
        """Unit rows."""
        return self._held.encode_text([texts] if isinstance(texts, str) else texts)

    def class_scores(self, images: Tensor) -> Tensor:
        return self._held.class_scores(images)

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """The token ids of each text. Only a model from `load` has them."""
        ids: list[list[int]] = self._held.tokenize([texts] if isinstance(texts, str) else texts)
        return ids

    def __repr__(self) -> str:
        return f"<misrank.Model {self.name}>"

    def _prepared(self) -> tuple[Any, list[WorkingAdapter]]:
        """The model for a whole attack or evaluation, and its adapters."""
        if not self._adapters:
            return self._held, []
        working = [None if adapter is None else WorkingAdapter(adapter) for adapter in self._adapters]
        return core.Model.wrap(self.name, *working, *self._sizes), list(filter(None, working))


def load(name: str | os.PathLike[str], precision: Precision = "auto", device: str = "auto") -> Model:
    """A Hugging Face name or a folder, run by misrank's own tuned code, on a GPU if there is one."""
    model = Model.__new__(Model)
    model.name, model.precision, model._adapters = os.fspath(name), precision, []
    model.device = device
    model._held = core.Model.load(model.name, precision, device)
    return model
