"""One gradient step: `pgd` at 8/255 over its steps and images. The sides take turns, so all meet the same machine."""

import json
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import peers
import torch
from checkpoints import locate
from harness import AVX2, Precision, Row, Worker, draw_photos, peak_megabytes, run_program
from peer_models import read_images


@dataclass(frozen=True)
class Case:
    model: str
    images: int  # enough to take misrank a second or two
    batches: tuple[int, ...] = (4, 8, 16)  # the peer takes its best; misrank takes its default, unless this is (1,)
    side: int = 224
    goal: float = 2
    precision: Precision = "auto"
    avx2: bool = False
    steps: int = 10

    def __str__(self) -> str:
        remarks = [f"{self.side} pixels"] * (self.side != 224) + ["batch 1"] * (self.batches == (1,))
        return ", ".join([f"step: {self.model}", *remarks, *["AVX2"] * self.avx2])


USUAL = [Case("siglip", 4), Case("clip", 4), Case("dinov2", 8), Case("resnet50", 16)]
EXACT = [
    Case("siglip", 4, (4,), goal=1, precision="fp32", steps=3),
    Case("resnet50", 8, (4, 8), goal=1, precision="fp32", steps=5),
]
CASES = [
    *[one for case in USUAL for one in (case, replace(case, images=case.images // 2, batches=(1,)))],
    Case("albef", 2, (2, 4), side=384, steps=5),
    Case("resnet101", 1, (1, 2), side=1024, steps=4),
    Case("densenet121", 16, goal=1.5),
    Case("vgg16", 4, (4, 8), goal=1.5),
    *EXACT,
    *[replace(case, precision="auto", avx2=True) for case in EXACT if peers.has_bf16()],
]


@cache
def peer_model(case: Case, compiled: bool) -> torch.nn.Module:
    if not compiled:
        peers.keep_freed_memory()
    model = peers.freeze(peers.MODELS[case.model](), case.precision)
    return peers.compile_in_place(model) if compiled else model


def time_peer(case: Case, compiled: bool, batch: int, steps: int) -> float:
    return peers.time_pgd(peer_model(case, compiled), batch, case.side, steps, case.steps)


@cache
def python_attack(case: Case, model: str) -> Callable[[torch.Tensor], object]:
    import misrank

    batch = 1 if case.batches == (1,) else None
    attack: Callable[[torch.Tensor], object] = misrank.Attack(
        "pgd", model, eps=peers.EPS, steps=case.steps, precision=case.precision, batch=batch
    )
    return attack


def time_python(case: Case, model: str, data: Path) -> float:
    images = read_images(sorted(data.glob("*/*"))[: case.images], case.side)
    attack, start = python_attack(case, model), time.perf_counter()
    attack(images)
    return (time.perf_counter() - start) / (case.images * case.steps)


def measure(case: Case, folder: Path, rounds: int) -> Row:
    model, data, out = locate(case.model, folder), folder / f"{case.images} of {case.side}", folder / "run"
    draw_photos(data, max(case.images, 4), per_class=2, size=(max(case.side, 400),) * 2)
    environment = AVX2 if case.avx2 else {}
    options = ["--attack", "pgd", "--eps", "8/255", "--steps", case.steps, "--precision", case.precision]
    options += ["--model", model, "--data", data, "--limit", case.images, *["--batch", 1] * (case.batches == (1,))]
    program_peaks = []

    def time_program() -> float:
        finished = run_program("attack", *options, "--out", out, "--overwrite", "--json", **environment)
        program_peaks.append(finished.megabytes)
        return float(finished.document()["cost"]["seconds"]["attack"]) / (case.images * case.steps)

    with Worker(**environment) as python, Worker(**environment) as peer:
        trials, peaks = {}, {}
        for batch in case.batches:
            peer(time_peer, case, False, batch, 1)
            trials[batch], peaks[batch] = peer(time_peer, case, False, batch, 1), peer(peak_megabytes)
        best = min(trials, key=trials.__getitem__)
        steps = max(1, min(case.steps, int(5 / (best * trials[best]))))  # about five seconds
        peer(time_peer, case, True, best, 1)
        python(time_python, case, model, data)
        timers: list[Callable[[], float]] = [time_program, partial(python, time_python, case, model, data)]
        timers += [partial(peer, time_peer, case, compiled, best, steps) for compiled in (False, True)]
        samples = [[1000 * timer() for timer in timers] for _ in range(rounds)]
        megabytes = [max(program_peaks), python(peak_megabytes), peaks[best]]
    *ours, eager, compiled = map(statistics.median, zip(*samples, strict=True))
    precision = json.loads((out / "run.json").read_text())["settings"]["precision"]
    theirs = {"eager": eager, "compiled": compiled}
    return Row(str(case), "ms", ours, theirs, case.goal, megabytes, f"{precision}; peer at batch {best}")


def rows(folder: Path, wanted: Callable[[str], bool], rounds: int) -> Iterator[Row]:
    return (measure(case, folder, rounds) for case in CASES if wanted(f"{case}, {case.precision}"))
