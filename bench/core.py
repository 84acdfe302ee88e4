"""One PGD step on random weights, with nothing installed but torch: misrank's core beside the peer, on any device."""

import argparse
import os
import statistics
import subprocess
from pathlib import Path

import peers
import torch

STEPS = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=Path(__file__).parent.parent / "build" / "bench_step")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--models", nargs="+", default=["siglip", "dinov2", "resnet50"])
    parser.add_argument("--batches", nargs="+", type=int, help="default: 1, and 4 on a CPU or 32 on a GPU")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    peers.keep_freed_memory()
    torch.backends.cudnn.benchmark = True

    def theirs(model: torch.nn.Module, batch: int) -> float:
        peers.time_pgd(model, batch, 224, 3)  # which compiles, and records any CUDA graphs
        return 1000 * statistics.median(peers.time_pgd(model, batch, 224, STEPS) for _ in range(options.rounds))

    def ours(name: str, batch: int, kernels: str) -> tuple[str, float]:
        command = list(map(str, [options.program, name, options.device, "auto", batch, STEPS]))
        environment = os.environ | {"MISRANK_GPU_KERNELS": kernels}
        runs = [subprocess.check_output(command, env=environment, text=True).split() for _ in range(options.rounds)]
        return runs[0][0], 1000 * statistics.median(float(seconds) for _, seconds in runs)

    print(f"torch {torch.__version__} on {options.device}; ms a step for one image, and ratios")
    print(
        "| model | batch | misrank | eager | compiled | papers' style | to the peer | to that style |\n"
        + "|---" * 8
        + "|"
    )
    for name in options.models:
        for batch in options.batches or [1, 4 if options.device == "cpu" else 32]:
            forms = {"": "0"} if options.device == "cpu" else {"": "0", ", kernels": "1"}
            timed = {form: ours(name, batch, kernels) for form, kernels in forms.items()}
            precision = timed[""][0]
            torch.compiler.reset()
            model = peers.MODELS[name]().to(options.device).eval()
            plain = theirs(model, batch)  # fp32, with trainable weights
            eager = theirs(peers.freeze(model, precision), batch)
            compiled = theirs(peers.compile_in_place(model), batch)
            for form, (_, own) in timed.items():
                print(
                    f"| {name} | {batch} | {own:.2f} ({precision}{form}) | {eager:.2f} | {compiled:.2f} | {plain:.2f} "
                    f"| {min(eager, compiled) / own:.2f} | {plain / own:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
