import json
import shutil

import numpy
import pytest
import torch
from conftest import draw_photo
from PIL import Image, ImageOps
from safetensors.torch import load_file


def as_pillow_shows(path):
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith("I"):  # Pillow clips 16-bit grey, and we scale it
        image = Image.fromarray((numpy.array(image) >> 8).astype("uint8"))
    return torch.tensor(numpy.array(image.convert("RGB"))).permute(2, 0, 1)


def unlike_pillow(probe, paths):
    found = probe("none", decode=paths)
    pairs = {path: (found[str(path)], as_pillow_shows(path)) for path in paths}
    return [path.name for path, (a, b) in pairs.items() if a.shape != b.shape or (a - b).abs().max() > 1]


def test_images_decode_as_in_pillow(probe, tmp_path):
    draw_photo(tmp_path / "source.png", 0)
    source = Image.open(tmp_path / "source.png")
    modes = {
        "png": "1 L LA P RGB RGBA",
        "jpg": "L RGB CMYK",
        "webp": "RGB RGBA",
        "tiff": "L RGB CMYK",
        "gif": "P",
        "bmp": "P RGB",
    }
    for extension, names in modes.items():
        for mode in names.split():
            source.convert(mode).save(tmp_path / f"{mode}.{extension}")
    Image.fromarray(numpy.array(source.convert("L")).astype("uint16") * 257).save(tmp_path / "deep.png")
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        source.save(tmp_path / f"turned{orientation}.jpg", exif=exif)
    assert unlike_pillow(probe, sorted(tmp_path.iterdir())) == []


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.real
def test_real_images_decode_as_in_pillow(probe, real_data):
    paths = [path for path in (real_data / "image-formats").rglob("*.*") if path.suffix not in (".md", ".txt")]
    assert len(paths) > 200
    assert unlike_pillow(probe, paths) == []


def test_all_bad_images_are_named_before_any_work(misrank, classes, tmp_path):
    source = Image.open(classes / "kind 0/0.jpg")
    for extension in ("jpg", "png", "bmp", "webp"):
        path = classes / f"kind 1/cut.{extension}"
        source.save(path)
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    (classes / "kind 2/page.jpg").write_text("<html>Not found</html>")
    (classes / "kind 2/empty.png").touch()
    (classes / "kind 3/link.jpg").symlink_to("nowhere")
    message = misrank.refusal(
        "attack", "--attack", "odfa", "--model", "never/opened", "--data", classes, "--out", "run"
    )
    assert "7 of the 19 images" in message
    assert all(
        name in message for name in ("cut.jpg", "cut.png", "cut.bmp", "cut.webp", "page.jpg", "empty.png", "link.jpg")
    )
    assert not (tmp_path / "run").exists()


def test_class_folders_skip_litter_and_keep_sorted_order(misrank, tiny, classes, tmp_path):
    misrank("embed", "--model", tiny("vit"), "--data", classes, "--out", "before.safetensors")
    for litter in ("kind 0/._0.jpg", "kind 0/Thumbs.db", ".thumbnails/a.jpg", "README.txt"):
        (classes / litter).parent.mkdir(exist_ok=True)
        (classes / litter).write_text("litter")
    (classes / "kind 0/0.jpg").rename(classes / "kind 3/é.JPG")
    misrank("embed", "--model", tiny("vit"), "--data", classes, "--out", "after.safetensors")
    before, after = (load_file(tmp_path / f"{name}.safetensors")["images"] for name in ("before", "after"))
    assert torch.allclose(after, before.roll(-1, 0), atol=1e-2)
    assert "12 images, 4 classes" in misrank.notices
    assert "Skipped 2 file(s)" in misrank.notices


def test_folders_that_are_not_classes_are_refused(misrank, tiny, classes):
    command = ["eval", "--model", tiny("vit"), "--data"]
    (classes / "kind 0" / "0.jpg").rename(classes / "0.jpg")
    assert "in no class folder" in misrank.refusal(*command, classes)
    (classes / "0.jpg").unlink()
    (classes / "kind 0").rename(classes / "train")
    (classes / "kind 1").rename(classes / "test")
    assert "look like splits" in misrank.refusal(*command, classes)


def test_cub_joins_by_id(misrank, tiny, classes, tmp_path):
    cub = tmp_path / "cub"
    paths = sorted(
        path.relative_to(classes) for path in shutil.copytree(classes, cub / "images") and classes.rglob("*.jpg")
    )
    (cub / "images.txt").write_text(
        "\ufeff" + "".join(f"{7 * i + 1} {path}\r\n" for i, path in enumerate(paths)) + "\r\n"
    )
    (cub / "image_class_labels.txt").write_text("".join(f"{7 * i + 1}\t{99 + i // 3}\n" for i in reversed(range(12))))
    command = ["eval", "--model", tiny("vit"), "--data"]
    assert misrank.json(*command, classes) == misrank.json(*command, cub)
    assert "only part of CUB" in misrank.notices
    assert misrank.json(*command, cub, "--split", "test")["scores"][0]["gallery"] == 6
    (cub / "image_class_labels.txt").write_text("1 1\n")
    assert "images.txt, line 2: image 8 has no class" in misrank.refusal(*command, cub)


def test_annotations_as_people_save_them(misrank, tiny, captioned, tmp_path):
    command = ["eval", "--model", tiny("siglip"), "--data"]
    expected = misrank.json(*command, captioned)
    entries = json.loads(captioned.read_text())
    rows = [
        {"caption": entry["caption"][i], "image": entry["image"].replace("/", "\\")}
        for i in (0, 1)
        for entry in entries
    ]
    (tmp_path / "Rows.JSON").write_text(json.dumps(rows, indent=2), encoding="utf-8-sig", newline="\r\n")
    assert misrank.json(*command, "Rows.JSON", "--images", captioned.parent) == expected
    assert misrank.json(*command, "Rows.JSON") == expected  # one folder beside it has the images
    assert "name the images' folder with --images" in misrank.refusal(*command, "Rows.JSON", "--images", ".")
    assert misrank.json(*command, captioned.rename(captioned.with_name("annotations.json")).parent) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"image": "a.png",\n "caption": ["x"],}]', "line 2"),
        ('{"images": []}', "expected a list"),
        ("[]", "has 0 image(s)"),
        ('[{"image": "a.png", "caption": "x"}, {"image": "b.png"}]', "entry 2: expected"),
        ('[{"image": "a.png", "caption": ["x", " "]}]', "entry 1: a caption is empty"),
        ('[{"image": "a.png", "caption": [3]}]', "entry 1: a caption is number"),
        ('[{"image": "a.png", "caption": []}]', "entry 1: has no captions"),
        pytest.param("[" * 100_000 + "]" * 100_000, "limit of 100 levels", id="deep"),
    ],
)
def test_bad_annotations_are_placed(misrank, tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text)
    refusal = misrank.refusal("eval", "--model", "never/opened", "--data", "bad.json")
    assert "bad.json" in refusal
    assert message in refusal
