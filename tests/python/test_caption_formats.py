"""Every layout of captions gives the same items as ALBEF's JSON."""

import csv
import io
import json

import pytest
from conftest import draw_photo

CAPTIONS = {
    "b.jpg": ["A dog runs , fast .", 'A "stop" sign; café'],
    "a.jpg": ['" Go " says the man', "Two | cats"],
    "c.jpg": ["A 5 inch nail"],
}
ROWS = [(image, caption) for image, captions in CAPTIONS.items() for caption in captions]


def table(header, rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([header, *rows])
    return text.getvalue()


def karpathy(splits):
    entries = [
        {"filename": image, "split": split, "sentences": [{"raw": raw} for raw in CAPTIONS.get(image, ["unused"])]}
        for image, split in splits.items()
    ]
    return json.dumps({"images": entries})


def coco():
    images = [{"id": 9 - number, "file_name": image} for number, image in enumerate([*CAPTIONS, "bare.jpg"])]
    ids = {image["file_name"]: image["id"] for image in images}
    annotations = [{"image_id": ids[ROWS[i][0]], "caption": ROWS[i][1]} for i in (4, 0, 2, 1, 3)]
    return json.dumps({"images": images, "annotations": annotations})


TOKENS = "".join(f"{image}#{number % 2}\t{caption}\n" for number, (image, caption) in enumerate(ROWS))
LINES = "\n".join(json.dumps({"file_name": image, "text": caption}) for image, caption in ROWS)
FILES = {
    "karpathy.json": karpathy({"x.jpg": "train", **dict.fromkeys(CAPTIONS, "test"), "y.jpg": "val"}),
    "part.json": karpathy(dict.fromkeys(CAPTIONS, "train")),
    "coco.json": coco(),
    "results.token": TOKENS + "gone.jpg.1#0\tunused\n",
    "windows.txt": "\ufeff" + TOKENS.replace("\n", "\r\n\r\n"),
    "spreadsheet.txt": table(["b.jpg#0", ROWS[0][1], ""], [(f"{image}#1", text) for image, text in ROWS[1:]], "\t"),
    "mac.csv": table(["image", "caption"], ROWS).replace("\n", ""),
    "captions.txt": table(["image", "caption"], ROWS),
    "excel.CSV": "\ufeffMy captions;;\n;;\n" + table([" Caption", "File Name ", ""], [row[::-1] for row in ROWS], ";"),
    "unquoted.tsv": "filepath\ttitle\n" + "\n".join(map("\t".join, ROWS)),
    "results.csv": "image_name| comment_number| comment\n"
    + "".join(
        f"{image}| 0| {f'{chr(34)}{text}{chr(34)}' if '|' in text else text}\n" for image, text in ROWS[:-1]
    ).replace("| 0|", "| 1|")
    + "c.jpg| 4   A 5 inch nail\n",
    "wide.csv": table(
        ["image", "title", "caption_1", "caption_2"], [[image, "unused", *texts] for image, texts in CAPTIONS.items()]
    ),
    "lists.csv": table(
        ["raw", "split", "filename"],
        [['["unused"]', "train", "x.jpg"], *([json.dumps(texts), "test", image] for image, texts in CAPTIONS.items())],
    ),
    "metadata.jsonl": LINES,
    "lines.json": LINES,
}


@pytest.fixture
def items(misrank, tmp_path):
    """Gives the captions by image that a file is read as. `import` needs no model."""
    for number, image in enumerate(CAPTIONS):
        draw_photo(tmp_path / "data/Images" / image, number)

    def read(name, text, *options):
        (tmp_path / "data" / name).write_bytes(text.encode())
        misrank(
            "import",
            "--data",
            f"data/{name}",
            "--attacked",
            "data/Images",
            "--eps",
            0,
            "--out",
            "run",
            "--overwrite",
            *options,
        )
        saved = json.loads((tmp_path / "run/annotations.json").read_text())
        return [(entry["source"].rsplit("/", 1)[1], entry["caption"]) for entry in saved]

    return read


@pytest.mark.parametrize("name", FILES)
def test_a_layout_gives_the_same_items(name, items):
    assert items(name, FILES[name]) == list(CAPTIONS.items())


def test_splits(items, misrank, tmp_path):
    two = list(CAPTIONS.items())[1:]
    mixed = karpathy({"b.jpg": "train", "a.jpg": "val", "c.jpg": " Val. "})
    assert items("k.json", mixed, "--split", "val") == two
    assert "(split: val)" in misrank.notices
    assert len(items("k.json", mixed, "--split", "all")) == 3
    command = ["eval", "--model", "never/opened", "--data"]
    assert "no images in a test split" in misrank.refusal(*command, "data/k.json")

    for text in ("c\r\na\r\n", "c\ra\r", "c\ra\n"):
        (tmp_path / "ids.txt").write_text(text)
        assert items("t.txt", TOKENS, "--split", "ids.txt") == two
    (tmp_path / "ids.txt").write_text("\n")
    assert "ids.txt: is empty" in misrank.refusal(*command, "data/t.txt", "--split", "ids.txt")
    (tmp_path / "data/Flickr_8k.testImages.txt").write_text("a.jpg\nc.jpg\n")
    assert items("t.txt", TOKENS) == two
    (tmp_path / "data/Flickr_8k.testImages.txt").write_text("a.jpg\nc.jpg\nother.jpg\n")
    assert len(items("t.txt", TOKENS)) == 3
    assert "used whole" in misrank.notices
    assert "such as other" in misrank.refusal(*command, "data/t.txt", "--split", "data/Flickr_8k.testImages.txt")

    draw_photo(tmp_path / "data/copies/b.jpg", 0)
    assert "could be in" in misrank.refusal(*command, "data/t.txt")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", b"image,caption\na.jpg,one\nb.jpg,two, three\n", "line 3: has 3 cells for 2 columns"),
        ("a.csv", b'image,caption\na.jpg,"one\ntwo"\nb.jpg,\n', "line 4: a caption is empty"),
        ("a.csv", b"image,caption\na.jpg,caf\xe9\n", "line 2: is not UTF-8"),
        ("a.csv", b"a.jpg,one\nb.jpg,two\n", "expected a header"),
        ("a.csv", b"image,caption,caption\n", "two columns named caption"),
        ("a.csv", b"image,caption\na.jpg,\"['one', 'two']\"\n", "line 2: the captions are a Python list"),
        ("a.txt", b"a.jpg#0\tone\nb.jpg two\n", "line 2: expected an image's name"),
        ("a.jsonl", b'{"image": "a.jpg", "caption": "one"}\n\n{"image"\n', "line 3: is not valid JSON"),
        ("a.jsonl", b'{"image": "a", "sentence": "one", "label": 2}', "line 1: the label is 2"),
        ("a.json", b'{"images": [], "annotations": [{"image_id": 3}]}', "entry 1 of annotations: is for image 3"),
    ],
)
def test_a_bad_file_is_placed(name, text, message, misrank, tmp_path):
    (tmp_path / name).write_bytes(text)
    assert f"{name}" in misrank.refusal("eval", "--model", "never/opened", "--data", name)
    assert message in misrank.notices


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "images", "first"),
    [
        ("albef/flickr30k_test.json", 1000, "flickr30k-images/1007129816.jpg"),
        ("albef/coco_test.json", 20, "val2014/COCO_val2014_000000391895.jpg"),
        ("coco/captions_val2017.json", 10, "000000397133.jpg"),
        ("flickr8k/Flickr8k.token.txt", 20, "1000268201_693b08cb0e.jpg"),
        ("kaggle/captions.txt", 20, "1000268201_693b08cb0e.jpg"),
        ("snli-ve/esnlive_test.csv", None, "3416050480.jpg"),
        ("albef/ve_test.CONVERTED.json", None, "1138784872.jpg"),
    ],
)
def test_real_files_name_their_images(name, images, first, misrank, real_data, tmp_path):
    refusal = misrank.refusal(
        "eval", "--model", "never/opened", "--data", real_data / "formats" / name, "--images", tmp_path
    )
    assert refusal.splitlines()[1].startswith(f"  {tmp_path / first}: there is no such file")
    assert images is None or f"{images} of the {images} images" in refusal
