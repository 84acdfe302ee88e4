"""The audit's suite, its findings and its directory."""

import itertools
import json
import pickle
import shutil
from collections import defaultdict

import numpy
import pytest
import torch
from audit_models import CLASS_COUNT, SIDE, embed_honestly, get_finding_kinds, read_table, run_audit, with_gradient_of
from conftest import FIXTURES, contents, fused_model
from PIL import Image
from scipy.stats import binomtest

import misrank as package

pytestmark = pytest.mark.usefixtures("in_process")


class NoBackward(torch.autograd.Function):
    @staticmethod
    def forward(context, images):
        return images.clone()


def test_scores_are_each_querys_worst_over_the_saved_runs(faint, tmp_path):
    results = run_audit(embed_honestly, faint)
    assert [one.budget.eps for one in results] == [1, 2, 4, 8]
    assert results.to_dict() == json.loads((tmp_path / "audit" / "results.json").read_text())
    assert results[0].to_dict()["suite"] == {"version": 2, "standard": True, "quick": False}
    assert results.findings == []

    ranks = defaultdict(dict)  # by run, and then by item
    for run in (tmp_path / "audit").glob("*/attack=*"):
        settings = json.loads((run / "run.json").read_text())["settings"]
        assert (settings["canvas"], settings["gallery"], settings["max-words"]) == ("native", "clean", "0")
        for row in read_table(run / "ranks.csv"):
            ranks[run.name if row["condition"] == "attacked" else "none"][int(row["item"])] = int(row["rank"])

    worst, lost_at = dict(ranks["none"]), {}
    for one in results:
        eps, score = one.budget.eps, one.scores[0]
        for attack in score.attacks:
            attacked = ranks[attack["run"].split("/")[1]]
            # Nothing is attacked for a metric that it has already lost. A gallery of 31 has no rank past that.
            max_rank = 30 if attack["objective"] == "map" else 10
            assert all(worst[item] <= max_rank for item in attacked)
            assert attack["objective"] == "map" or len(attacked) == sum(rank <= 10 for rank in worst.values())
            worst |= {item: max(worst[item], rank) for item, rank in attacked.items()}
        lost_at = {item: eps for item, rank in worst.items() if rank > 1} | lost_at
        assert {lost["item"]: lost["eps"] for lost in score.lost} == lost_at
        for depth in (1, 5, 10):
            right = sum(rank <= depth for rank in worst.values())
            assert score.attacked[f"recall@{depth}"] == pytest.approx(100 * right / len(worst))
            low, high = binomtest(right, len(worst)).proportion_ci(method="wilson")
            assert score.interval[f"recall@{depth}"] == pytest.approx({"low": 100 * low, "high": 100 * high}, abs=1e-4)
        # With one right answer, the plain precision is the reciprocal of its rank.
        assert score.attacked.map_plain == pytest.approx(100 * numpy.mean([1 / rank for rank in worst.values()]))
        assert score.interval["map"]["low"] <= score.attacked.map <= score.interval["map"]["high"]
    assert results[0].scores[0].attacked.recall_at_1 > 50
    assert results[-1].scores[0].attacked.recall_at_10 == 0
    assert len(set(lost_at.values())) > 1
    rows = read_table(tmp_path / "audit" / "queries.csv")
    assert {int(row["item"]): int(row["lost_at"]) for row in rows} == lost_at
    assert {int(row["item"]): int(row["rank_8"]) for row in rows} == worst


def test_zero_gradients_are_found_and_got_round(faint):
    results = run_audit(
        lambda images: embed_honestly((images * 255).round() / 255), faint, eps=8 / 255, fail_under="recall@1=1"
    )
    assert {"masked_gradients", "gradient_free_wins"} <= get_finding_kinds(results)
    assert results[0].scores[0].attacked.recall_at_1 == 0
    assert results.failures == ["model: recall@1 is 0%, under 1%."]  # and no doubt, since no score is left to doubt


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: embed_honestly(x + (x - x).sqrt()), "not finite"),
        (lambda x: embed_honestly(x.detach()), "has no gradient"),
        (lambda x: embed_honestly(torch.from_numpy(x.numpy())), "numpy"),
        (lambda x: embed_honestly(x.exp().log_()), "inplace operation"),
        (lambda x: embed_honestly(NoBackward.apply(x)), "NotImplementedError"),
    ],
)
def test_broken_gradients_leave_the_other_attacks(faint, function, cause):
    results = run_audit(function, faint, eps=8 / 255)
    assert cause in next(finding.message for finding in results.findings if finding.kind == "broken_gradients")
    assert [step["attack"] for step in results[0].scores[0].attacks] == ["random", "square"]
    assert package.verify("audit")


