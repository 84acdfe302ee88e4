"""The command line, for models given as file.py:factory."""

import contextlib
import runpy
import sys
from pathlib import Path
from typing import Any

from misrank._model import Model
from misrank._native import core


def find_model(name: str) -> Any:
    file, separator, factory = name.rpartition(".py:")
    if not separator:
        return None
    path = Path(file + ".py")
    if not path.is_file():
        raise core.InputError(f"{name}: there is no file {path}. Check the path.")
    sys.path.insert(0, str(path.resolve().parent))  # as when it is run as a script
    make = runpy.run_path(str(path), run_name=path.stem).get(factory)
    if not callable(make):
        raise core.InputError(f"{name}: {path} has no function {factory}. Name one that returns a misrank.Model.")
    model = make()
    if not isinstance(model, Model):
        raise core.InputError(
            f"{name}: gave {type(model).__name__}. Return misrank.Model(encode_image=module, image_size=224)."
        )
    return model._prepared()[0]


def run(words: list[str]) -> int:
    # Standard output is for the results alone, whatever the user's code prints.
    with contextlib.redirect_stdout(sys.stderr):
        return int(core.run_program(words, find_model))
