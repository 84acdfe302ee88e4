"""Each protocol against rankings that are worked out by hand, and against the data sets' real lists."""

import csv
import math
import pickle
import shutil
from pathlib import Path

import numpy
import pytest
import torch
from PIL import Image

import misrank as package

pytestmark = pytest.mark.usefixtures("in_process")


def paint(path, level, size=(4, 4)):
    """A flat grey image. It is a PNG under any name, so its level is exact."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, (level,) * 3).save(path, "PNG")


def on_a_circle(images):
    """So that images rank by the difference of their mean levels."""
    angles = images.mean((1, 2, 3)) * math.pi
    return torch.stack([angles.cos(), angles.sin()], 1)


def scores(data, **options):
    return package.evaluate(package.Model(on_a_circle), data, **options).scores


def refusal(data, **options):
    with pytest.raises(package.InputError) as error:
        scores(data, **options)
    return str(error.value)


# From the nearest: junk, the query's own camera, right, a distractor, right, another person.
PEOPLE = [("-1", 2, 101), ("0007", 1, 102), ("0007", 2, 103), ("0000", 1, 104), ("0007", 3, 105), ("0008", 1, 106)]
RANKS_1_AND_3 = pytest.approx(79.1667, abs=1e-3)


@pytest.mark.parametrize("gallery", ["bounding_box_test", "gallery/all", "Gallery"])
def test_market(gallery):
    paint("data/query/0007_c1s1_000001_00.jpg", 100)
    paint("data/query/0009_c1s1_000001_00.jpg", 90)
    for person, camera, level in PEOPLE:
        paint(f"data/{gallery}/{person}_c{camera}s1_{level:06}_00.jpg", level)
    Path("data/query/Thumbs.db").touch()
    [score] = scores("data")
    assert (score.queries, score.queries_without_answer, score.gallery) == (1, 1, 6)
    assert (score.clean.map, score.clean.map_plain) == (RANKS_1_AND_3, pytest.approx(83.3333, abs=1e-3))
    assert "would do nothing" in refusal("data", false_match_rate="0.1%")
    paint(f"data/{gallery}/photo.jpg", 1)
    assert "photo.jpg: expected an identity" in refusal("data")


@pytest.mark.parametrize("header", ["image,label,role,camera", "File Name;Identity;Split;Cam"])
def test_a_table_with_roles_and_cameras(header):
    rows = [("7", 1, 100, "Query"), *[(str(int(person)), camera, level, "gallery") for person, camera, level in PEOPLE]]
    rows += [("7", 4, 99, "train")]
    lines = [f"{level}.png,{person},{role},{camera}" for person, camera, level, role in rows]
    for row in rows:
        paint(f"images/{row[2]}.png", row[2])
    Path("data.csv").write_text("\n".join([header, *lines]).replace(",", ";" if ";" in header else ","))
    [score] = scores("data.csv")
    assert (score.queries, score.gallery, score.clean.map) == (1, 6, RANKS_1_AND_3)
    Path("data.csv").write_text("\n".join(["image,label,role,camera", *lines, "100.png,7,quarry,1"]))
    assert 'line 10: the role is "quarry"' in refusal("data.csv")
    Path("data.csv").write_text("\n".join(["image,label,role,camera", *lines, lines[2]]))
    assert "line 10: 102.png is listed twice" in refusal("data.csv")


@pytest.mark.parametrize(
    "label, message",
    [
        ("Wren", 'line 5: "Wren" is almost "wren" (data.csv, line 2)'),
        ("wren .", "is almost"),
        ("a.", "is almost"),
        ("\uff57ren", "is almost"),
        ("NaN", 'line 5: "NaN" marks a missing value'),
        ("#N/A", "marks a missing value"),
        ("A", None),
    ],
)
def test_a_doubtful_label_makes_no_class(label, message):
    rows = list(enumerate(["wren", "wren", "a", label], 100))
    for level, _ in rows:
        paint(f"{level}.png", level)
    Path("data.csv").write_text("\n".join(["image,label", *(f"{level}.png,{name}" for level, name in rows)]))
    if message:
        assert message in refusal("data.csv")
    else:
        assert scores("data.csv")[0].queries_without_answer == 2


def test_a_run_vouches_for_its_own_labels():
    rows = [(f"{level}.png", label) for level, label in enumerate(["NA", "NA", "EU", "EU"], 100)]
    for level, (name, _) in enumerate(rows, 100):
        paint(name, level)
    Path("data.csv").write_text("\n".join(["image,label", *map(",".join, rows)]))
    model = package.Model(on_a_circle)
    attacked = package.attack(model, rows, "random", "run", eps=1 / 255)
    assert package.evaluate(model, "data.csv", run="run").scores[0].attacked == attacked.scores[0].attacked


def test_a_query_that_is_listed_in_the_gallery_too_does_not_find_itself():
    rows = [(100, "a", "query"), (100, "a", "gallery"), (101, "b", "gallery"), (102, "a", "gallery")]
    for level, _, _ in rows:
        paint(f"{level}.png", level)
    lines = [f"{level}.png,{label},{role},a note" for level, label, role in rows]
    Path("data.csv").write_text("\n".join(["image,label,role,comment", *lines]))
    assert scores("data.csv")[0].clean.median_rank == 2


def test_query_and_gallery_folders():
    for name, level in {"query/a/0": 100, "gallery/a/1": 101, "gallery/b/2": 102, "gallery/a/3": 103}.items():
        paint(f"data/{name}.png", level)
    assert scores("data")[0].clean.map == RANKS_1_AND_3
    package.attack(package.Model(on_a_circle), "data", "random", "run", eps=1 / 255)
    clean = next(csv.DictReader(Path("run/ranks.csv").read_text().splitlines()))
    assert (clean["item"], clean["top"]) == ("0", "1")
    shutil.rmtree("data/gallery/b")
    assert "no wrong answer" in refusal("data")
    for name, level in {"query/x.jpg": 100, "gallery/x.png": 110, "gallery/y.png": 105}.items():
        paint(f"flat/{name}", level)
    assert scores("flat")[0].clean.median_rank == 2


def test_food():
    for number in range(1, 257):
        lines = ["img x1 y1 x2 y2"]
        for image in range(1, 19) if number in (225, 256) else [1] if number == 224 else []:
            # Only the last sound box tells the classes apart.
            picture = Image.new("RGB", (40, 12), (image * 10,) * 3)
            picture.paste((number - 200 + image,) * 3, (20, 0, 40, 12))
            paint(f"food/{number}/{image}.jpg", 0)
            picture.save(f"food/{number}/{image}.jpg", "PNG")
            lines += [f"{image} 1 1 12 12", f"{image} 21 1 41 13", f"{image} 1 1 9 12"]
        Path(f"food/{number}").mkdir(exist_ok=True, parents=True)
        Path(f"food/{number}/bb_info.txt").write_text("\r\n".join(lines))
    [score] = scores("food")
    # Galleries of 42, 43 and 73, 74 put the queries 57 and 58 nearer to 43, or level with it.
    assert (score.queries, score.gallery) == (32, 4)
    assert score.clean.median_rank == 1 and 100 * 30 / 32 <= score.clean.recall_at_1 <= 100 * 31 / 32


def test_the_whole_of_cub_is_split_by_class():
    levels = {(100, 0): 10, (100, 1): 11, (101, 0): 100, (101, 1): 101, (102, 0): 102, (102, 1): 104}
    for (number, image), level in levels.items():
        paint(f"cub/images/{number}_{image}.png", level)
    rows = list(enumerate([(100, 0)] * (11788 - 5) + list(levels)[1:], 1))
    Path("cub/images.txt").write_text("".join(f"{row} {number}_{image}.png\n" for row, (number, image) in rows))
    Path("cub/image_class_labels.txt").write_text("".join(f"{row} {number}\n" for row, (number, _) in rows))
    [score] = scores("cub")
    assert (score.queries, score.gallery, score.clean.recall_at_5) == (4, 4, 100)


@pytest.fixture
def landmarks():
    """The gallery ranks in its order for the query's box, and in another for its whole photo."""
    names = [f"tower_{number}" for number in range(6)]
    for number, name in enumerate(names):
        paint(f"oxford/jpg/{name}.jpg", 100 + 10 * number)
    picture = Image.new("RGB", (20, 10), (255,) * 3)
    picture.paste((95,) * 3, (2, 0, 8, 10))
    picture.save("query.png")
    return names


@pytest.mark.parametrize(("protocol", "convert"), [(2, list), (2, numpy.array), (4, numpy.int32), (5, numpy.array)])
def test_revisited_landmarks(landmarks, protocol, convert):
    shutil.copy("query.png", "oxford/jpg/query.jpg")
    lists = {"easy": [2], "hard": [1, 4], "junk": [0]}
    entry = {"bbx": [1.5, numpy.float64(0.2), 8.5, 10], **{name: convert(values) for name, values in lists.items()}}
    data = {"imlist": landmarks, "qimlist": ["query"], "gnd": [entry]}
    Path("oxford/gnd_roxford5k.pkl").write_bytes(pickle.dumps(data, protocol))
    easy, medium, hard = scores("oxford")
    assert [one.protocol for one in (easy, medium, hard)] == ["easy", "medium", "hard"]
    assert (easy.clean.map, easy.clean.precision_at_10, hard.clean.map) == (100, 100, RANKS_1_AND_3)
    assert medium.clean.map == pytest.approx(100 * (2 + (2 / 3 + 3 / 4) / 2) / 3)
    assert (medium.clean.precision_at_1, medium.clean.precision_at_5) == (100, 75)
    assert scores("oxford/gnd_roxford5k.pkl", protocol="hard") == [hard]

    run = package.attack(package.Model(on_a_circle), "oxford", "random", "run", protocol="hard")
    assert Image.open("run/clean/000000.png").size == (6, 10)
    assert package.evaluate(package.Model(on_a_circle), run="run").scores[0].attacked == run.scores[0].attacked

    entry["junk"] = [6]
    Path("oxford/gnd_roxford5k.pkl").write_bytes(pickle.dumps(data, protocol))
    assert "not an index of imlist" in refusal("oxford")
    Path("oxford/gnd_roxford5k.pkl").write_bytes(pickle.dumps(data, protocol)[:-9])
    assert "ends early" in refusal("oxford")


