"""The command line's commands."""

import json
import os
from collections.abc import Sequence
from typing import Any, Literal, Unpack, overload

from misrank._native import core
from misrank._options import (
    AttackOptions,
    AuditOptions,
    Data,
    DataOptions,
    ImportOptions,
    Models,
    OneModel,
    Path,
    ReportOptions,
    ScoringOptions,
    TrainingOptions,
    prepare,
)
from misrank._own_attack import AttackFunction
from misrank._results import Audit, Results, Sweep, Verification


@overload
def attack(
    model: Models, data: Data, attack: str | AttackFunction, out: Path, **options: Unpack[AttackOptions]
) -> Results: ...
@overload
def attack(
    model: Models | None = None,
    data: Data | None = None,
    attack: str | AttackFunction | Sequence[str | AttackFunction] | None = None,
    out: Path | None = None,
    **options: Any,
) -> Results | Sweep: ...
def attack(model: Any = None, data: Any = None, attack: Any = None, out: Any = None, **options: Any) -> Results | Sweep:
    """Attacks the data's queries on `model`, saves them in `out`, and scores them on it and on each `target`.

    The same call again continues an interrupted run. Lists for `attack`, `eps`, `steps`, `seed`, `defence` or values
    of `set` run every combination, and give a `Sweep`. What is left out may come from `config`.
    """
    prepared = prepare("attack", AttackOptions, options, model=model, data=data, attack=attack, out=out)
    document = json.loads(core.attack(prepared))
    return Sweep(map(Results.from_dict, document)) if isinstance(document, list) else Results.from_dict(document)


def audit(
    model: Models | None = None, data: Data | None = None, out: Path | None = None, **options: Unpack[AuditOptions]
) -> Audit:
    """Runs the standard suite on each model, and gives the worst case for each query at each budget.

    The same call again continues an interrupted audit. With `fail_under`, or with `baseline` and `max_regression`, the
    result's `passed` is the verdict.
    """
    prepared = prepare("audit", AuditOptions, options, model=model, data=data, out=out)
    return Audit(map(Results.from_dict, json.loads(core.audit(prepared))))


def evaluate(
    model: Models | None = None, data: Data | None = None, run: Path | None = None, **options: Unpack[ScoringOptions]
) -> Results:
    """Clean scores on `data`, or the scores of a saved `run`."""
    prepared = prepare("eval", ScoringOptions, options, model=model, data=data, run=run)
    return Results.from_dict(json.loads(core.evaluate(prepared)))


def import_run(
    data: Data | None = None, attacked: Path | None = None, out: Path | None = None, **options: Unpack[ImportOptions]
) -> Results:
    """Makes a run of another tool's images and captions, and scores it on `model` and on each `target`."""
    prepared = prepare("import", ImportOptions, options, data=data, attacked=attacked, out=out)
    return Results.from_dict(json.loads(core.import_run(prepared)))


def embed(
    model: OneModel | None = None,
    data: Data | None = None,
    out: Path | None = None,
    overwrite: bool | None = None,
    **options: Unpack[DataOptions],
) -> None:
    """Writes the tensors `images` and `captions` to a .safetensors file."""
    core.embed(prepare("embed", DataOptions, options, model=model, data=data, out=out, overwrite=overwrite))


def train(
    model: Path | None = None, data: Data | None = None, out: Path | None = None, **options: Unpack[TrainingOptions]
) -> dict[str, Any]:
    """Trains `model` into the folder `out`, which `load` and `model=` then take. Returns its training.json."""
    prepared = prepare("train", TrainingOptions, options, model=model, data=data, out=out)
    record: dict[str, Any] = json.loads(core.train(prepared))
    return record


def report(runs: Path | Sequence[Path], out: Path | None = None, **options: Unpack[ReportOptions]) -> None:
    """Writes an HTML page of runs, sweeps and audits, or their tables if `out` ends in .csv, .md or .tex.

    For `flatness`, give your own models again as `model`.
    """
    core.report(prepare("report", ReportOptions, options, folders=runs, out=out))


def verify(run: Path) -> Verification:
    """Rechecks a run's or an audit's files, hashes and budgets. The result is true if nothing is wrong."""
    problems, summary = core.verify(os.fspath(run))
    return Verification(problems, "" if problems else summary)


def listing(topic: Literal["attacks", "models", "datasets", "defences", "recipes"]) -> str:
    """What `misrank list` prints."""
    return str(core.listing(topic))
