"""The results document, with names. docs/results.md says what each field means."""

import copy
import html
import json
import math
from dataclasses import dataclass, field
from typing import Any, Self

from misrank._native import core

CONDITIONS = ("clean", "unperturbed", "attacked", "images_only", "captions_only", "drop")
ABOUT = ("model", "role", "defence", "task", "protocol", "queries")


class _ByKey:
    def __getitem__(self, key: str) -> Any:
        """A field by its name in the document, such as "recall@1"."""
        return vars(self)[key.replace("@", "_at_")]


def _named(values: dict[str, Any]) -> dict[str, Any]:
    return {key.replace("@", "_at_"): value for key, value in values.items()}


@dataclass(frozen=True)
class Metrics(_ByKey):
    """Entailment and classification have `accuracy`, and NaN for the scores of a search."""

    recall_at_1: float = math.nan
    recall_at_5: float = math.nan
    recall_at_10: float = math.nan
    map: float = math.nan
    map_plain: float = math.nan
    median_rank: float | None = None
    accuracy: float | None = None
    accuracy_at_5: float | None = None
    precision_at_1: float | None = None
    precision_at_5: float | None = None
    precision_at_10: float | None = None
    detected: float | None = None


@dataclass(frozen=True)
class Rate(_ByKey):
    rate: float | None
    of: int
    low: float
    high: float


NO_TRIALS = Rate(None, 0, 0, 100)


@dataclass(frozen=True)
class Success(_ByKey):
    recall_at_1: Rate = NO_TRIALS
    recall_at_5: Rate = NO_TRIALS
    recall_at_10: Rate = NO_TRIALS
    accuracy: Rate = NO_TRIALS
    accuracy_at_5: Rate = NO_TRIALS
    detected: Rate = NO_TRIALS


@dataclass(frozen=True)
class Score(_ByKey):
    """One model on one task."""

    model: str
    role: str
    precision: str
    task: str
    queries: int
    queries_without_answer: int
    gallery: int
    clean: Metrics
    gallery_attacked: bool = False
    unperturbed: Metrics | None = None
    attacked: Metrics | None = None
    images_only: Metrics | None = None
    captions_only: Metrics | None = None
    drop: Metrics | None = None
    success: Success | None = None
    reranked: int = 0
    protocol: str | None = None
    target_defence: str | None = None
    threshold: float | None = None
    false_match_rate: float | None = None
    mean_cosine: float | None = None
    defence: str | None = None
    precision_by_recall: dict[str, list[float]] | None = None
    interval: dict[str, dict[str, float]] | None = None
    captions_cut: int = 0
    gallery_mode: str | None = None
    # Only an audit has these.
    attacks: list[dict[str, Any]] | None = None
    lost: list[dict[str, Any]] | None = None
    short_name: str | None = None
    comparisons: list[dict[str, Any]] | None = None

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {name: Metrics(**_named(entry[name])) for name in CONDITIONS if name in entry}
        if "success" in entry:
            parts["success"] = Success(**{key: Rate(**rate) for key, rate in _named(entry["success"]).items()})
        return cls(**entry | parts)


@dataclass(frozen=True)
class Budget(_ByKey):
    eps: int
    largest_change: int
    max_words: str
    most_words_changed: int


@dataclass(frozen=True)
class CaptionQuality(_ByKey):
    similarity: float
    words_changed: float
    perplexity: float
    clean_perplexity: float
    judges: list[str]


@dataclass(frozen=True)
class Cost(_ByKey):
    image_forward: int
    image_backward: int
    text_forward: int
    text_backward: int
    clean_forward: int
    seconds: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Finding(_ByKey):
    kind: str
    message: str
    model: str | None = None


@dataclass(frozen=True, repr=False)
class Results:
    scores: list[Score]
    budget: Budget | None
    captions: CaptionQuality | None
    cost: Cost | None
    findings: list[Finding]
    _document: dict[str, Any]

    @classmethod
    def from_dict(cls, document: dict[str, Any]) -> Self:
        """From `to_dict()`, or from a run's results.json."""

        def part(key: str, kind: type) -> Any:
            return kind(**document[key]) if document.get(key) else None

        scores = [Score.from_dict(entry) for entry in document["scores"]]
        findings = [Finding(**finding) for finding in document.get("findings", [])]
        return cls(
            scores, part("budget", Budget), part("captions", CaptionQuality), part("cost", Cost), findings, document
        )

    @property
    def name(self) -> str:
        """What sets it apart in a sweep, such as "attack=sga,eps=4". It is also its folder's name."""
        return str(self._document.get("run", {}).get("name", ""))

    @property
    def skipped(self) -> list[str]:
        """The problem with each image that `skip_bad` left out."""
        return list(self._document.get("skipped", []))

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        return copy.deepcopy(self._document)

    def rows(self) -> list[dict[str, Any]]:
        """One flat row for each model, task and condition, for `pandas.DataFrame`."""
        rows = []
        for entry in self._document["scores"]:
            about = {key: entry[key] for key in ABOUT if key in entry}
            for condition in filter(entry.__contains__, CONDITIONS):
                rows.append(about | {"condition": condition} | entry[condition])
                if condition == "attacked":
                    name, score = ("success", "accuracy") if "accuracy" in entry["clean"] else ("success@1", "recall@1")
                    rate = entry["success"][score]
                    rows[-1] |= {name + ("" if key == "rate" else f"_{key}"): value for key, value in rate.items()}
                    if "mean_cosine" in entry:
                        rows[-1]["mean_cosine"] = entry["mean_cosine"]
        return rows

    def __repr__(self) -> str:
        return str(core.format_results(json.dumps(self._document)))

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


class Sweep(list[Results]):
    """The results of each combination of repeated options."""

    def to_dict(self) -> list[dict[str, Any]]:
        """The array that `--json` prints."""
        return [results.to_dict() for results in self]

    def rows(self) -> list[dict[str, Any]]:
        return [{"run": results.name} | row for results in self for row in results.rows()]

    def __repr__(self) -> str:
        return str(core.format_results(json.dumps(self.to_dict())))

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


class Audit(Sweep):
    """The results at each budget, from the smallest."""

    @property
    def findings(self) -> list[Finding]:
        return self[0].findings

    @property
    def failures(self) -> list[str]:
        """Why `fail_under` or `max_regression` was not met."""
        return list(self[0].to_dict().get("gate", {}).get("failures", []))

    @property
    def passed(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        """So that `assert misrank.audit(...)` can fail."""
        return self.passed

    def rows(self) -> list[dict[str, Any]]:
        return [{"eps": results.to_dict()["budget"]["eps"]} | row for results in self for row in results.rows()]


@dataclass(frozen=True)
class Verification:
    problems: list[str]
    summary: str

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok
