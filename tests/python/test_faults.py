"""Kills at many moments, and full disks: the same command then ends with the files of an unbroken run."""

import json
import re
import resource
import shutil
import signal
import subprocess
import time
import zipfile

import pytest
from conftest import BUILD, draw_photo, fused_model, lasting_files, write_toml

import misrank as package

COMMANDS = {
    "attack": ["attack", "--attack", "uap", "--attack", "sink", "--steps", 20, "--batch", 2],
    "audit": ["audit", "--eps", "8/255", "--limit", 4, "--batch", 2],
    "train": ["train", "--epochs", 6, "--batch", 4],
}


@pytest.fixture(params=COMMANDS)
def command(request, misrank, tiny, classes):
    words = [*COMMANDS[request.param], "--model", tiny("resnet"), "--data", classes, "--threads", 1]
    misrank(*words, "--out", "unbroken", MISRANK_CACHE_MB="0")
    return [*words, "--out", "broken"]


def state_of(folder):
    try:
        return {(path, path.stat().st_ino) for path in folder.rglob("*")}
    except FileNotFoundError:
        return None


def test_a_kill_after_any_change_to_the_folder_loses_nothing(misrank, command, tmp_path):
    for kills in range(16):
        with misrank.start(*command) as process:
            for _ in range(1 + kills):
                before = state_of(tmp_path / "broken")
                while process.poll() is None and state_of(tmp_path / "broken") == before:
                    time.sleep(0.0002)
            process.kill()
            assert process.wait() in (0, -signal.SIGKILL), process.stderr.read()
        if process.returncode == 0:
            break
    misrank(*command)
    assert kills > 1 and lasting_files(tmp_path / "broken") == lasting_files(tmp_path / "unbroken")


def test_preparing_goes_on_from_where_it_was_killed(misrank, tiny, classes, tmp_path):
    words = ["attack", "--attack", "uap", "--steps", 100, "--model", tiny("resnet"), "--data", classes, "--threads", 1]
    unbroken = misrank.json(*words, "--out", "unbroken")

    def steps_saved():
        try:
            return int(re.search(rb'steps\\":(\d+)', (tmp_path / "broken/.misrank-preparing").read_bytes())[1])
        except FileNotFoundError:
            return 0

    with misrank.start(*words, "--out", "broken") as process:
        while steps_saved() <= 12:  # which only embed the sample
            assert process.poll() is None
            time.sleep(0.001)
        process.kill()
    saved = steps_saved()
    for name, damage in {"changed": lambda data: data[:-4] + b"junk", "cut": lambda data: data[:-4]}.items():
        state = shutil.copytree(tmp_path / "broken", tmp_path / name) / ".misrank-preparing"
        state.write_bytes(damage(state.read_bytes()))
        misrank(*words, "--out", name)
        assert "steps of preparing are done" not in misrank.notices
        assert lasting_files(tmp_path / name) == lasting_files(tmp_path / "unbroken")
    assert misrank.json(*words, "--out", "broken")["cost"]["image_backward"] == unbroken["cost"]["image_backward"]
    assert f"{saved} of 1212 steps of preparing are done" in misrank.notices
    assert lasting_files(tmp_path / "broken") == lasting_files(tmp_path / "unbroken")


def test_a_python_model_loses_one_block_of_its_gallery(in_process, tmp_path):
    for number in range(600):
        draw_photo(tmp_path / "many" / f"{number % 50}" / f"{number}.jpg", number)
    encoded, most = 0, 560

    def encode(images):
        nonlocal encoded
        encoded += len(images) * (len(images) > 2)  # more than a probe
        if encoded > most:
            raise KeyboardInterrupt
        return (images - 0.5).flatten(1)

    model = package.Model(encode_image=encode, image_size=8)
    options = {"model": model, "data": "many", "attack": "random", "limit": 4, "batch": 4}
    with pytest.raises(KeyboardInterrupt):
        package.attack(**options, out="broken")
    shutil.copytree("broken", "replaced")
    encoded, most = 0, 10_000
    package.attack(**options, out="replaced", seed=1, overwrite=True)
    assert encoded == 600 + 2 * 4
    encoded = 0
    package.attack(**options, out="broken")
    assert encoded == 600 - 512 + 2 * 4  # and the queries' two files
    package.attack(**options, out="unbroken")
    assert lasting_files(tmp_path / "broken") == lasting_files(tmp_path / "unbroken")