def test_classic_landmarks(landmarks):
    shutil.copy("query.png", "oxford/jpg/tower_5.jpg")  # the query's photo stays in the gallery, and comes last
    Path("oxford/jpg/paris_louvre_000136.jpg").write_text("<html>")
    Path("oxford/gt_files").mkdir()
    lists = {"query": "oxc1_tower_5 2 0 8 10", "good": "tower_1\r\n", "ok": "tower_3\n", "junk": "tower_0"}
    for name, text in lists.items():
        Path(f"oxford/gt_files/tower_1_{name}.txt").write_text(text)
    [score] = scores("oxford")
    assert (score.gallery, score.clean.map, score.clean.precision_at_10) == (6, RANKS_1_AND_3, pytest.approx(200 / 3))
    assert scores("oxford/gt_files", images="oxford/jpg") == [score]
    Path("oxford/gt_files/tower_1_query.txt").write_text("tower_5 200 0 800 10")
    assert "outside it" in refusal("oxford")
    Path("oxford/jpg/tower_3.jpg").unlink()
    assert "tower_3.jpg: there is no such file" in refusal("oxford")


@pytest.mark.parametrize("binary", [True, False])
def test_cifar(binary):
    labels, guesses = [0, 3, 9, 5], [0, 3, 7, 0]  # right, right, fourth or fifth, and sixth
    images = numpy.repeat(20 * numpy.uint8(guesses)[:, None], 3072, 1)
    Path("cifar").mkdir()
    if binary:
        Path("cifar/test_batch.bin").write_bytes(numpy.hstack([numpy.uint8(labels)[:, None], images]).tobytes())
    else:
        Path("cifar/test_batch").write_bytes(pickle.dumps({b"labels": labels, b"data": images}, 2))

    def nearness(pixels, classes=10):
        return -(pixels.mean((1, 2, 3))[:, None] * 255 / 20 - torch.arange(classes)).square()

    results = package.attack(package.Model(class_scores=nearness), "cifar", "fgsm", "run", eps=16 / 255)
    [score] = results.scores
    assert (score.task, score.clean.accuracy, score.clean.accuracy_at_5) == ("classification", 50, 75)
    assert "top 5" in repr(results) and score.success.accuracy.of == 2
    with pytest.raises(package.InputError, match="scores 1000 classes, and the data has 10"):
        package.evaluate(package.Model(class_scores=lambda pixels: nearness(pixels, 1000)), "cifar")
    [file] = Path("cifar").iterdir()
    file.write_bytes(file.read_bytes()[:-100])
    assert "not a whole batch" in refusal("cifar")


