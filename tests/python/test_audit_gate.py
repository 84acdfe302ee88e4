"""The audit's gate, its comparisons, and what it tells a model's owner."""

import json
import shutil

import numpy
import pytest
from audit_models import embed_coarsely, embed_honestly, read_table, run_audit, with_gradient_of
from misrank._command import run as run_command
from test_report import Page, text_of

import misrank as package

pytestmark = pytest.mark.usefixtures("in_process")


def read_header(directory):
    return Page((directory / "report.html").read_text()).root.find(".//header")


def test_the_gate_fails_on_a_low_score_or_on_masking(faint):
    options = {"eps": 1 / 255, "limit": 16}
    passing = run_audit(embed_honestly, faint, fail_under={"R@1": 40, "mAP": 40}, **options)
    assert passing and repr(passing).endswith("Passed --fail-under R@1=40 and --fail-under mAP=40.\n")
    reached = passing[0].scores[0].attacked.recall_at_1
    assert run_audit(embed_honestly, faint, fail_under={"recall@1": reached}, **options)
    strict = run_audit(embed_honestly, faint, fail_under={"recall@1": 40, "map": 100}, eps=4 / 255, out="strict")
    assert not strict and any("map is" in failure for failure in strict.failures)

    masked_model = with_gradient_of(lambda images: 0 * embed_honestly(images))
    masked = run_audit(masked_model, faint, "masked", fail_under="recall@1=40", **options)
    assert masked[0].scores[0].attacked.recall_at_1 > 40
    assert not masked and "cannot be trusted" in masked.failures[0]


def test_a_baseline_and_a_second_model_give_the_same_paired_differences(faint, tmp_path):
    options = {"eps": [1 / 255, 2 / 255]}
    run_audit({"old": embed_honestly}, faint, "old", **options)
    new = run_audit({"new": embed_coarsely}, faint, "new", baseline="old", max_regression={"R@1": 5}, **options)
    both = run_audit({"old": embed_honestly, "new": embed_coarsely}, faint, "both", **options)
    [comparison] = new[0].scores[0].comparisons
    assert both[0].scores[1].comparisons == [comparison | {"with": "model"}]

    before, after = (
        numpy.array([row["rank_1"] == "1" for row in read_table(tmp_path / name / "queries.csv")], float)
        for name in ("old", "new")
    )
    change = comparison["attacked"]["recall@1"]
    assert change["difference"] == pytest.approx(100 * (after - before).mean())
    assert change["low"] < change["difference"] < change["high"] < 0 and change["verdict"] == "worse"
    assert not new and any(
        f"recall@1 at 1/255 is {-change['difference']:.1f} points under" in one for one in new.failures
    )
    assert f"{change['difference']:+.1f} ({change['low']:+.1f} to {change['high']:+.1f}) worse" in repr(both)

    assert run_audit(embed_honestly, faint, "same", baseline="old", max_regression="recall@1=0", **options)
    assert run_audit(embed_honestly, faint, "better", baseline="new", max_regression="map=0", **options)


