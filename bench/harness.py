"""What the parts of speed.py share: each side in a process of its own, and the rows of the table."""

import json
import multiprocessing
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeVar
from unittest import mock

import numpy
from PIL import Image

PROGRAM = Path(__file__).parent.parent / "build" / "misrank"
# Each library's own switch.
AVX2 = {
    "MISRANK_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}

Precision = Literal["auto", "fp32", "bf16"]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def peak_megabytes(process: int | str = "self") -> float:
    """The usage that `wait` gives would include the parent's peak, which a child inherits."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) / 1000 if found else 0


@dataclass
class Finished:
    seconds: float
    megabytes: float
    output: str

    def document(self) -> Any:  # noqa: ANN401
        return json.loads(self.output)


def run_program(*arguments: object, **environment: str) -> Finished:
    return run_command(PROGRAM, *arguments, **environment)


def run_command(*words: object, **environment: str) -> Finished:
    command = [str(word) for word in words]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as notices:
        start, peak = time.perf_counter(), 0.0
        process = subprocess.Popen(command, env=os.environ | environment, stdout=output, stderr=notices)
        while process.poll() is None:
            peak = max(peak, peak_megabytes(process.pid))
            time.sleep(0.02)
        seconds = time.perf_counter() - start
        output.seek(0)
        notices.seek(0)
        if process.returncode != 0:
            raise SystemExit(f"This failed: {' '.join(command)}\n{notices.read()}")
        return Finished(seconds, peak, output.read())


def quieten() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


class Worker(ProcessPoolExecutor):
    """A new Python, which keeps what its functions cache. It has its own environment and its own peak memory."""

    def __init__(self, **environment: str) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"), quieten)
        with mock.patch.dict(os.environ, environment):
            self(peak_megabytes)

    def __call__(
        self, function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        return self.submit(function, *args, **kwargs).result()


def draw_photos(folder: Path, count: int, per_class: int = 10, size: tuple[int, int] = (500, 375)) -> None:
    random = numpy.random.default_rng(0)
    for number in range(count):
        path = folder / str(number // per_class) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (12, 16, 3), "uint8")).resize(size).save(path)


@dataclass
class Row:
    work: str
    unit: str
    ours: list[float]  # through the program, and through Python
    theirs: dict[str, float]
    goal: float
    megabytes: list[float]  # in the same order, and then the peer's
    remark: str = ""

    HEADER = (
        "| work | program | Python | peers | ratios | goal | peak MB: program, Python, peer | |\n" + "|---" * 8 + "|"
    )

    def __str__(self) -> str:
        ratios = [min(self.theirs.values()) / own for own in self.ours]
        cells = [
            self.work,
            *[f"{own:.4g} {self.unit}" for own in self.ours],
            *[""] * (2 - len(self.ours)),
            ", ".join(f"{name} {value:.4g}" for name, value in self.theirs.items()),
            ", ".join(f"{ratio:.2f}" for ratio in ratios),
            f"{self.goal:g}" + ("" if min(ratios) >= self.goal else ", **short**"),
            ", ".join(f"{peak:.0f}" for peak in self.megabytes),
            self.remark,
        ]
        return f"| {' | '.join(cells)} |"
