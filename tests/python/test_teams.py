"""One command in several processes, under the real torchrun and with Slurm's variables."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import BUILD, contents, draw_photo, lasting_files


@pytest.fixture
def command(tiny, tmp_path):
    for number in range(24):
        draw_photo(tmp_path / "photos" / f"{number // 3}" / f"{number % 3}.jpg", number, theme=number // 3)
    models = ["--model", tiny("resnet"), "--target", tiny("vit")]
    return ["attack", "--attack", "sink", "--steps", 150, "--batch", 2, *models, "--data", "photos"]


def torchrun(misrank, launcher, *arguments):
    words = [sys.executable, "-m", "torch.distributed.run", *launcher, "--no-python", BUILD / "misrank", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(list(map(str, words)), cwd=misrank.folder, env=misrank.environment, **pipes)


def finish(*processes):
    outputs = [process.communicate(timeout=300) for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes), outputs
    return [output for output, _ in outputs]


def on_loopback(nodes, each, node=0, port=None):
    return [
        f"--nnodes={nodes}",
        f"--nproc-per-node={each}",
        f"--node-rank={node}",
        "--master-addr=127.0.0.1",
        f"--master-port={port or free_port()}",
    ]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def slurm(rank, size=2, job=7):
    counts = {"PROCID": rank, "LOCALID": rank, "STEP_NUM_TASKS": size, "STEP_TASKS_PER_NODE": size, "JOB_ID": job}
    return {f"SLURM_{key}": str(value) for key, value in counts.items()}


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.001)


def test_two_nodes_give_the_files_of_one_process(misrank, command, tmp_path):
    port = free_port()
    outputs = finish(
        *(torchrun(misrank, on_loopback(2, 2, node, port), *command, "--json", "--out", "team") for node in (0, 1))
    )
    alone = misrank.json(*command, "--out", "alone", MISRANK_CACHE_MB="0")
    assert outputs[1] == "" and json.loads(outputs[0])["scores"] == alone["scores"]
    assert lasting_files(tmp_path / "team") == lasting_files(tmp_path / "alone")
    misrank("verify", "team")


def test_a_dead_worker_is_restarted(misrank, command, tmp_path):
    agent = torchrun(misrank, [*on_loopback(1, 2), "--max-restarts=1"], *command, "--out", "team")
    wait_for(tmp_path / "team/batches/000002.json", agent)
    kept = (tmp_path / "team/attacked/000002.png").stat().st_ino
    workers = [pid for path in Path(f"/proc/{agent.pid}/task").glob("*/children") for pid in path.read_text().split()]
    os.kill(int(workers[-1]), signal.SIGKILL)
    finish(agent)
    misrank(*command, "--out", "alone")
    assert (tmp_path / "team/attacked/000002.png").stat().st_ino == kept
    assert lasting_files(tmp_path / "team") == lasting_files(tmp_path / "alone")


def test_work_is_taken_over_and_other_jobs_are_refused(misrank, command, tmp_path):
    with misrank.start(*command, "--out", "team", **slurm(1)) as stopped:
        wait_for(tmp_path / "team/batches/000000.json", stopped)
        stopped.send_signal(signal.SIGSTOP)
        for other in ({}, slurm(0, job=8)):
            assert "another misrank is working there" in misrank.refusal(*command, "--out", "team", **other)
        rest = [misrank.start(*command, "--out", "team", **slurm(rank, size=3)) for rank in (0, 2)]
        stopped.kill()
    finish(*rest)
    misrank(*command, "--out", "alone")
    assert lasting_files(tmp_path / "team") == lasting_files(tmp_path / "alone")


def test_batch_sizes_may_differ_and_one_process_may_finish(misrank, command, tmp_path):
    del command[5:7]  # its --batch
    with (
        misrank.start(*command, "--out", "team", "--batch", 2, **slurm(0)) as one,
        misrank.start(*command, "--out", "team", "--batch", 5, **slurm(1)) as other,
    ):
        wait_for(tmp_path / "team/batches/000010.json", one)
        one.kill()
        other.kill()
    assert misrank.json(*command, "--out", "team")["cost"]["image_backward"] == 24 * 150
    assert not list((tmp_path / "team").glob(".*"))
    misrank("verify", "team")


def test_one_member_prepares_and_another_takes_over(misrank, tiny, classes, tmp_path):
    words = ["attack", "--attack", "uap", "--steps", 100, "--model", tiny("resnet"), "--data", classes, "--threads", 1]
    with misrank.start(*words, "--out", "team", **slurm(1, size=3)) as first:
        wait_for(tmp_path / "team/.misrank-preparing", first)
        rest = [misrank.start(*words, "--out", "team", **slurm(rank, size=3)) for rank in (0, 2)]
        first.kill()
    finish(*rest)
    misrank(*words, "--out", "alone")
    assert lasting_files(tmp_path / "team") == lasting_files(tmp_path / "alone")


def test_crafting_and_encoding_are_each_done_once(misrank, tmp_path):
    for number in range(1100):
        draw_photo(tmp_path / "many" / f"{number % 50}" / f"{number}.jpg", number)
    (tmp_path / "counted.py").write_text("""
import os, pathlib, time, misrank
def make():
    def encode(images):
        rank = os.environ["SLURM_PROCID"]
        if len(images) > 2:  # more than a probe
            with open(f"{rank}.log", "a") as log:
                print(int(images.requires_grad), len(images), file=log)
            while not all(pathlib.Path(f"{other}.log").exists() for other in "01"):
                time.sleep(0.01)
            time.sleep(0.02)
        return (images - 0.5).flatten(1)
    return misrank.Model(encode_image=encode, image_size=8)
""")
    words = [sys.executable, "-m", "_misrank_launcher", "attack", "--attack", "pgd", "--steps", "5", "--batch", "4"]
    words += ["--model", "counted.py:make", "--data", "many", "--limit", "40", "--out", "run"]
    finish(*(subprocess.Popen(words, cwd=tmp_path, env=misrank.environment | slurm(rank)) for rank in (0, 1)))
    calls = [[tuple(map(int, line.split())) for line in (tmp_path / f"{rank}.log").open()] for rank in (0, 1)]
    crafted, encoded = ([sum(size for kind, size in own if kind == wanted) for own in calls] for wanted in (1, 0))
    assert sum(crafted) == 5 * 40 and min(crafted) > 0
    assert sum(encoded) == 1100 + 3 * 40 and min(encoded) > 100  # and a query's aim, clean file and attacked file


def test_other_commands_write_and_print_once(misrank, tiny, classes, tmp_path):
    inputs = ["--model", tiny("resnet"), "--data", classes]
    audit = ["audit", "--eps", "8/255", "--limit", 6, "--gallery-embeddings", "team/e.safetensors"]
    for command, out in ((["embed"], "e.safetensors"), (audit, "audit")):
        outputs = finish(*(misrank.start(*command, *inputs, "--out", f"team/{out}", **slurm(rank)) for rank in (0, 1)))
        alone = misrank(*command, *inputs, "--out", f"alone/{out}")
        assert outputs == [alone.replace("alone", "team"), ""]
    assert lasting_files(tmp_path / "team") == lasting_files(tmp_path / "alone")
    assert not [name for name in contents(tmp_path) if ".misrank-" in name.replace(".misrank-cache", "")]
