"""Reports: their figures against the runs' own files, their maps against PyTorch, and the page in a browser."""

import base64
import csv
import json
import re
import shlex
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy
import pytest
import torch
import transformers as hf
from conftest import FIXTURES, contents, fused_model, write_toml
from markdown_it import MarkdownIt
from PIL import Image
from safetensors.torch import load_file
from test_fused import pairs  # noqa: F401

import misrank as package

pytestmark = pytest.mark.usefixtures("in_process")
HOSTILE = "=1+1 <script>alert(1)<&amp;> {{style}} \\input{x} 50% a_b|*c* $d$ --'\""


class Page(HTMLParser):
    """A page as an ElementTree."""

    def __init__(self, text):
        super().__init__()
        self.builder = ElementTree.TreeBuilder()
        self.builder.start("root", {})
        self.feed(text)
        self.builder.end("root")
        self.root = self.builder.close()

    def handle_starttag(self, tag, attributes):
        self.builder.start(tag, dict(attributes))
        if tag in ("img", "meta"):
            self.builder.end(tag)

    def handle_endtag(self, tag):
        assert self.builder.end(tag).tag == tag

    def handle_data(self, data):
        self.builder.data(data)


def text_of(element):
    return " ".join("".join(element.itertext()).split())


def rows_of(table):
    return [[text_of(cell) for cell in row] for row in table.findall("tbody/tr")]


def titles_of(page):
    return [title.text for title in page.findall(".//svg/title")]


@pytest.fixture
def report(misrank, tmp_path):
    def write(*arguments):
        misrank("report", *arguments, "--out", "report.html", "--overwrite")
        return Page((tmp_path / "report.html").read_text()).root

    return write


@pytest.fixture
def attack(misrank, tiny):
    def run(model, data, *options, out="run"):
        model = tiny(model) if isinstance(model, str) else model
        return misrank.json("attack", "--model", model, "--data", data, "--precision", "fp32", "--out", out, *options)

    return run


def saved(folder, name):
    return torch.tensor(numpy.array(Image.open(folder / name))).permute(2, 0, 1)[None] / 255


def normalised(folder, images):
    processor = hf.AutoImageProcessor.from_pretrained(folder)
    mean, deviation = (torch.tensor(values).view(3, 1, 1) for values in (processor.image_mean, processor.image_std))
    return (images - mean) / deviation


def item_of(card, run):
    items = json.loads((run / "annotations.json").read_text())
    name, *label = text_of(card.find("h3/span")).split(" ", 1)
    return next(item for item in items if item["source"].endswith("/".join(["", *label, name])))


def assert_same_map(picture, expected):
    found = torch.tensor(json.loads(picture.get("data-map")))
    assert (found - 255 * expected / expected.max().clamp_min(1e-30)).abs().max() < 1.5
    return found.max() > 0


def test_results_and_precision_are_those_of_a_plain_search(misrank, attack, report, tiny, classes, tmp_path):
    [entry] = attack("resnet", classes, "--attack", "odfa")["scores"]
    misrank("embed", "--model", tiny("resnet"), "--data", classes, "--precision", "fp32", "--out", "e.safetensors")
    rows = load_file(tmp_path / "e.safetensors")["images"]
    order = (rows @ rows.T).fill_diagonal_(-2).argsort(descending=True)[:, :-1]
    right = order // 3 == torch.arange(12)[:, None] // 3
    places = right.nonzero()[:, 1].view(12, 2) + 1
    first, second = (100 * torch.tensor([1, 2]) / places).mean(0).tolist()
    assert entry["precision_by_recall"]["clean"] == pytest.approx([first] * 5 + [second] * 5)

    page = report("run")
    assert f"from {entry['clean']['recall@1']:.1f}% to {entry['attacked']['recall@1']:.1f}%" in text_of(
        page.find(".//header")
    )
    with (tmp_path / "run/ranks.csv").open() as file:
        ranks = {(row["condition"], int(row["item"])): int(row["rank"]) for row in csv.DictReader(file)}
    cards = page.findall(".//article")
    shown = [item_of(card, tmp_path / "run")["index"] for card in cards]
    after = [ranks["attacked", item] for item in range(12) if ranks["clean", item] == 1]
    assert (ranks["attacked", shown[0]], min(ranks["attacked", item] for item in shown)) == (max(after), min(after))
    for card, item in zip(cards, shown, strict=True):
        results = card.findall(".//div[@class='clean']/ol/li")
        assert [text_of(one.find(".//bdi")) for one in results] == [f"kind {other // 3}" for other in order[item, :5]]
        assert [one.get("class") == "right" for one in results] == right[item, :5].tolist()
        assert all(one.find("img") is not None for one in results)
        assert f"rank {ranks['attacked', item]} " in text_of(card.find(".//div[@class='attacked']/h4"))


