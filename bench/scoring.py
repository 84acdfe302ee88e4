"""`eval` and `embed` from files, beside PyTorch, ONNX Runtime and OpenVINO; and exact ranks beside Faiss."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import peer_weights
import peers
import photos
import torch
from checkpoints import HUB
from harness import PROGRAM, Precision, Row, Worker, draw_photos, peak_megabytes, run_program
from peer_models import Models, read_images
from torch import Tensor

# The model, the items in a small and a large job, and the peers' batch.
CASES = [("siglip", (8, 192), 8), ("siglip text", (32, 512), 32), ("resnet50", (16, 768), 8)]
Encode = Callable[[Tensor], Tensor]


def export(name: str, example: Tensor, path: Path) -> None:
    if not path.exists():
        torch.onnx.export(peer_weights.load(name, "fp32"), (example,), path, dynamo=False)


def open_peer(peer: str, name: str, precision: str, exported: Path) -> Encode:
    if peer == "ONNX Runtime":  # which has no bf16 products for these CPUs
        import onnxruntime

        session = onnxruntime.InferenceSession(exported)
        return lambda x: torch.from_numpy(session.run(None, {session.get_inputs()[0].name: x.numpy()})[0])
    if peer == "OpenVINO":
        import openvino

        compiled = openvino.Core().compile_model(
            exported, "CPU", {"INFERENCE_PRECISION_HINT": precision.replace("fp", "f")}
        )
        return lambda x: torch.from_numpy(compiled(x.numpy())[0])
    model: Encode = peer_weights.load(name, precision)
    if peer == "compiled":
        torch._inductor.config.freezing = name == "resnet50"  # a transformer's blocks share a compilation instead
        peers.compile_in_place(model)
    return model


def time_peer(peer: str, name: str, precision: str, inputs: list[Path] | list[str], batch: int, folder: Path) -> float:
    """Exporting, importing and PyTorch's compiling are not counted. Another thread prepares the batches."""
    prepare = Models(False).ids if "text" in name else read_images
    exported = folder / f"{name}.onnx"
    with torch.no_grad():
        if peer in ("ONNX Runtime", "OpenVINO"):
            export(name, prepare(inputs[:batch]), exported)  # type: ignore[arg-type]
            __import__(peer.replace(" ", "").lower())
        start = time.perf_counter()
        encode = open_peer(peer, name, precision, exported)
        if peer == "compiled":
            loading = time.perf_counter() - start
            encode(prepare(inputs[:batch]))  # type: ignore[arg-type]
            start = time.perf_counter() - loading
        with ThreadPoolExecutor(1) as helper:
            batches = helper.map(prepare, [inputs[first : first + batch] for first in range(0, len(inputs), batch)])
            rows = torch.nn.functional.normalize(torch.cat([encode(some).float() for some in batches]))
        if "text" not in name:
            (rows @ rows.T).argsort(1)
    return time.perf_counter() - start


def time_python(model: str, data: Path, out: Path | None, precision: Precision) -> float:
    import misrank

    start = time.perf_counter()
    if out:
        misrank.embed(model, data, out, overwrite=True, precision=precision)
    else:
        misrank.evaluate(model, data, precision=precision)
    return time.perf_counter() - start


def measure(name: str, count: int, batch: int, precision: Precision, folder: Path) -> Row:
    model, out = HUB[name.split()[0]], folder / "rows.safetensors" if "text" in name else None
    inputs: list[Path] | list[str]
    if out:
        data, items = photos.annotate(folder, 2 + count // 5)
        inputs = [text for _, texts in items for text in texts][:count]
        data.write_text(json.dumps([{"image": str(items[i][0]), "caption": inputs[i::2]} for i in range(2)]))
    else:
        draw_photos(data := folder / f"{count} photos", count, per_class=4)
        inputs = sorted(data.glob("*/*"))
    command = ["embed", "--out", out, "--overwrite"] if out else ["eval"]
    finished = run_program(*command, "--model", model, "--data", data, "--precision", precision, MISRANK_CACHE_MB="0")
    with Worker(MISRANK_CACHE_MB="0") as python:
        ours, megabytes = (
            [finished.seconds, python(time_python, model, data, out, precision)],
            [finished.megabytes, python(peak_megabytes)],
        )
    theirs, peaks = {}, {}
    for peer in ("eager", "compiled", "ONNX Runtime", "OpenVINO"):
        if peer == "ONNX Runtime":
            with Worker() as worker:  # exporting takes memory of its own
                worker(time_peer, peer, name, precision, inputs[:batch], batch, folder)
        with Worker() as worker:
            worker(peers.keep_freed_memory)
            theirs[peer], peaks[peer] = (
                worker(time_peer, peer, name, precision, inputs, batch, folder),
                worker(peak_megabytes),
            )
    megabytes.append(peaks[min(theirs, key=theirs.__getitem__)])
    return Row(f"{command[0]}: {name}, {count} items", "s", ours, theirs, 1, megabytes, precision)


def time_faiss(queries: int, gallery: int, width: int) -> float:
    """It finds only the top 10, where misrank finds the rank of every right answer."""
    import faiss

    index = faiss.IndexFlatIP(width)
    index.add(torch.randn(gallery, width).numpy())
    rows, start = torch.randn(queries, width).numpy(), time.perf_counter()
    index.search(rows, 10)
    return time.perf_counter() - start


def measure_ranks(width: int) -> Row:
    sizes = 1000, 1_000_000, width
    seconds = float(subprocess.check_output([PROGRAM.with_name("bench_search"), *map(str, sizes)]))
    with Worker() as worker:
        theirs = {"Faiss": worker(partial(time_faiss, *sizes))}
    return Row(
        f"ranks: 1000 queries in a million, width {width}", "s", [seconds], theirs, 1, [], "a call of the C++ function"
    )


def rows(folder: Path, wanted: Callable[[str], bool], rounds: int) -> Iterator[Row]:
    for name, (small, large), batch in CASES:
        jobs: list[tuple[int, Precision]] = (
            [(small, "bf16"), (large, "bf16")] if peers.has_bf16() else [(small, "fp32")]
        )
        jobs.append((large // 4, "fp32"))
        for count, precision in jobs:
            if wanted(f"score: {name}, {count} items, {precision}"):
                yield measure(name, count, batch, precision, folder)
    yield from (measure_ranks(width) for width in (128, 512) if wanted(f"ranks: {width}"))
