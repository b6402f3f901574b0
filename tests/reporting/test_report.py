import json
import shutil

import pytest
from PIL import Image

from benchmarks.synthetic_sweep import FRONTIER_GRID, synthetic_cell, write_sweep
from pragdiv.errors import UserError
from pragdiv.reporting.analysis.findings import Findings
from pragdiv.reporting.analysis.sections import build_sections
from pragdiv.reporting.figures.plots import lambda_by_split, main_figures
from pragdiv.reporting.html.page import Thumbnails, section_gallery
from pragdiv.reporting.report import build_report
from pragdiv.reporting.summary import print_cell, print_results, write_results
from pragdiv.storage.results import read_cell, write_failure

SLUG = "coco-test-2-distractors"


@pytest.fixture
def broken_sweep(make_cell, tmp_path):
    cells = [make_cell("beam"), make_cell("es", lambda_=0.5), make_cell("rsa", alpha=1)]
    folder = write_sweep(tmp_path / "sweep", cells)
    write_failure(folder / "1", "Cannot read <b>a.jpg</b> [/red]")
    shutil.rmtree(folder / "2")
    return folder


def page_data(page):
    return json.loads(page.read_text().split('id="data">')[1].split("</script>")[0])


def test_the_paper_gets_every_table_and_figure(sweep):
    for name in ("main", "tests", "matched-cider", "likelihood-diversity-published", "linguistic"):
        assert r"\toprule" in (sweep / "paper" / f"{SLUG}-{name}.tex").read_text()
    assert "(66.98)" in (sweep / "paper" / "coco-test-accuracy-by-distractors-published.tex").read_text()
    for x in ("cider", "ttr1", "lambda", "alpha"):
        pdf = (sweep / "paper" / f"{SLUG}-accuracy-{x}.pdf").read_bytes()
        assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf
        assert Image.open(sweep / "paper" / f"{SLUG}-accuracy-{x}.png").width > 1000


def test_the_tidy_csv_gives_back_each_cells_scores(sweep, read_csv):
    rows = read_csv(sweep / "paper" / "items.csv")
    assert len(rows) == 8 * 120 + 2 * 12
    lines = [row for row in rows if (row["decoder"], row["lambda"]) == ("es", "0.3")]
    metrics = read_cell(sweep / "5").metrics
    assert sum(float(row["cider"]) for row in lines) / 120 == pytest.approx(metrics["cider"])
    assert sum(row["correct"] == "True" for row in lines) / 1.2 == pytest.approx(metrics["accuracy"])


def test_hostile_text_stays_text(sweep, hostile, read_csv):
    page = (sweep / "report.html").read_text()
    assert page.count("<script") == 2 and "<img src=x" not in page and "<b>é" not in page
    latex = next((sweep / "paper").glob("z*-main.tex")).read_text()
    assert r"R\&D\_100\%" in latex and "R&D" not in latex
    files = [write_results(sweep), *(sweep / "paper").glob("*.csv")]
    fields = {text for file in files for row in read_csv(file) for pair in row.items() for text in pair}
    assert "'" + hostile["formula"] in fields and not any(text.startswith("=") for text in fields)


def test_an_unfinished_sweep_reports_what_it_has(broken_sweep, without_figures, read_csv, capsys):
    page = build_report([broken_sweep], broken_sweep).read_text()
    assert "1 of 3 cells finished" in page and "1 failed, 1 not run yet" in page
    assert "Cannot read &lt;b&gt;a.jpg" in page
    assert {row["decoder"] for row in read_csv(broken_sweep / "paper" / "items.csv")} == {"beam"}
    rows = read_csv(write_results(broken_sweep))
    states = [(row["status"], bool(row["cider"])) for row in rows]
    assert states == [("finished", True), ("failed", False), ("pending", False)]
    print_results(broken_sweep)
    printed = capsys.readouterr().out
    assert "ES λ=0.5 (FAILED)" in printed and "RSA α=1 (not run)" in printed and "[/red]" in printed


def test_a_sweep_with_no_finished_cell_still_has_a_report(broken_sweep):
    shutil.rmtree(broken_sweep / "0")
    assert "0 of 3 cells finished" in build_report([broken_sweep], broken_sweep).read_text()


