"""Keyword arguments, which are the command line's options with underscores for hyphens."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from misrank import _own_attack, _sequence
from misrank._callables import WorkingAdapter
from misrank._model import Model, Precision
from misrank._native import core

Path = str | os.PathLike[str]
OneModel = Model | Path
Models = OneModel | Sequence[OneModel]
Data = Path | _sequence.Examples
FLAGS = ("overwrite", "gradcam", "flatness", "skip_bad", "quick")


class MachineOptions(TypedDict, total=False):
    precision: Precision | None
    device: str | None
    threads: int | None
    batch: int | None


class ReportOptions(MachineOptions, total=False):
    config: Path | None
    gradcam: bool
    flatness: bool
    sample: int | None
    model: Models | None
    overwrite: bool


class DataOptions(MachineOptions, total=False):
    config: Path | None
    images: Path | None
    split: str | None
    protocol: str | None
    skip_bad: bool


class QueryOptions(DataOptions, total=False):
    limit: int | None
    sample: int | None
    seed: int | None
    false_match_rate: float | str | None
    gallery_embeddings: Path | Sequence[Path] | None


class AuditOptions(QueryOptions, total=False):
    eps: float | str | Sequence[float | str] | None
    defence: str | Sequence[str] | None
    fail_under: Mapping[str, float] | str | Sequence[str] | None
    baseline: Path | None
    max_regression: Mapping[str, float] | str | Sequence[str] | None
    quick: bool
    overwrite: bool


class ScoringOptions(QueryOptions, total=False):
    gallery: Literal["attacked", "relevant", "clean"] | None
    target_defence: str | None


class TrainingOptions(DataOptions, total=False):
    epochs: int | None
    adversarial: Literal["odfa", "fare"] | None
    eps: float | str | None
    alpha: float | str | None
    steps: int | None
    set: Mapping[str, float | str] | None
    seed: int | None
    overwrite: bool


class CraftingOptions(MachineOptions, total=False):
    eps: float | str | None
    alpha: float | str | None
    steps: int | None
    max_words: int | str | None
    passes: int | None
    defence: str | None
    set: Mapping[str, float | str] | None
    seed: int | None
    fluency_model: OneModel | None
    masked_model: OneModel | None


class AttackOptions(ScoringOptions, CraftingOptions, total=False):
    target: Models | None
    canvas: Literal["model", "native"] | None
    max_side: int | None
    text_views: Path | None
    similarity_model: OneModel | None
    overwrite: bool


class ImportOptions(ScoringOptions, total=False):
    eps: float | str | None
    captions: Path | None
    max_words: int | str | None
    clean: Path | None
    model: Models | None
    target: Models | None
    similarity_model: OneModel | None
    fluency_model: OneModel | None
    overwrite: bool


def _each(value: Any) -> list[Any]:
    """A list, a tuple or a range stands for a repeated option."""
    return list(value) if isinstance(value, list | tuple | range) else [value]


class NamedModels:
    """Gives each model object a name of its own, by which the options refer to it."""

    def __init__(self) -> None:
        self.named: dict[str, Model] = {}
        self.adapters: list[WorkingAdapter] = []  # of those that have been opened

    def name(self, model: OneModel) -> str:
        if isinstance(model, str | os.PathLike):
            return os.fspath(model)
        if not isinstance(model, Model):
            raise core.InputError(
                f"Expected a model's name or a misrank.Model, and got {type(model).__name__}. Wrap a module as "
                "misrank.Model(encode_image=module, image_size=224)."
            )
        name = model.name
        while self.named.setdefault(name, model) is not model:
            name = f"{model.name} {len(self.named) + 1}"
        return name

    def find(self, name: str) -> Any:
        if name not in self.named:
            return None
        held, adapters = self.named[name]._prepared()
        self.adapters += adapters
        return held

    def shared(self, option: str, given: str | None) -> str | None:
        """A loaded model keeps the precision and the device that it was loaded with."""
        wanted = {given, *(getattr(model, option) for model in self.named.values())} - {None, "auto"}
        if len(wanted) > 1:
            raise core.InputError(f"The models and the call ask for different {option}s. Use one.")
        return wanted.pop() if wanted else None


def prepare(
    command: str, allowed: type, options: Mapping[str, Any], models: NamedModels | None = None, **arguments: Any
) -> Any:
    """`allowed` declares the `options` that this call takes."""
    if unknown := options.keys() - allowed.__annotations__.keys():
        raise TypeError(f"Unexpected argument {min(unknown)}. The options are {', '.join(allowed.__annotations__)}.")
    values = {key: value for key, value in {**options, **arguments}.items() if value is not None}

    models = models or NamedModels()
    for key in ("model", "target", "similarity_model", "fluency_model", "masked_model"):
        values[key] = [models.name(model) for model in _each(values.get(key, []))]
    for key in ("precision", "device"):
        values[key] = models.shared(key, values.get(key)) or []
    values["set"] = [
        f"{key}={str(one).lower() if isinstance(one, bool) else one}"
        for key, value in values.get("set", {}).items()
        for one in _each(value)
    ]

    for key in ("fail_under", "max_regression"):
        if isinstance(limits := values.get(key), Mapping):
            values[key] = [f"{metric}={limit}" for metric, limit in limits.items()]

    sequence = None
    if not isinstance(data := values.get("data", ""), str | os.PathLike):
        if (
            isinstance(data, Mapping)
            or hasattr(data, "iloc")
            or not hasattr(data, "__len__")
            or not hasattr(data, "__getitem__")
        ):
            raise core.InputError(
                f"data is {type(data).__name__}. Expected a path, or a sequence such as a list, "
                "a data set or a DataFrame's to_dict('records')."
            )
        sequence, values["data"] = (len(data), functools.partial(_sequence.example, data)), "a sequence"
    attacks = _each(values.get("attack", []))
    own = [_own_attack.declare(attack) for attack in attacks if callable(attack)]
    values["attack"] = [_own_attack.name_of(attack) if callable(attack) else attack for attack in attacks]

    folders = [os.path.join(".", folder) for folder in _each(values.pop("folders", []))]  # so that none is an option
    flags = [f"--{flag.replace('_', '-')}={bool(values.pop(flag))}".lower() for flag in FLAGS if flag in values]
    words = [command, *folders, *flags]
    for key, value in values.items():
        for one in _each(value):
            words += ["--" + key.replace("_", "-"), os.fspath(one) if isinstance(one, os.PathLike) else str(one)]
    return core.Options(words, models.find, sequence, own)
