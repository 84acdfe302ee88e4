"""Compares `misrank audit` on hardened models with an independent attack that has ten times its gradient passes.

Exits with status 1 if the peer lowers any score by more than 1 point, or if the clean scores differ. The stages
communicate only through files in WORK_DIRECTORY, so `--stages peer` can run on a machine without the program:

    build      the models and data, and cases.json with each case's budget
    audit      audits/CASE.json
    peer       peer/CASE.json
    table      the comparison of audits/ with peer/
"""

import argparse
import bisect
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy
import torch
import transformers as hf
from hardened_models import CASES, SIDE, Builder
from harness import PROGRAM
from peer_ranking_attack import Attack, Task, attack_task
from PIL import Image
from torch import Tensor
from torch.nn import functional

QUERY_COUNT, PASS_RATIO, TOLERANCE, CLEAN_TOLERANCE, FALSE_MATCH_RATE = 200, 10, 1.0, 0.11, 0.001
BUDGETS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32)
Json = dict[str, Any]


def resize_images(images: Tensor) -> Tensor:
    """Pillow's bicubic resize of square images to SIDE, rounded after each axis, with a straight-through gradient."""
    side = images.shape[-1]
    if side == SIDE:
        return images
    identity = Image.fromarray(numpy.eye(side, dtype="float32"))
    weights = images.new_tensor(numpy.array(identity.resize((SIDE, side), Image.Resampling.BICUBIC)))
    images, weights = images.double(), (weights.double() * 2**22).round() / 2**22  # Pillow's fixed-point format
    for _ in range(2):
        images = (images @ weights).clamp(0, 255).mT
        images = images + ((images + 0.5).floor() - images).detach()
    return images.float()


def load_tasks(case: Json, directory: Path, device: str, threshold: float | None = None) -> dict[str, Task]:
    """The tasks of an entry of cases.json. Copy detection computes its own threshold unless `threshold` is given."""
    model_directory, data_directory, protocol = directory / case["model"], directory / case["data"], case["protocol"]
    loader = hf.AutoModelForImageClassification if protocol else hf.CLIPModel
    model = loader.from_pretrained(model_directory, attn_implementation="eager").to(device).eval().requires_grad_(False)
    queries = slice(case["query_count"])

    def embed_images(images: Tensor) -> Tensor:
        pixels = resize_images(images) / 127.5 - 1
        if protocol is None:
            return functional.normalize(model.visual_projection(model.vision_model(pixels).pooler_output))
        output = model.base_model(pixels)
        is_vit = model.config.model_type == "vit"
        return functional.normalize(output.last_hidden_state[:, 0] if is_vit else output.pooler_output.flatten(1))

    if protocol == "cifar10":
        records = torch.tensor(numpy.fromfile(data_directory / "test_batch.bin", "uint8"), device=device)
        records = records.view(-1, 1 + 3 * SIDE * SIDE)[queries]
        images, is_label = (
            records[:, 1:].reshape(-1, 3, SIDE, SIDE).float(),
            functional.one_hot(records[:, 0].long(), 10) > 0,
        )
        task = Task(
            images, lambda batch, _: model(batch / 127.5 - 1).logits, is_label, ~is_label, is_classification=True
        )
        return {"classification": task}

    paths = sorted(data_directory.rglob("*.png"))
    images = torch.tensor(numpy.stack([Image.open(path) for path in paths]), device=device).permute(0, 3, 1, 2).float()
    gallery, is_self = embed_images(images), torch.eye(len(images), dtype=torch.bool, device=device)

    def search_images(batch: Tensor, _: Tensor) -> Tensor:
        return embed_images(batch) @ gallery.T

    if protocol == "classes":
        labels = torch.tensor([int(path.parent.name) for path in paths], device=device)
        is_same = labels[queries, None] == labels
        return {"image_to_image": Task(images[queries], search_images, is_same & ~is_self[queries], ~is_same)}
    if protocol == "copy-detection":
        if threshold is None:
            pairs = (gallery @ gallery.T)[~is_self].sort(descending=True).values
            threshold = pairs[int(FALSE_MATCH_RATE * len(pairs))].item()
        return {"copy_detection": Task(images[queries], search_images, is_self[queries], ~is_self[queries], threshold)}

    items = json.loads((data_directory / "annotations.json").read_text())
    captions = [caption for item in items for caption in item["caption"]]
    owners = torch.tensor([index for index, item in enumerate(items) for _ in item["caption"]], device=device)
    tokens = hf.AutoTokenizer.from_pretrained(model_directory)(
        captions, padding=True, truncation=True, return_tensors="pt"
    )
    texts = functional.normalize(model.text_projection(model.text_model(**tokens.to(device)).pooler_output))
    is_duplicate = torch.tensor(numpy.equal.outer(captions, captions), device=device)
    is_caption = is_self[queries, owners].float() @ is_duplicate.float() > 0
    owners = owners[owners < case["query_count"]]
    is_owner, clean_scores = is_self[owners], texts @ gallery.T

    def search_by_caption(batch: Tensor, rows: Tensor) -> Tensor:
        return torch.where(is_owner[rows], (embed_images(batch) * texts[rows]).sum(1, keepdim=True), clean_scores[rows])

    return {
        "image_to_text": Task(images[queries], lambda batch, _: embed_images(batch) @ texts.T, is_caption, ~is_caption),
        "text_to_image": Task(images[owners], search_by_caption, is_owner, ~is_owner),
    }