def test_the_documented_ci_example_gives_the_exit_status(faint, tmp_path, capfd):
    (tmp_path / "models.py").write_text(
        "import audit_models, misrank\n"
        "def make_released(): return misrank.Model(audit_models.embed_honestly, image_size=16)\n"
        "def make_worse(): return misrank.Model(lambda x: audit_models.embed_honestly(x)[:, :2], image_size=16)\n"
    )
    words = ["audit", "--quick", "--data", str(faint), "--eps", "16/255", "--overwrite", "--model"]
    assert run_command([*words, "models.py:make_released", "--out", "released"]) == 0
    (tmp_path / "baseline").mkdir()
    for name in ("audit.json", "query_scores.json"):
        shutil.copy(tmp_path / "released" / name, tmp_path / "baseline")
    gate = ["--out", "candidate", "--baseline", "baseline", "--max-regression", "R@1=5"]
    assert run_command([*words, "models.py:make_released", *gate]) == 0
    assert "Passed --max-regression R@1=5." in capfd.readouterr().out
    assert run_command([*words, "models.py:make_worse", *gate]) == 1
    assert "recall@1 with no attack is" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": 6}, "has other queries.*--limit 8"),
        ({"eps": 2 / 255}, "has no budget of 2/255"),
        ({"quick": True}, "has --quick false"),
        ({"protocol": "copy-detection"}, "is of other images"),
        ({"max_regression": "recall@1=100"}, "cannot fail"),
    ],
)
def test_a_baseline_that_cannot_be_paired_is_refused_before_any_work(faint, tmp_path, options, message):
    usual = {"eps": 8 / 255, "limit": 8}
    run_audit(embed_honestly, faint, "old", **usual)
    with pytest.raises(package.InputError, match=message):
        run_audit(embed_honestly, faint, "new", baseline="old", **usual | options)
    assert not (tmp_path / "new").exists()


def test_a_changed_baseline_is_refused(faint, tmp_path):
    run_audit(embed_honestly, faint, "old", eps=8 / 255, limit=4)
    shutil.copy(tmp_path / "old/results.json", tmp_path / "old/query_scores.json")
    with pytest.raises(package.InputError, match="has changed"):
        run_audit(embed_honestly, faint, "new", baseline="old", eps=8 / 255, limit=4)


def test_a_defence_has_its_clean_cost_beside_its_gain(faint, tmp_path):
    defences = ["bit-depth:6", "blur:1+jpeg:95"]
    results = run_audit(embed_honestly, faint, eps=8 / 255, defence=defences, fail_under="recall@1=1")
    scores = results[0].scores
    assert [score.defence for score in scores] == [*defences, None]
    assert scores[0].clean == scores[2].clean == scores[2].unperturbed
    assert [score.attacked.recall_at_1 for score in scores] == [0, 0, 0]
    assert len(results.failures) == 2  # the undefended model is not gated
    cost = scores[1].unperturbed.map - scores[2].unperturbed.map
    assert scores[1].comparisons[0]["unperturbed"]["map"]["difference"] == pytest.approx(cost)
    for text in (repr(results), text_of(read_header(tmp_path / "audit"))):
        assert all(
            part in text for part in ("clean cost", f"{cost:+.1f} (", "gain at 8/255", "Do not rely on bit-depth:6")
        )


def test_the_page_opens_with_the_smallest_budget_that_breaks_search(faint, tmp_path):
    results = run_audit(embed_honestly, faint)
    broken = next(one for one in results if one.scores[0].attacked.recall_at_1 <= 50)
    assert broken is not results[0] and broken is not results[-1]
    header = read_header(tmp_path / "audit")
    eps, recall = broken.budget.eps, broken.scores[0].attacked.recall_at_1
    expected = f"model: image to image search breaks at {eps}/255. Recall@1 goes from 100.0% to {recall:.1f}%"
    assert text_of(header.find(".//p")).startswith(expected) and expected in repr(results)
    assert [image.get("src")[:15] for image in header.findall(".//img")] == ["data:image/png;"] * 2
    assert all(part in text_of(header) for part in (f"attacked at {eps}/255", "No pass or fail", "What to do next"))


def test_a_python_model_is_shown_by_its_own_name(faint, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import misrank\ndef make(): return misrank.Model(lambda x: x.flatten(1), image_size=16, name='<shop> v2')"
    )
    words = ["audit", "--model", "mine.py:make", "--data", str(faint), "--out", "a", "--eps", "8/255", "--limit", "2"]
    assert run_command(words) == 0
    assert json.loads((tmp_path / "a/results.json").read_text())[0]["scores"][0]["model"] == "mine.py:make"
    assert text_of(read_header(tmp_path / "a").find(".//p")).startswith("<shop> v2: ")