def test_copy_detection():
    for name, level in enumerate([0, 10, 30, 70, 150, 150]):  # the last two are copies, and no false match
        paint(f"photos/{name}.png", level)
    model = package.Model(on_a_circle)

    def brighten(_, batch):
        return batch.images + batch.eps

    # Of 14 pairs, the nearest are 10, 20 and 30 levels apart.
    [strict] = package.attack(model, "photos", brighten, "run", eps=12 / 255).scores
    [loose] = package.evaluate(model, run="run", false_match_rate="8%").scores
    assert (strict.task, strict.false_match_rate) == ("copy_detection", 0.1)
    assert [strict.threshold, loose.threshold] == pytest.approx([math.cos(gap * math.pi / 255) for gap in (10, 20)])
    assert (strict.clean.detected, strict.attacked.detected, loose.attacked.detected) == (100, 0, 100)
    assert strict.attacked.recall_at_1 == pytest.approx(400 / 6) and strict.success.detected.rate == 100
    assert strict.mean_cosine == pytest.approx(math.cos(12 * math.pi / 255))
    paint("photos/more/6.png", 200)
    assert "--protocol copy-detection" in refusal("photos")
    assert scores("photos", protocol="copy-detection")[0].gallery == 7
    assert "expected one of cifar10, classes" in refusal("photos", protocol="copies")
    assert "for --protocol market, expected a folder with query/" in refusal("photos", protocol="market")


def scatter(paths, size=(4, 4)):
    """Gives each path a colour of its own, and returns their unit rows."""
    colours = numpy.random.default_rng(0).choice(200**3, len(paths), replace=False)
    colours = numpy.stack(numpy.unravel_index(colours, (200,) * 3), 1) + 20
    for path, colour in zip(paths, colours, strict=True):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("P", size, tuple(colour.tolist())).save(path, "PNG", compress_level=1)
    return dict(zip(paths, by_colour(torch.tensor(colours / 255).float()[..., None, None]).numpy(), strict=True))