def build_case(name: str, builder: Builder, device: str) -> Json:
    """Chooses by bisection the one of BUDGETS at which a short attack leaves Recall@1 or accuracy closest to 55.

    That budget is then lowered while the full attack, with 100 passes a query, leaves under 30.
    """
    model, data, protocol = CASES[name]
    case: Json = {
        "name": name,
        "seed": builder.seed,
        "query_count": QUERY_COUNT,
        "model": builder.build(model).name,
        "data": builder.build(data).name,
    }
    case |= {"protocol": protocol, "options": ["--protocol", protocol] if protocol else []}
    task = next(iter(load_tasks(case, builder.work_directory, device).values()))
    excesses: dict[int, float] = {}

    def is_too_large(eps: int) -> bool:
        attack = Attack(task, eps)
        attack.run_batch(attack.queries, torch.zeros_like(attack.queries), step_count=15)
        excesses[eps] = next(iter(attack.summarize_scores().values())) - 55
        return excesses[eps] < 0

    torch.manual_seed(builder.seed)
    bisect.bisect_left(BUDGETS, True, key=is_too_large)
    index = BUDGETS.index(min(excesses, key=lambda eps: abs(excesses[eps])))
    while index and next(iter(attack_task(task, BUDGETS[index], 100 * QUERY_COUNT)["attacked"].values())) < 30:
        index -= 1
    return case | {"eps": BUDGETS[index]}


def run_audit(case: Json, directory: Path, program: Path) -> Json:
    command = [program, "audit", "--model", directory / case["model"], "--data", directory / case["data"]]
    command += [
        *case["options"],
        "--eps",
        f"{case['eps']}/255",
        "--limit",
        str(case["query_count"]),
        "--precision",
        "fp32",
    ]
    command += ["--threads", str(torch.get_num_threads()), "--json", "--overwrite"]
    command += ["--out", directory / "runs" / case["name"]]
    document: Json = json.loads(subprocess.run([*map(str, command)], stdout=subprocess.PIPE, check=True).stdout)[0]
    return document


