import json
import os
import subprocess
from pathlib import Path

import numpy
import pytest
import tiny_models
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

BUILD = Path(__file__).parents[2] / "build"
FIXTURES = Path(__file__).parents[1] / "fixtures"


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="let the tests use this machine's GPU")


def pytest_configure(config):
    if not config.getoption("gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif not torch.cuda.is_available():
        raise pytest.UsageError("--gpu: torch finds none")


class Program:
    """Runs build/misrank in a test's own folder, with a cache of its own and no network."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = {**os.environ, "MISRANK_CACHE": str(folder / "cache"), "HF_HUB_OFFLINE": "1"}

    def start(self, *arguments, **environment):
        return subprocess.Popen(
            [BUILD / "misrank", *map(str, arguments)],
            cwd=self.folder,
            env={**self.environment, **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __call__(self, *arguments, status=0, **environment):
        with self.start(*arguments, **environment) as process:
            output, self.notices = process.communicate()
        assert process.returncode == status, self.notices
        return output

    def json(self, *arguments, **environment):
        return json.loads(self(*arguments, "--json", **environment))

    def refusal(self, *arguments, **environment):
        assert self(*arguments, status=2, **environment) == ""
        return self.notices[self.notices.index("misrank: ") :]


@pytest.fixture
def misrank(tmp_path):
    return Program(tmp_path)


@pytest.fixture
def in_process(tmp_path, monkeypatch):
    """The same surroundings for the Python package."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MISRANK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives the folder of a tiny model, by its builder's name."""
    root = tmp_path_factory.mktemp("models")

    def folder_of(name):
        if not (root / name).exists():
            (root / name).mkdir()
            torch.manual_seed(list(tiny_models.BUILDERS).index(name))
            tiny_models.BUILDERS[name](root / name)
        return root / name

    return folder_of


@pytest.fixture
def probe(tmp_path):
    """Runs tests/probe.cpp."""

    def run(model, tensors=None, precision="fp32", **request):
        save_file(
            {name: tensor.contiguous() for name, tensor in (tensors or {}).items()}, tmp_path / "inputs.safetensors"
        )
        (tmp_path / "request.json").write_text(json.dumps(request, default=str))
        subprocess.run([BUILD / "probe", model, precision, tmp_path], check=True)
        return {name: tensor.clone() for name, tensor in load_file(tmp_path / "outputs.safetensors").items()}

    return run


def contents(folder, *patterns):
    paths = [path for pattern in patterns or ["**/*"] for path in folder.glob(pattern) if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def lasting_files(folder):
    """Less what differs between two runs of one command: times, the folder's name, the threads, and hashes of those."""
    passing = {"seconds", "command", "hardware", "checksum", "results.json", "folder"}
    files = contents(folder)
    for name in files:
        if name.endswith(".json"):
            files[name] = json.loads(files[name], object_hook=lambda part: {k: part[k] for k in part.keys() - passing})
    return {name: None if name.endswith("report.html") else file for name, file in files.items()}


def write_toml(path, **keys):
    lines = [f"{key} = {json.dumps(value, default=str)}" for key, value in keys.items()]
    path.write_text("\n".join(lines))
    return path


def fused_model(folder, name, /, **keys):
    """Describes one of the tiny checkpoints in fixtures/fused, such as "albef_retrieval"."""
    files = {"weights": FIXTURES / "fused" / f"{name}.pth", "tokenizer": FIXTURES / "fused" / "vocab.txt"}
    usual = {"family": name.split("_")[0], **files, "size": 32, "image_heads": 2, "text_heads": 2}
    return write_toml(
        folder / f"{name}.toml", **{key: value for key, value in (usual | keys).items() if value is not None}
    )


def draw_photo(path, seed, theme=0):
    """A smooth picture with some grain. Those of one theme look alike."""
    random = numpy.random.default_rng(seed)
    coarse = 0.6 * numpy.random.default_rng(1000 + theme).random((4, 4, 3)) + 0.4 * random.random((4, 4, 3))
    size = tuple(random.integers(50, 120, 2))
    smooth = numpy.array(Image.fromarray((255 * coarse).astype("uint8")).resize(size, Image.BICUBIC))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((smooth + random.normal(0, 8, smooth.shape)).clip(0, 255).astype("uint8")).save(path)


@pytest.fixture
def classes(tmp_path):
    """A folder per class: four classes of three photos."""
    for number in range(12):
        draw_photo(tmp_path / "classes" / f"kind {number // 3}" / f"{number % 3}.jpg", number, theme=number // 3)
    return tmp_path / "classes"


@pytest.fixture
def faint(tmp_path):
    """Classes of two, which differ by 3 grey levels or so."""
    random = numpy.random.default_rng(0)
    for label in range(16):
        theme = 128 + random.uniform(2, 5) * random.normal(size=(4, 4, 3)).repeat(4, 0).repeat(4, 1)
        (tmp_path / "faint" / f"{label:02}").mkdir(parents=True)
        for number in range(2):
            pixels = (theme + random.normal(size=theme.shape)).round().astype("uint8")
            Image.fromarray(pixels).save(tmp_path / "faint" / f"{label:02}" / f"{number}.png")
    return tmp_path / "faint"


@pytest.fixture
def captioned(tmp_path):
    """ALBEF-style annotations: eight photos with two captions each."""
    entries = []
    for number in range(8):
        draw_photo(tmp_path / "captioned" / "images" / f"{number}.png", number, theme=number)
        captions = [tiny_models.SENTENCES[14 * number + offset].capitalize() for offset in (0, 7)]
        entries.append({"image": f"images/{number}.png", "caption": captions})
    (tmp_path / "captioned" / "test.json").write_text(json.dumps(entries))
    return tmp_path / "captioned" / "test.json"


@pytest.fixture
def judges(tiny):
    return ["--similarity-model", tiny("minilm"), "--fluency-model", tiny("gpt2")]


@pytest.fixture
def real_data(request):
    """The folder in MISRANK_DATA, which CONTRIBUTING.md describes."""
    if "MISRANK_DATA" not in os.environ:
        pytest.skip("MISRANK_DATA is not set")
    return (request.config.invocation_params.dir / os.environ["MISRANK_DATA"]).resolve()