def test_reranked_pairs_are_kept_by_their_contents(misrank, captioned, tmp_path):
    words = ["eval", "--model", fused_model(tmp_path, "albef_retrieval", rerank=20), "--data", captioned, "--batch", 2]

    def kept():
        return {path.stat().st_ino for path in (tmp_path / "cache").iterdir()}

    first, files = misrank.json(*words), kept()
    assert len(files) == 3 + 4  # that the images decode, both sides' embeddings, and each batch's pairs
    assert misrank.json(*words) == first and kept() == files
    draw_photo(captioned.parent / "images" / "3.png", 99)
    assert misrank.json(*words) == misrank.json(*words, MISRANK_CACHE_MB="0") and len(kept() - files) == 2 + 1
    entries = json.loads(captioned.read_text())
    captioned.write_text(json.dumps([{**entry, "caption": entry["caption"][::-1]} for entry in entries]))
    assert misrank.json(*words) == misrank.json(*words, MISRANK_CACHE_MB="0")


def test_a_full_disk_is_named_and_loses_nothing(misrank, command, tmp_path):
    failures = 0
    for most in (0, 1800, 4000, 100_000):

        def limit(most=most):
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))

        words = [BUILD / "misrank", *map(str, command)]
        ended = subprocess.run(
            words, cwd=tmp_path, env=misrank.environment, preexec_fn=limit, capture_output=True, text=True
        )
        assert ended.returncode == 0 or (ended.returncode == 3 and "cannot be written" in ended.stderr), ended.stderr
        failures += ended.returncode == 3
    misrank(*command)
    assert failures > 1 and lasting_files(tmp_path / "broken") == lasting_files(tmp_path / "unbroken")


def test_a_second_process_is_refused(misrank, command, tmp_path):
    with misrank.start(*command) as first:
        while not list((tmp_path / "broken").rglob("*.json")):
            time.sleep(0.0002)
        first.send_signal(signal.SIGSTOP)
        try:
            assert "another misrank is working there" in misrank.refusal(*command)
        finally:
            first.send_signal(signal.SIGCONT)
        first.communicate()
    assert first.returncode == 0


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("deep.json", "[" * 101 + "]" * 101),
        ("deep.jsonl", json.dumps({"image": "a"})[:-1] + ', "caption": ' + "[" * 10**6 + "]" * 10**6 + "}"),
        ("deep.toml", "a." * 200_000 + "a = 1"),
        ("long.json", json.dumps([{"image": "a.jpg", "caption": "a " * 50_001}])),
        ("large.json", 2_000_000_001),
        ("large.bmp", b"BM" + bytes(12) + b"".join(n.to_bytes(4, "little") for n in (40, 16000, 16000)) + bytes(40)),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_input_past_a_limit_is_refused_in_little_memory(misrank, tiny, classes, tmp_path, name, text):
    path = classes / "kind 0" / name if name.endswith("bmp") else tmp_path / name
    with path.open("wb") as file:
        file.truncate(text) if isinstance(text, int) else file.write(text.encode() if isinstance(text, str) else text)
    model = path if name.endswith("toml") else tiny("siglip")
    words = [BUILD / "misrank", "eval", "--model", model, "--data", path if "json" in name else classes]

    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))

    ended = subprocess.run(words, env=misrank.environment, preexec_fn=limit, capture_output=True, text=True)
    assert ended.returncode == 2 and "limit" in ended.stderr and name in ended.stderr, ended.stderr


def test_a_checkpoint_with_a_damaged_version_is_refused_by_both_front_ends(misrank, classes, tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pth", "w") as archive:
        archive.writestr("archive/version", "damaged")
        archive.writestr("archive/data.pkl", "")
    model = write_toml(tmp_path / "model.toml", weights="model.pth", family="albef")
    assert "not a whole PyTorch checkpoint" in misrank.refusal("eval", "--model", model, "--data", classes)
    with pytest.raises(package.InputError, match="not a whole PyTorch checkpoint"):
        package.load(model)