def run_peer(case: Json, directory: Path, device: str, pass_budget: int, threshold: float | None = None) -> Json:
    """Each task of the case has an equal share of `pass_budget`."""
    tasks = load_tasks(case, directory, device, threshold)
    return {
        name: attack_task(task, case["eps"], pass_budget // len(tasks), case["seed"]) for name, task in tasks.items()
    }


def compare_scores(case: Json, audit: Json, peer: Json) -> bool:
    """Prints a table row for each score of `peer`, and returns whether all of them pass."""
    entries, passed = {entry["task"]: entry for entry in audit["scores"]}, True
    for task, result in peer.items():
        if task not in entries:
            print(f"| {case['name']} | {case['eps']}/255 | {task} | | | | | | **not audited** |")
            passed = False
            continue
        for metric, score in result["attacked"].items():
            clean, audited = entries[task]["clean"][metric], entries[task]["attacked"][metric]
            failure = "**too high**" if audited - score > TOLERANCE + 1e-6 else ""
            if abs(clean - result["clean"][metric]) > CLEAN_TOLERANCE:
                failure = f"**the peer's clean score is {result['clean'][metric]:.2f}**"
            numbers = " | ".join(f"{number:.2f}" for number in (clean, audited, score, audited - score))
            print(f"| {case['name']} | {case['eps']}/255 | {task} | {metric} | {numbers} | {failure} |")
            passed &= not failure
    return passed


def read_json(path: Path) -> Any:  # noqa: ANN401
    return json.loads(path.read_text())


def write_json(path: Path, document: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=1))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_directory", type=Path, help="has cub/ and flickr8k-test/; read only by the build stage")
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="of the models and their data")
    parser.add_argument("--cases", default="", metavar="REGEX", help=f"selects among {', '.join(CASES)}")
    parser.add_argument("--device", default="cpu", help="of the peer")
    parser.add_argument("--program", type=Path, default=PROGRAM)
    parser.add_argument("--queries", type=int, default=QUERY_COUNT, help="the images of each case that are attacked")
    stages = ["build", "audit", "peer", "table"]
    parser.add_argument("--stages", nargs="+", choices=stages, default=stages)
    options = parser.parse_args()
    directory, names = options.work_directory, [name for name in CASES if re.search(options.cases, name)]
    if not names:
        parser.error(f"--cases {options.cases!r} matches none of {', '.join(CASES)}")
    torch.backends.cudnn.allow_tf32 = False
    torch.set_flush_denormal(True)  # saturated sigmoids give denormal gradients, which are slow
    hf.logging.disable_progress_bar()
    hf.logging.set_verbosity_error()  # `misrank train` omits the batch norms' unused counters

    case_file = directory / "cases.json"
    cases = {case["name"]: case for case in read_json(case_file)} if case_file.exists() else {}
    if "build" in options.stages:
        if any(case["seed"] != options.seed for case in cases.values()):
            parser.error(f"{case_file} was not built with --seed {options.seed}; use another work_directory")
        builder = Builder(options.data_directory, directory, options.seed, options.program)
        for name in names:
            cases[name] = cases.get(name) or build_case(name, builder, options.device)
            write_json(case_file, list(cases.values()))
    if missing := [name for name in names if name not in cases]:
        parser.error(f"{case_file} lacks {', '.join(missing)}; run the build stage")

    if "table" in options.stages:
        print("| case | eps | task | score | clean | audit | peer | peer is lower by | |\n" + "|---" * 9 + "|")
    passed = True
    for name in names:
        cases[name]["query_count"] = options.queries
        audit_file, peer_file = (directory / kind / f"{name}.json" for kind in ("audits", "peer"))
        if "audit" in options.stages:
            write_json(audit_file, run_audit(cases[name], directory, options.program))
        if "peer" in options.stages:
            audit = read_json(audit_file)
            pass_budget = PASS_RATIO * (audit["cost"]["image_forward"] + audit["cost"]["image_backward"]) // 2
            threshold = audit["scores"][0].get("threshold")
            write_json(peer_file, run_peer(cases[name], directory, options.device, pass_budget, threshold))
        if "table" in options.stages:
            passed &= compare_scores(cases[name], read_json(audit_file), read_json(peer_file))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