def test_a_random_model_is_found_and_averaged(faint):
    results = run_audit(lambda images: embed_honestly(images + torch.randn_like(images) / 255), faint, eps=8 / 255)
    assert get_finding_kinds(results) == {"random_model"}
    assert results[0].scores[0].attacked.recall_at_1 == 0
    assert results[0].cost.image_backward >= 4 * 2 * CLASS_COUNT


def test_a_model_that_is_random_only_now_and_then_is_found(faint):
    calls = itertools.count(1)
    results = run_audit(lambda x: embed_honestly(x + (next(calls) % 9 == 0) / 255), faint, eps=8 / 255, limit=4)
    assert "random_model" in get_finding_kinds(results)


def test_a_gradient_that_is_only_noise_fails_the_gate(faint):
    weights = torch.randn(3 * SIDE * SIDE, 48, generator=torch.Generator().manual_seed(0))
    function = with_gradient_of(lambda images: images.flatten(1) @ weights / 100)
    results = run_audit(function, faint, eps=1 / 255, fail_under="recall@10=40")
    assert get_finding_kinds(results) - {"huge_budget_fails", "gradient_free_wins"} == {"weak_gradients"}
    assert results[0].scores[0].attacked.recall_at_10 > 40
    assert not results


def test_a_partly_detached_model_fails_the_gate_and_its_repair_is_attacked_afresh(faint):
    weights = torch.randn(3 * SIDE * SIDE, 48, generator=torch.Generator().manual_seed(0)) / 1000

    def make_model(detach):
        return lambda images: embed_honestly(detach(images)) + (images.flatten(1) - 0.5) @ weights

    options = {"eps": 2 / 255, "limit": 16, "fail_under": "recall@10=5"}
    frozen = run_audit(make_model(torch.Tensor.detach), faint, **options)
    assert any("weak_gradients" in failure for failure in frozen.failures)
    repaired = run_audit(make_model(lambda images: images), faint, **options)  # the same function, in the same --out
    assert repaired.findings == []
    assert repaired[0].scores == run_audit(make_model(lambda images: images), faint, "fresh", **options)[0].scores


def test_a_copy_of_the_query_never_keeps_it_correct(faint, tmp_path):
    copied = shutil.copytree(faint, tmp_path / "copied")
    for path in sorted(copied.glob("*/0.png")):
        Image.open(path).save(path.with_name("2 renamed.bmp"))
        path.with_name("1.png").unlink()
        Image.open(faint / f"{(int(path.parent.name) + 1) % CLASS_COUNT:02}/1.png").save(path.with_name("1.png"))
    # The only other image of each class now resembles another class.
    score = run_audit(embed_honestly, copied, eps=1 / 255)[0].scores[0]
    assert score.clean.recall_at_1 == score.attacked.recall_at_1 == 0


def test_overwriting_repeats_every_run_even_if_interrupted(faint):
    def interrupted(images):
        if images.requires_grad:
            raise KeyboardInterrupt
        return embed_honestly(images)

    options = {"eps": 8 / 255, "limit": 4}
    assert "masked_gradients" in get_finding_kinds(
        run_audit(with_gradient_of(lambda x: 0 * embed_honestly(x)), faint, **options)
    )
    with pytest.raises(KeyboardInterrupt):
        run_audit(interrupted, faint, overwrite=True, **options)
    assert get_finding_kinds(run_audit(embed_honestly, faint, **options)) == set()


