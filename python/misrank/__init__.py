"""Measures how easily retrieval models are fooled by small changes to a query."""

from misrank._attack import Adversarial, Attack
from misrank._model import Model, load
from misrank._native import core as _core
from misrank._own_attack import Batch, CountedModel
from misrank._results import Audit, Results, Sweep, Verification
from misrank._runs import attack, audit, embed, evaluate, import_run, listing, report, train, verify

InputError: type[ValueError] = _core.InputError
__version__: str = _core.version
__all__ = [
    "Adversarial",
    "Attack",
    "Audit",
    "Batch",
    "CountedModel",
    "InputError",
    "Model",
    "Results",
    "Sweep",
    "Verification",
    "attack",
    "audit",
    "embed",
    "evaluate",
    "import_run",
    "listing",
    "load",
    "report",
    "train",
    "verify",
]