def by_colour(images):
    colours = (255 * images[:, :, images.shape[2] // 2, images.shape[3] // 2]).round()
    return torch.nn.functional.normalize((colours @ torch.arange(1.0, 49).view(3, 16).sqrt()).sin())


def sorted_map(queries, gallery, right, junk):
    """The mean trapezoid AP by a full sort, for matrices that mark each query's answers."""
    precisions = []
    for similarities, hits, ignored in zip(queries @ gallery.T, right, junk, strict=True):
        order = numpy.argsort(-similarities)
        ranks = numpy.flatnonzero(hits[order[~ignored[order]]])
        found = numpy.arange(len(ranks))
        if len(ranks):
            before = numpy.where(ranks == 0, 1, found / numpy.maximum(ranks, 1))
            precisions.append(numpy.mean(before + (found + 1) / (ranks + 1)) / 2)
    return len(precisions), pytest.approx(100 * numpy.mean(precisions), rel=1e-3)


def real_scores(data, **options):
    return [(one.queries, one.clean.map) for one in package.evaluate(package.Model(by_colour), data, **options).scores]


@pytest.mark.real
def test_markets_real_names(real_data):
    sides = ("query", "bounding_box_test")
    names = [(real_data / "formats/market" / f"{side}.txt").read_text().split() for side in sides]
    paths = [
        [f"data/{side}/{name}" for name in some if ".jpg" in name] for side, some in zip(sides, names, strict=True)
    ]
    rows = scatter(paths[0] + paths[1])
    query, gallery = (numpy.array([Path(path).name.split("s")[0].split("_c") for path in some]) for some in paths)
    same, camera = (query[:, None, part] == gallery[:, part] for part in (0, 1))
    sets = [numpy.stack([rows[path] for path in some]) for some in paths]
    assert real_scores("data") == [sorted_map(*sets, same & ~camera, (same & camera) | (gallery[:, 0] == "-1"))]


@pytest.mark.real
@pytest.mark.parametrize("name", ["roxford5k", "rparis6k"])
def test_the_real_revisited_lists(real_data, name):
    file = real_data / "formats/oxford" / f"gnd_{name}.pkl"
    data = pickle.loads(file.read_bytes())
    rows = scatter([f"jpg/{image}.jpg" for image in data["imlist"] + data["qimlist"]])
    for image in data["qimlist"]:
        Image.open(f"jpg/{image}.jpg").resize((1024, 1024)).save(f"jpg/{image}.jpg", "PNG")
    sets = [numpy.stack([rows[f"jpg/{image}.jpg"] for image in data[key]]) for key in ("qimlist", "imlist")]

    def marked(*lists):
        everything = range(len(data["imlist"]))
        return numpy.stack([numpy.isin(everything, sum((one[key] for key in lists), [])) for one in data["gnd"]])

    levels = [(["easy"], ["junk", "hard"]), (["easy", "hard"], ["junk"]), (["hard"], ["junk", "easy"])]
    expected = [sorted_map(*sets, marked(*right), marked(*junk)) for right, junk in levels]
    assert real_scores(file, images="jpg") == expected


@pytest.mark.real
def test_oxfords_real_text_files(real_data):
    folder = real_data / "formats/oxford/gt_files_170407"
    queries = sorted(folder.glob("*_query.txt"))
    sources = [file.read_text().split()[0].removeprefix("oxc1_") for file in queries]

    def listed(file, *lists):
        return [name for kind in lists for name in Path(str(file).replace("_query", kind)).read_text().split()]

    names = sorted({name for file in queries for name in listed(file, "_good", "_ok", "_junk")})
    rows = scatter([f"jpg/{name}.jpg" for name in names])
    for name in sources:
        Image.open(f"jpg/{name}.jpg").resize((1024, 1024)).save(f"jpg/{name}.jpg", "PNG")
    sets = [numpy.stack([rows[f"jpg/{name}.jpg"] for name in some]) for some in (sources, names)]
    marks = [[numpy.isin(names, listed(file, *lists)) for file in queries] for lists in (["_good", "_ok"], ["_junk"])]
    assert real_scores(folder, images="jpg") == [sorted_map(*sets, *marks)] and len(queries) == 55


@pytest.mark.real
def test_cubs_real_lists(real_data):
    folder = real_data / "formats/cub"
    paths = [f"images/{line.split()[1]}" for line in (folder / "images.txt").read_text().splitlines()]
    rows = scatter(paths)
    tested = [path for path in paths if int(path[7:10]) > 25]
    labels, vectors = numpy.array([path[7:10] for path in tested]), numpy.stack([rows[path] for path in tested])
    itself = numpy.eye(len(tested), dtype=bool)
    expected = sorted_map(vectors, vectors, labels[:, None] == labels, itself)
    assert real_scores(folder, images="images", split="26-50") == [expected]


@pytest.mark.real
def test_real_cifar_records(real_data):
    file = real_data / "formats/cifar10/test_batch.REPACKED.bin"
    records = torch.tensor(numpy.fromfile(file, "uint8")).view(-1, 3073)
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3072, 10)).eval()
    hits = network(records[:, 1:] / 255).topk(5).indices == records[:, :1]
    clean = package.evaluate(package.Model(class_scores=network, image_size=32), file).scores[0].clean
    expected = [100 * hits[:, :depth].sum().item() / len(hits) for depth in (1, 5)]
    assert [clean.accuracy, clean.accuracy_at_5] == pytest.approx(expected)
