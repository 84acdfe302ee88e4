"""`sink` beside the other attacks, and without each of its parts, on queries that it was not tuned on.

    sink.py DATA FOLDER [PATTERN]

DATA holds cub and flickr8k-test. FOLDER keeps the runs, so the command continues where it stopped. PATTERN picks
comparisons by name. Each row ends with how many times deeper `sink` leaves the best right answer than that attack does:
a geometric mean, with a 95% bootstrap interval over photos.
"""

import csv
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, mean

import numpy
from checkpoints import HUB
from harness import run_program

QUERIES_ONLY = "sink --set knows=queries"
UNDAMPED = "sink --set damping=0"
ABLATIONS = [f"sink --set {change}" for change in ("centring=0", "neighbours=0", "zoom=0", "zoom_from=start")]
RIVALS = ["odfa", "odfa-ms", "sma", "pire", "tma", "pgd", "apgd", "mi-fgsm", "ti-fgsm", "si-ni-fgsm"]


@dataclass
class Comparison:
    name: str
    surrogate: str
    scored: str
    options: str
    others: list[str]
    seeds: tuple[int, ...] = (0,)  # each draws its own sample, and they are pooled


def comparisons(data: Path) -> Iterator[Comparison]:
    cub = f"--data {data}/cub --split 26-50"
    for model in ("resnet50", "dinov2"):
        for eps in (1, 2):
            others = ["odfa", "apgd", QUERIES_ONLY, *ABLATIONS * (eps == 1)]
            yield Comparison(f"white {eps}", model, model, f"{cub} --sample 48 --eps {eps}/255 --passes 10", others)
    pair: tuple[str, str]
    for pair in (("resnet50", "dinov2"), ("dinov2", "resnet50")):
        others = [*RIVALS, QUERIES_ONLY, "sink --set zoom=0", *[UNDAMPED] * pair[0].startswith("dino")]
        yield Comparison("transfer", *pair, f"{cub} --sample 32 --eps 8/255 --passes 20", others)
    flickr = f"--data {data}/flickr8k-test/annotations.json --gallery attacked --sample 8 --eps 4/255"
    for words, name in enumerate(("images", "joint")):
        for pair in (("siglip", "siglip2"), ("siglip2", "siglip")):
            others = ["sadca", *[QUERIES_ONLY, UNDAMPED] * (words == 0)]
            yield Comparison(name, *pair, f"{flickr} --max-words {words}", others, (0, 1))


def log_ranks(runs: list[Path], model: str, task: str) -> numpy.typing.NDArray[numpy.float64]:
    """The mean for each photo."""
    photos = defaultdict(list)
    for run in runs:
        for row in csv.DictReader((run / "ranks.csv").read_text().splitlines()):
            if (row["model"], row["task"], row["condition"]) == (model, task, "attacked"):
                photos[run, row["item"]].append(int(row["rank"]))
    return numpy.array([numpy.log(ranks).mean() for ranks in photos.values()])


def depth_ratio(differences: numpy.typing.NDArray[numpy.float64]) -> str:
    means = numpy.random.default_rng(0).choice(differences, (10_000, len(differences))).mean(1)
    low, high = numpy.exp(numpy.quantile(means, [0.025, 0.975]))
    return f"{numpy.exp(differences.mean()):.2f} ({low:.2f} to {high:.2f})"


def compare(comparison: Comparison, folder: Path) -> None:
    print(f"\n{comparison.name}: {comparison.surrogate} to {comparison.scored}", flush=True)
    scored, folder = HUB[comparison.scored], folder / f"{comparison.name} {comparison.surrogate}"
    options = ["--model", HUB[comparison.surrogate], *comparison.options.split(), "--json"]
    options += ["--target", scored] * (comparison.scored != comparison.surrogate)

    def runs(attack: str) -> list[Path]:
        return [folder / (f"{attack} --seed {seed}" if seed else attack) for seed in comparison.seeds]

    for attack in ["sink", *comparison.others]:
        results = [
            run_program("attack", "--attack", *run.name.split(), *options, "--out", run).document()
            for run in runs(attack)
        ]
        for scores in zip(*(one["scores"] for one in results), strict=True):
            if scores[0]["model"] != scored:
                continue
            task = scores[0]["task"]
            own, sinks = (log_ranks(runs(name), scored, task) for name in (attack, "sink"))
            left = [f"{key} {mean(s['attacked'][key] for s in scores):.1f}" for key in ("map", "recall@1", "recall@10")]
            print(f"  {attack}, {task} (mAP {mean(s['unperturbed']['map'] for s in scores):.1f}): ", end="")
            print(f"{', '.join(left)}, rank {numpy.exp(own.mean()):.1f}; {depth_ratio(sinks - own)}", flush=True)
        if captions := [one["captions"] for one in results if one["captions"]]:
            print(f"    similarity {mean(one['similarity'] for one in captions):.3f}, ", end="")
            print(f"perplexity {geometric_mean(one['perplexity'] for one in captions):.0f}", flush=True)


def main() -> None:
    data, folder, *pattern = sys.argv[1:]
    for comparison in comparisons(Path(data)):
        if re.search("".join(pattern), f"{comparison.name} {comparison.surrogate}"):
            compare(comparison, Path(folder))


if __name__ == "__main__":
    main()
