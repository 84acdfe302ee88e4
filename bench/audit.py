"""Times the quick and the default audit of ResNet-50, each with nothing cached.

With --suite-1, it also runs that program's audit, and exits with status 1 if any score of ours is higher.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from checkpoints import HUB
from harness import PROGRAM, Finished, draw_photos, run_command

METRICS = ("recall@1", "recall@5", "recall@10", "map", "map_plain")


def run_audit(label: str, program: Path, data: Path, *options: str) -> Finished:
    with tempfile.TemporaryDirectory() as directory:
        arguments = ["--model", HUB["resnet50"], "--data", data, "--out", f"{directory}/audit", "--json", *options]
        finished = run_command(program, "audit", *arguments, MISRANK_CACHE=f"{directory}/cache")
        sizes = {file.stat().st_ino: file.stat().st_size for file in Path(directory, "audit").rglob("*")}
    written = sum(sizes.values()) / 1e6
    print(f"{label}: {finished.seconds:.0f} s, a peak of {finished.megabytes:.0f} MB, and {written:.0f} MB of files")
    for results in finished.document():
        scores = results["scores"][0]["attacked"]
        cells = ", ".join(f"{key} {scores[key]:.2f}" for key in METRICS if key in scores)
        print(f"  {results['budget']['eps']}/255: {cells}", flush=True)
    return finished


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="default: 600 drawn images, whose classes mean nothing")
    parser.add_argument("--suite-1", type=Path, metavar="PROGRAM", help="build/misrank of commit 71f00d2")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        data = options.data or Path(directory)
        if options.data is None:
            draw_photos(data, 600, per_class=12)
        run_audit("quick", PROGRAM, data, "--quick")
        actual = run_audit("default", PROGRAM, data)
        if options.suite_1 is None:
            return 0
        reference = run_audit("suite 1", options.suite_1, data)
    higher = [
        f"{key} at {results['budget']['eps']}/255"
        for results, old in zip(actual.document(), reference.document(), strict=True)
        for key in METRICS
        if results["scores"][0]["attacked"][key] > old["scores"][0]["attacked"][key]
    ]
    print(f"{actual.seconds / reference.seconds:.2f} of suite 1's time. Higher scores: {', '.join(higher) or 'none'}.")
    return 1 if higher else 0


if __name__ == "__main__":
    sys.exit(main())
