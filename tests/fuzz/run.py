"""Fuzzes each parser from small valid files, and keeps what it learns and finds in build/fuzz.

run.py [SECONDS [PATTERN]]
"""

import io
import json
import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import safetensors.torch
import torch

ROOT = Path(__file__).parents[2]
FOLDER, FIXTURES = ROOT / "build" / "fuzz", ROOT / "tests" / "fixtures"
TENSORS = {"weight": torch.ones(2, 3), "bias": torch.ones(3).half()[1:]}
VOCABULARY = {"a": 0, "d": 1, "o": 2, "do": 3, "Ġ": 4, "Ġdo": 5, "<|endoftext|>": 6}


def written(save):
    save(file := io.BytesIO())
    return file.getvalue()


def checkpoint(zipped):
    state = {"state_dict": TENSORS, "meta": {"mean": [0.5], "P": numpy.ones((2, 2), "f4")}}
    return written(lambda file: torch.save(state, file, _use_new_zipfile_serialization=zipped))


def truth(protocol):
    query = {"bbx": [1.0, 2, 30, 40], "easy": numpy.array([0]), "hard": [1], "junk": []}
    return pickle.dumps({"imlist": ["a", "b", "c"], "qimlist": ["a"], "gnd": [query]}, protocol)


def descriptions():
    fused = f'weights = "{FIXTURES}/fused/albef_retrieval.pth"\ntokenizer = "{FIXTURES}/fused/vocab.txt"\n'
    yield fused + 'family = "albef"\nsize = 32\nimage_heads = 2\ntext_heads = 2\nrerank = 4'
    yield f'weights = "{FIXTURES}/format1/model"\nsize = [32, 16]\npooling = "gem"\nflip = true\nscales = [1, 0.5]\n'
    yield f'weights = "{FIXTURES}/format1/model"\nsize = 32\nresize = 40\nmean = [0.5, 0.5, 0.5]\nlast_stride = 1\n'


# By the name that the reader is given.
SEEDS = {
    "model.safetensors": [
        safetensors.torch.save({name: tensor.clone() for name, tensor in TENSORS.items()}, {"a": "b"})
    ],
    "model.pth": [checkpoint(False), checkpoint(True)],
    "rows.npy": [written(lambda file: numpy.save(file, numpy.ones((2, 3), "f4")))],
    "gnd_roxford5k.pkl": [truth(2), truth(5)],
    "model.toml": list(descriptions()),
    "tokenizer.json": [
        {
            "model": {"vocab": VOCABULARY, "merges": ["d o", ["Ġ", "do"]]},
            "added_tokens": [{"content": "<|endoftext|>", "id": 6}],
        }
    ],
    "merges.txt": ["#version: 0.2\nd o\nĠ do\n"],
    "vocab.txt": ["[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\ndog\n##s\n"],
    "data.json": [
        [{"image": "a.jpg", "caption": ["A dog."]}, {"image": "b", "sentence": "A cat.", "label": "neutral"}],
        {"images": [{"filename": "a.jpg", "filepath": "x", "split": "test", "sentences": [{"raw": "A dog."}]}]},
        {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [{"image_id": 1, "caption": "A dog."}]},
        '{"Flickr30K_ID": 1, "sentence2": "A dog.", "gold_label": "entailment"}\n' * 2,
    ],
    "data.csv": [
        'Title\nImage;caption_1;caption_2;split\r\na.jpg;"A ""dog""\nruns";b;test\n',
        "image,label,role,camera\na.jpg,1,query,2\nb.jpg,-1,gallery,1\n",
        "image_name| comment_number| comment\na.jpg| 0| A dog\nb.jpg| 4   A cat\n",
        "a.jpg#0\tA dog .\na.jpg#1 A cat .\n",
    ],
}


def fuzz(name, seconds):
    folder = FOLDER / "work" / name
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    (folder / "vocab.json").write_text(json.dumps(VOCABULARY))
    for image in "abc":
        (folder / "jpg").mkdir(exist_ok=True)
        (folder / "jpg" / f"{image}.jpg").touch()
    for number, seed in enumerate(SEEDS[name]):
        text = seed if isinstance(seed, bytes | str) else json.dumps(seed)
        (folder / "corpus" / f"seed {number}").write_bytes(text if isinstance(text, bytes) else text.encode())
    # LibTorch and the ordinary build are not instrumented, and the former keeps its registries to the end.
    variables = {"FUZZ_FILE": str(folder / name), "ASAN_OPTIONS": "detect_leaks=0:detect_container_overflow=0"}
    command = [FOLDER / "fuzz", "corpus", f"-max_total_time={seconds}", "-max_len=4096", "-timeout=20"]
    environment = os.environ | variables | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace")
    (folder / "log").write_text(ended.stderr)
    print(
        f"{name}: {ended.stderr.splitlines()[-1] if ended.returncode == 0 else f'FAILED; see {folder}/log'}", flush=True
    )
    return ended.returncode == 0


if __name__ == "__main__":
    seconds, pattern = [*sys.argv[1:], *["60", ""][len(sys.argv) - 1 :]]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(lambda name: fuzz(name, seconds), [name for name in SEEDS if re.search(pattern, name)]))
    sys.exit(not all(passed))