def test_baselines_are_in_the_report_but_not_in_results_csv(make_cell, tmp_path, without_figures, read_csv):
    write_sweep(tmp_path, [make_cell("rsa", alpha=1), make_cell("beam")], baselines=["beam"])
    assert [row["decoder"] for row in read_csv(write_results(tmp_path))] == ["rsa"]
    assert "Differences from beam search" in build_report([tmp_path], tmp_path).read_text()


def test_several_folders_make_one_report(make_cell, tmp_path, without_figures, read_csv):
    folders = [
        write_sweep(tmp_path / str(n), [make_cell("beam", seed=n), make_cell("topk", temperature=1, seed=n)])
        for n in range(3)
    ]
    page = build_report([folders[0], folders[1], folders[0], folders[2] / "1"], tmp_path / "out")
    rows = [row for row in read_csv(tmp_path / "out" / "paper" / "intervals.csv") if row["score"] == "cider"]
    assert [(row["label"], row["runs"]) for row in rows] == [("Beam", "1"), ("Top-k t=1", "3")]
    assert f"±{float(rows[1]['sd']):.3f}" in page.read_text()


def test_a_rebuild_removes_its_own_stale_files_only(make_cell, tmp_path, without_figures):
    first = write_sweep(tmp_path / "a", [make_cell("beam")])
    build_report([first], tmp_path)
    (tmp_path / "paper" / "mine.tex").write_text("mine")
    build_report([write_sweep(tmp_path / "b", [make_cell("beam", distractors=4)])], tmp_path)
    assert (tmp_path / "paper" / "mine.tex").exists() and not list(tmp_path.glob(f"paper/{SLUG}*"))


def test_a_report_outlives_its_images(tmp_path, without_figures, caplog):
    folder = write_sweep(tmp_path / "sweep", [synthetic_cell({"decoder": "beam"}, 4, tmp_path / "images")])
    pictures = page_data(build_report([folder], folder))["pictures"]
    shutil.rmtree(tmp_path / "images")
    assert page_data(build_report([folder], tmp_path / "again"))["pictures"] == pictures
    (folder / "thumbnails.json").write_text("{")
    assert not any(picture["source"] for picture in page_data(build_report([folder], folder))["pictures"])
    assert "lacks 4 images" in caplog.text


@pytest.mark.parametrize(("name", "cause"), [("absent", "is not a folder"), (".", "neither sweep.json")])
def test_a_wrong_folder_is_named(tmp_path, name, cause):
    with pytest.raises(UserError, match=cause):
        build_report([tmp_path / name], tmp_path)


def test_scores_may_be_missing(make_cell, tmp_path, capsys):
    cells = [make_cell("beam", 1), make_cell("es", 1, lambda_=0.5)]
    for cell in cells:
        cell.metrics |= {"accuracy": None, "listener": None, "cider": 0.0}
        cell.items = [{"id": 0, "image_id": 0, "cider": 0.0}]
    assert (
        "Accuracy" not in build_report([write_sweep(tmp_path, cells)], tmp_path).read_text().split("<h3>")[1]
    )
    print_cell(cells[1])
    printed = capsys.readouterr().out
    assert "ES λ=0.5" in printed and printed.split("accuracy")[1].split()[0] == "–"


@pytest.mark.slow
def test_a_crowded_sweep_features_a_few_curves_and_gives_all_in_panels(make_cell):
    [section] = build_sections([make_cell(**settings) for settings in FRONTIER_GRID])
    findings = Findings(section)
    assert len(findings.featured) == 5 and [curve.title for curve in findings.featured[:2]] == ["ES", "RSA"]
    assert [picture.name for picture in main_figures(findings)][2] == f"{SLUG}-accuracy-cider-panels"
    assert 2 < sum(row["leading"] for row in section_gallery(findings, Thumbnails())["rows"]) <= 5


def test_types_stand_in_for_ttr_when_some_row_is_too_short(make_cell):
    cells = [make_cell("beam", 120), make_cell("es", 120, lambda_=0.5)]
    cells[0].metrics["ttr1"] = None
    pictures = main_figures(Findings(build_sections(cells)[0]))
    assert pictures[1].name == f"{SLUG}-accuracy-types"


def test_reg_splits_share_a_figure_of_lambda(make_cell):
    cells = [make_cell("es", lambda_=v, task="reg", split=s) for v in (0.3, 0.7) for s in ("testA", "testB")]
    family = [Findings(section) for section in build_sections(cells)]
    assert lambda_by_split(family, "reg")[0].png.startswith(b"\x89PNG")
    assert lambda_by_split(family[:1], "reg") == []