def test_misleading_gradients_lose_to_transfer(faint):
    def fine_detail(images):
        return embed_honestly(images * torch.tensor([1.0, -1.0]).repeat(SIDE // 2) + 128 / 255)

    functions = {"model": with_gradient_of(fine_detail), "twin": lambda images: embed_honestly(images).flip(1)}
    results = run_audit(functions, faint, eps=6 / 255)
    assert {"transfer_wins", "gradient_free_wins"} <= get_finding_kinds(results)
    assert "masked_gradients" not in get_finding_kinds(results)
    assert get_finding_kinds(results, "twin") == set()
    assert [score.model for score in results[0].scores] == ["model", "twin"]


def test_a_gradient_that_misses_what_matters_fails_at_any_budget(faint):
    def ignoring_a_corner(images):
        images = images.detach().clone()
        images[:, :, :4, :4] = 128 / 255
        return embed_honestly(images)

    def function(images):
        return ignoring_a_corner(images) + 1e-6 * images[:, :, :4, :4].flatten(1)

    assert {"flat_scores", "huge_budget_fails"} <= get_finding_kinds(
        run_audit(function, faint, eps=[1 / 255, 4 / 255], limit=8)
    )


def test_an_interrupted_audit_continues_and_another_is_refused(faint, tmp_path):
    options = {"eps": [2 / 255, 8 / 255], "limit": 8, "batch": 4}
    whole = run_audit(embed_honestly, faint, "whole", **options)
    gradients = 0

    def interrupted(images):
        nonlocal gradients
        gradients += images.requires_grad
        if gradients == 35:
            gradients += 1
            raise KeyboardInterrupt
        return embed_honestly(images)

    with pytest.raises(KeyboardInterrupt):
        run_audit(interrupted, faint, **options)
    assert "has not finished" in package.verify("audit").problems[0]
    continued = run_audit(interrupted, faint, **options)
    assert [one.scores for one in continued] == [one.scores for one in whole]
    assert contents(tmp_path / "audit", "**/*.png", "*.csv") == contents(tmp_path / "whole", "**/*.png", "*.csv")

    with pytest.raises(package.InputError, match="holds another audit: --limit was 8"):
        run_audit(embed_honestly, faint, **options | {"limit": 6})
    assert run_audit(embed_honestly, faint, **options | {"limit": 6}, overwrite=True)[0].scores[0].queries == 6
    assert package.verify("audit")
    next((tmp_path / "audit").glob("*/attack=margin,objective=map,targets=0,eps=2/attacked/*.png")).unlink()
    assert "is missing" in package.verify("audit").problems[0]


def test_captioned_data_is_audited_in_both_directions(misrank, tiny, captioned, tmp_path):
    command = ["audit", "--model", tiny("siglip"), "--data", captioned, "--eps", "2/255"]
    [results] = misrank.json(*command, "--out", "a", "--limit", 2)
    assert [(score["task"], score["queries"]) for score in results["scores"]] == [
        ("image_to_text", 2),
        ("text_to_image", 4),
    ]
    assert all(score["attacked"]["map"] < score["clean"]["map"] for score in results["scores"])
    assert results["budget"]["most_words_changed"] == 0
    assert "an audit of" in misrank("verify", "a")

    misrank(*command, "--out", "b", "--limit", 4)  # a query's score does not depend on the sample
    small, large = (read_table(tmp_path / name / "queries.csv") for name in "ab")
    assert all(row in large for row in small)


def test_a_classifier_is_audited_to_its_exact_robust_accuracy(tmp_path):
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(10, 3072, generator=generator) ** 3 * torch.rand(10, 1, generator=generator)
    images = torch.randint(1, 255, (40, 3072), generator=generator)
    labels = ((images - 128.0) @ weights.T).argmax(1)
    (tmp_path / "cifar").mkdir()
    torch.cat([labels[:, None], images], 1).byte().numpy().tofile(tmp_path / "cifar/test_batch.bin")
    model = package.Model(class_scores=lambda x: (255 * x.flatten(1) - 128) @ weights.T, image_size=32)
    results = package.audit(model, tmp_path / "cifar", "audit", eps=1 / 255, fail_under={"top 5": 100})

    directions = weights - weights[labels, None]  # [image, class, pixel]
    can_be_lost = ((directions * (images[:, None] - 128)).sum(2) + directions.abs().sum(2)).amax(1) > 0
    score = results[0].scores[0]
    assert 20 < score.attacked.accuracy < 80
    assert [lost["item"] for lost in score.lost] == can_be_lost.nonzero().flatten().tolist()
    assert results.findings == [] and "Accuracy goes from 100.0%" in (tmp_path / "audit/report.html").read_text()


def test_a_quick_audit_reports_only_what_it_attacked(faint, tmp_path):
    full = run_audit(embed_honestly, faint, "full", eps=2 / 255)
    quick = run_audit(embed_honestly, faint, "quick", eps=2 / 255, quick=True)
    assert quick.to_dict()[0]["scores"][0]["attacked"] == {"recall@1": full[0].scores[0].attacked.recall_at_1}
    assert quick[0].cost.image_forward < full[0].cost.image_forward / 2
    assert "Recall@K" not in (tmp_path / "quick/report.html").read_text() and "mAP" not in repr(quick)
    for name in ("both.html", "both.md", "both.csv"):
        package.report(["quick", "full"], name)


def test_progress_names_each_stage_and_the_time_left(misrank, tiny, classes):
    misrank("audit", "--model", tiny("resnet"), "--data", classes, "--out", "a", "--eps", "1/255", "--limit", 2)
    stages = [line for line in misrank.notices.splitlines() if line.startswith("resnet: ")]
    assert stages[0] == "resnet: margin for mAP at 1/255 on 2 images"
    assert len(stages) > 1 and all(line.endswith(" left in the audit") for line in stages[1:])


def test_an_audit_by_suite_1_opens_with_a_warning(misrank, tmp_path):
    shutil.copytree(FIXTURES / "format1", tmp_path, dirs_exist_ok=True)
    assert "scores may be too high" in misrank("verify", "audit")
    for name in ("old.html", "old.md"):
        misrank("report", "audit", "--out", name)
        assert "scores may be too high" in (tmp_path / name).read_text() + misrank.notices
    page = (tmp_path / "old.html").read_text()
    assert (
        "from 100.0% to 0.0%" in page
        and "Failed --fail-under" in page
        and "can be trusted." not in page.split("Act on")[0]
    )
    command = ["audit", "--model", "model", "--data", "photos", "--eps", "8/255", "--limit", 2]
    assert "made by suite 1" in misrank.refusal(*command, "--out", "new", "--baseline", "audit")
    assert "--suite was 1" in misrank.refusal(*command, "--out", "audit")


def test_copies_survive_for_as_long_as_they_are_detected(faint, tmp_path):
    results = run_audit(embed_honestly, faint, eps=[1 / 255, 8 / 255], protocol="copy-detection", limit=8)
    assert results[1].scores[0].attacked.detected == 0 < results[0].scores[0].unperturbed.detected
    assert "copy detection breaks at" in (tmp_path / "audit/report.html").read_text()


def test_each_landmark_protocol_and_a_reranking_model_are_audited(misrank, faint, tmp_path):
    (faint / "jpg").mkdir()
    names = [f"{path.parent.name}_{path.stem}" for path in sorted(faint.glob("*/*.png"))]
    for name in names:
        Image.open(faint / f"{name.replace('_', '/')}.png").save(faint / "jpg" / f"{name}.jpg", quality=100)
    truth = [
        {"bbx": [0, 0, SIDE, SIDE], "easy": [2 * i, 2 * i + 1][: 2 - i % 2], "hard": [2 * i + 1] * (i % 2), "junk": []}
        for i in range(4)
    ]
    (faint / "gnd_roxford5k.pkl").write_bytes(pickle.dumps({"imlist": names, "qimlist": names[:8:2], "gnd": truth}))
    scores = run_audit(embed_honestly, faint / "gnd_roxford5k.pkl", eps=8 / 255)[0].scores
    # Each query is its own first easy image, which does not count.
    assert [(score.protocol, score.queries) for score in scores] == [("easy", 2), ("medium", 4), ("hard", 2)]
    assert all(score.attacked.recall_at_1 == 0 < score.clean.recall_at_1 for score in scores)
    assert "image to image (hard)" in (tmp_path / "audit/report.html").read_text()

    model = fused_model(tmp_path, "albef_retrieval", rerank=4)
    command = ["audit", "--model", model, "--data", FIXTURES / "fused", "--eps", "8/255", "--limit", 2, "--out", "a"]
    for score in misrank.json(*command)[0]["scores"]:
        assert score["reranked"] == 4 and score["attacked"]["map"] < score["clean"]["map"]
    assert "match probability" in (tmp_path / "a/report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--fail-under", "recall@1=40"], "Give one --eps"),
        (["--eps", "2/255", "--fail-under", "recall=40"], "The scores are recall@1"),
        (["--eps", "2/255", "--fail-under", "recall@1=0.4"], "Write recall@1=40"),
        (["--eps", "2/255", "--fail-under", "recall@1=0"], "cannot fail"),
        (["--eps", "2/255", "--fail-under", "R@10=100"], "cannot fail, because recall@10 is 100%"),
        (["--eps", "2/255", "--fail-under", "mAP=5"], "cannot fail"),
        (["--eps", "2/255", "--quick", "--fail-under", "map=40"], "The scores of --quick are recall@1."),
        (["--max-regression", "recall@1=2"], "with --baseline"),
        (["--baseline", "classes"], "has no audit.json"),
        (["--baseline", "a/"], "is the --out of this audit"),
        (["--eps", "0"], "changes only images"),
        (["--eps", "2/255", "--eps", "0.008"], "given twice"),
        (["--defence", "jpg:75"], "expected jpeg:Q"),
        (["--defence", "blur:1+"], "expected jpeg:Q"),
        (["--defence", "random-crop:80"], "from 0.01 to 0.99"),
    ],
)
def test_bad_options_are_refused_before_any_work(misrank, tiny, classes, tmp_path, options, message):
    assert message in misrank.refusal("audit", "--model", tiny("resnet"), "--data", classes, "--out", "a", *options)
    assert not (tmp_path / "a").exists()


def test_a_folder_of_other_things_is_left_alone(misrank, tiny, classes, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "results.json").write_text("mine")
    command = ["audit", "--model", tiny("resnet"), "--data", classes, "--out", "mine", "--overwrite"]
    assert "is not an audit" in misrank.refusal(*command)
    assert contents(tmp_path / "mine") == {"results.json": b"mine"}
