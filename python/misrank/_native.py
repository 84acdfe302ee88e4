"""The compiled module, loaded only after the torch that it was built against."""

from importlib import import_module
from typing import Any

import torch
from _misrank_launcher import torch_mismatch

if problem := torch_mismatch(torch.__version__):
    raise ImportError(problem)

core: Any = import_module("misrank._core")
