"""misrank beside its peers, as the table in docs/speed.md. All of it takes one to three hours on two cores."""

import argparse
import os
import re
import tempfile
from pathlib import Path

import crafting
import scoring
import steps
import torch
from harness import Row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", default="", help="a pattern, such as 'step: siglip', craft, score or ranks")
    parser.add_argument("--rounds", type=int, default=3, help="of each step, whose median is taken")
    parser.add_argument("--folder", type=Path, help="keeps the models that it makes, for another time")
    options = parser.parse_args()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads\n\n{Row.HEADER}", flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        os.environ.update(MISRANK_CACHE=temporary, CUDA_VISIBLE_DEVICES="")
        folder = options.folder or Path(temporary)
        folder.mkdir(exist_ok=True)
        for part in (steps, crafting, scoring):
            for row in part.rows(folder, lambda name: bool(re.search(options.rows, name)), options.rounds):
                print(row, flush=True)


if __name__ == "__main__":
    main()