def test_a_sweep_has_every_table_and_chart_in_every_format(misrank, attack, report, tiny, classes, tmp_path):
    sweep = ["--attack", "mi-fgsm", "--attack", "random", "--eps", "16/255", "--eps", "2/255", "--target", tiny("vit")]
    runs = attack("resnet", classes, *sweep, "--set", "momentum=0", "--set", "momentum=1")
    page = report("run")
    for title in ["Recall@K against K", "Precision against", "Where the best", "mAP against the budget"]:
        assert sum(one.startswith(title) for one in titles_of(page)) == 2
    for title in ["R@1 against momentum", "Success against passes", "Success against seconds"]:
        assert sum(one.startswith(title) for one in titles_of(page)) == 2
    for link in page.findall(".//a[@download]"):
        assert ElementTree.fromstring(base64.b64decode(link.get("href").split(",")[1])).tag.endswith("}svg")

    tables = [rows_of(table) for table in page.findall(".//table")]
    run = next(run for run in runs if run["run"]["name"] == "attack=mi-fgsm,eps=16,momentum=1")
    name, keys = "mi-fgsm, eps 16/255, momentum 1", ("recall@1", "recall@5", "recall@10", "map")
    marks = {"surrogate": "*", "target": ""}
    assert [name, *(f"{s['attacked'][key]:.1f}{marks[s['role']]}" for s in run["scores"] for key in keys)] in tables[0]
    assert [row[0] for row in tables[0][:2]] == ["clean", "mi-fgsm, eps 2/255, momentum 0"]
    assert next(row for row in tables[-1] if row[0] == name)[1:4] == ["16/255", "16/255", "10.0"]

    for extension in ("md", "tex", "csv"):
        misrank("report", "run", "--out", f"tables.{extension}")
    markdown = Page(MarkdownIt().enable("table").render((tmp_path / "tables.md").read_text())).root
    assert [rows_of(table) for table in markdown.findall(".//table")] == tables
    assert f"{name} & 16/255 & 16/255 & 10.0 & " in (tmp_path / "tables.tex").read_text()
    with (tmp_path / "tables.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["run"] == name]
    assert [float(row["attacked_map"]) for row in rows] == [score["attacked"]["map"] for score in run["scores"]]


def test_users_text_stays_text(misrank, report, tiny, captioned, judges, tmp_path):
    entries = json.loads(captioned.read_text())
    for entry in entries:
        entry["caption"] = [f"{entry['caption'][0]} {HOSTILE}"]
    captioned.write_text(json.dumps(entries))
    shutil.copytree(tiny("siglip"), tmp_path / HOSTILE)
    misrank("attack", "--attack", "random", "--model", HOSTILE, "--data", captioned, *judges, "--out", "run")
    page = report("run")
    assert page.find(".//script") is None
    assert HOSTILE in text_of(page.find(".//header/div")) and HOSTILE in titles_of(page)[1]
    card = page.find(".//article")
    item = item_of(card, tmp_path / "run")
    captions = card.findall(".//p[@class='caption']")
    assert [text_of(caption) for caption in captions] == item["clean_caption"] + item["caption"]
    changed = [words for words in zip(*(text_of(one).split() for one in captions), strict=True) if len(set(words)) > 1]
    assert all(one.find("mark").text in word for one, word in zip(captions, changed[0], strict=True))
    assert shlex.split(page.find(".//pre").text)[5] == HOSTILE

    for extension in ("md", "tex", "csv"):
        misrank("report", "run", "--out", f"tables.{extension}")
    markdown = Page(MarkdownIt().enable("table").render((tmp_path / "tables.md").read_text())).root
    assert rows_of(markdown.findall(".//table")[2])[0][1] == HOSTILE
    assert r"\textbackslash{}input\{x\} 50\% a\_b\textbar{}{*}c{*} \$d\$" in (tmp_path / "tables.tex").read_text()
    for name in ("tables.csv", "run/ranks.csv"):
        with (tmp_path / name).open() as file:
            assert {row["model"] for row in csv.DictReader(file)} == {"'" + HOSTILE}


def test_the_command_repeats_the_run(misrank, attack, report, tiny, classes, tmp_path):
    options = ["--attack", "pgd", "--seed", 3, "--sample", 5]
    attack("resnet", classes, *options)
    attack("resnet", classes, *options, "--target", tiny("vit"))
    command = shlex.split(report("run").find(".//pre").text)
    (tmp_path / "run").rename(tmp_path / "first")
    misrank(*command[1:])
    assert contents(tmp_path / "run", "*/*", "*.csv") == contents(tmp_path / "first", "*/*", "*.csv")


def test_moved_data_and_old_runs_keep_their_tables_and_charts(misrank, attack, report, classes, tmp_path):
    attack("resnet", classes, "--attack", "odfa")
    before = report("run")
    shutil.rmtree(classes)
    after = report("run")
    assert titles_of(after) == titles_of(before) and text_of(after) == text_of(before)
    assert after.find(".//li/img") is None and after.find(".//article//figure/img") is not None
    old = report(FIXTURES / "format1/run", "run")
    assert len(old.findall(".//table")) == 7 and "on photos" in text_of(old.find(".//header"))


def test_bad_requests_are_refused_and_nothing_is_lost(misrank, attack, tiny, classes, tmp_path):
    attack("resnet", classes, "--attack", "random")
    (tmp_path / "mine.html").write_text("mine")
    kept = contents(tmp_path)
    for arguments, message in [
        (["run", "--out", "mine.html"], "already exists"),
        (["run", "--out", "run/ranks.csv", "--overwrite"], "own files"),
        (["run", "--out", "a.pdf"], "expected the name"),
        (["run", "--out", "a.csv", "--gradcam"], "would do nothing"),
        (["run", "--out", "a.html", "--gradcam", "--model", tiny("vit")], "is none of the models"),
        ([classes, "--out", "a.html"], "holds no run"),
    ]:
        assert message in misrank.refusal("report", *arguments)
    assert contents(tmp_path) == kept
    (tmp_path / "run/results.json").write_text("{}")
    assert "has changed" in misrank.refusal("report", "run", "--out", "a.html")


def test_an_audit_ends_with_a_report_of_its_worst_cases(classes, tmp_path):
    def pooled(images):
        return torch.nn.functional.avg_pool2d(images - 0.5, 4).flatten(1)

    functions = {"plain": pooled, "masked": lambda images: pooled((255 * images).round() / 255)}
    models = [package.Model(encode_image=function, image_size=16, name=name) for name, function in functions.items()]
    results = package.audit(models, classes, "audit", eps=[2 / 255, 40 / 255], limit=2, defence="jpeg:90")
    page = Page((tmp_path / "audit/report.html").read_text()).root
    assert results.findings and all(one.message in text_of(page.find(".//header")) for one in results.findings)
    assert titles_of(page)[0] == "R@1 against the budget"
    row = next(row for row in rows_of(page.find(".//main//table")) if row[0] == "audit, eps 40/255, defence jpeg:90")
    assert row[4::4] == [f"{score.attacked.map:.1f}*" for score in results[1].scores if score.defence]
    assert page.find(".//article") is not None and package.verify("audit")


@pytest.mark.parametrize("name", ["resnet", "vit"])
def test_gradcam_of_an_image_model(name, attack, report, tiny, tmp_path):
    folder, side = tiny(name), {"resnet": 128, "vit": 48}[name]
    for number in range(4):
        pixels = numpy.random.default_rng(number).integers(0, 256, (side // 16, side // 16, 3), "uint8")
        (tmp_path / "photos").mkdir(exist_ok=True)
        Image.fromarray(pixels).resize((side, side)).save(tmp_path / "photos" / f"{number}.png")
    attack(write_toml(tmp_path / "model.toml", weights=folder, size=side), "photos", "--attack", "odfa")
    shutil.rmtree(tmp_path / "photos")  # so that each query is compared with its clean self
    model, seen = hf.AutoModel.from_pretrained(folder), []
    layer = [one for key, one in model.named_modules() if key.endswith(("layernorm_before", "encoder.stages.1"))][-1]
    layer.register_forward_hook(lambda _module, _inputs, output: seen.append(output))

    def features(file):
        states = model(normalised(folder, saved(tmp_path / "run", file))).last_hidden_state
        return states[0, 0] if name == "vit" else states.mean((0, 2, 3))

    lit = 0
    for card in report("run", "--gradcam").findall(".//article"):
        item = item_of(card, tmp_path / "run")
        partner = features(item["clean_image"]).detach()
        for picture, file in zip(card.findall(".//img[@class='gradcam']"), ("clean_image", "image"), strict=True):
            [gradient] = torch.autograd.grad(features(item[file]) @ partner, seen[-1])
            grid = (lambda x: x[0, 1:].view(3, 3, -1)) if name == "vit" else (lambda x: x[0].permute(1, 2, 0))
            lit += assert_same_map(picture, (grid(seen[-1]) @ grid(gradient).mean((0, 1))).relu())
    assert lit > 0


def test_gradcam_and_match_probability_of_blip(attack, report, tiny, captioned, judges, tmp_path):
    folder = tiny("blip")
    attack(
        write_toml(tmp_path / "blip.toml", weights=folder, match_token="[CLS]"),
        captioned,
        "--attack",
        "random",
        *judges,
    )
    model = hf.BlipForImageTextRetrieval.from_pretrained(folder, attn_implementation="eager")
    tokenizer, seen = hf.AutoTokenizer.from_pretrained(folder), []
    attention = model.text_encoder.encoder.layer[0].crossattention.self
    attention.dropout.register_forward_hook(lambda _module, _inputs, output: seen.append(output))
    cards = report("run", "--gradcam").findall(".//article")
    assert len(cards) > 1
    for card in cards:
        item = item_of(card, tmp_path / "run")
        for number, (side, file) in enumerate((("clean", "clean_image"), ("attacked", "image"))):
            part = card.find(f".//div[@class='{side}']")
            tokens = tokenizer(text_of(part.find("p")).rstrip(" ."), return_tensors="pt", return_token_type_ids=False)
            logits = model(pixel_values=normalised(folder, saved(tmp_path / "run", item[file])), **tokens).itm_score[0]
            maps = (seen[-1] * torch.autograd.grad(logits[1], seen[-1])[0].relu())[0, :, :, 1:].mean(0).view(-1, 3, 3)
            assert assert_same_map(card.findall(".//img[@class='gradcam']")[number], maps.mean(0))
            words = part.findall("div/figure")
            assert [text_of(word) for word in words] == tokens.tokens()[1:-1]
            for word, expected in zip(words, maps[1:-1], strict=True):
                assert_same_map(word.find("img"), expected)
            probability = float(text_of(part.find("h4")).split("match probability ")[1])
            assert probability == pytest.approx(logits.softmax(0)[1].item(), abs=0.01)


def test_entailment_has_its_labels_and_maps(misrank, report, pairs, tmp_path):  # noqa: F811
    model = fused_model(tmp_path, "tcl_entailment")
    misrank("attack", "--attack", "pgd", "--model", model, *pairs[0], "--limit", 3, "--out", "run")
    card = report("run", "--gradcam", "--flatness").find(".//article")
    assert {text_of(one) for one in card.findall(".//li[@class='right']")} == {"✓ entailment"}
    assert "entailment probability" in text_of(card) and len(card.findall(".//img[@class='gradcam']")) == 2


def test_flatness_is_the_mean_change_along_unit_directions(classes, tmp_path):
    inputs = []

    def encode(images):
        inputs.append(images.detach().clone())
        return (images - 0.5).square().flatten(1)[:, ::7] - 0.02

    model = package.Model(encode_image=encode, image_size=224)
    package.attack(model, classes, "pgd", "run", limit=1)
    package.report("run", "without.html", flatness=True)
    assert "has no flatness" in (tmp_path / "without.html").read_text()
    package.report("run", "report.html", flatness=True, model=model)
    moved = torch.stack([images for images in inputs if len(images) == 5][-20:])
    attacked, clean = (saved(tmp_path / "run", f"{kind}/000000.png") for kind in ("attacked", "clean"))
    lengths = (moved - attacked).flatten(2).norm(dim=2)
    assert torch.allclose(lengths, torch.arange(4.0, 21, 4), rtol=0.02) and len(moved.unique(dim=0)) == 20

    def similarity(images):
        return torch.cosine_similarity(encode(images), encode(clean))

    expected = torch.stack([similarity(images) for images in moved]).mean(0) - similarity(attacked)
    [row] = rows_of(Page((tmp_path / "report.html").read_text()).root.find(".//section[@id='flatness']//table"))
    assert [float(cell) for cell in row[2:]] == pytest.approx(expected.tolist(), abs=1e-4)
    assert expected.abs().max() > 0.01


@pytest.mark.parametrize(("width", "dark"), [(360, True), (1280, False)])
def test_the_page_fits_a_browser(width, dark, attack, report, tiny, captioned, judges, tmp_path):
    attack("siglip", captioned, "--attack", "random", "--target", tiny("siglip2"), *judges)
    report("run")
    assert not re.search(r"(src|href)=\"(?!data:|#)|url\(", (tmp_path / "report.html").read_text())
    (tmp_path / "frame.html").write_text(f"""<iframe src="report.html" width="{width}" height="800"></iframe><script>
        onload = () => {{
          const page = frames[0].document;
          for (const details of page.querySelectorAll("details")) details.open = true;
          const right = (element) => element.getBoundingClientRect().right;
          const outside = (text) => right(text) > right(text.ownerSVGElement) + 1;
          document.title = JSON.stringify({{
            spill: page.documentElement.scrollWidth - page.documentElement.clientWidth,
            broken: [...page.images].filter((image) => !image.naturalWidth).length,
            clipped: [...page.querySelectorAll("svg text")].filter(outside).map((text) => text.textContent),
            paper: frames[0].getComputedStyle(page.body).backgroundColor}});
        }}</script>""")
    command = ["chromium", "--headless", "--no-sandbox", "--allow-file-access-from-files", "--dump-dom"]
    command += [f"--user-data-dir={tmp_path / 'profile'}", *["--force-dark-mode"] * dark, tmp_path / "frame.html"]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    found = json.loads(re.search("<title>(.*?)</title>", output)[1])
    assert found == {
        "spill": 0,
        "broken": 0,
        "clipped": [],
        "paper": "rgb(20, 22, 26)" if dark else "rgb(255, 255, 255)",
    }
