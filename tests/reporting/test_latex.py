import shutil
import subprocess

import pytest

from pragdiv.errors import UserError
from pragdiv.reporting.results import Results
from pragdiv.reporting.tables.latex import latex_document, latex_table
from pragdiv.reporting.tables.table import Line, Table, Value
from pragdiv.storage.results import read_cell

pytestmark = [
    pytest.mark.external,
    pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX"),
    pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs Poppler's pdftotext"),
]


def compiled(folder):
    command = ["pdflatex", "-no-shell-escape", "-halt-on-error", "-interaction=nonstopmode", "tables.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Float too large" not in done.stdout and "multiply defined" not in done.stdout
    return subprocess.check_output(["pdftotext", "-layout", "tables.pdf", "-"], cwd=folder, text=True)


def test_a_sweeps_tables_compile(sweep, tmp_path):
    text = compiled(shutil.copytree(sweep / "paper", tmp_path / "paper"))
    assert "Accuracy at matched CIDEr" in text and "R&D" in text and "100% #1" in text


def test_any_character_compiles_and_a_long_table_fits_its_page(tmp_path):
    characters = "".join(map(chr, [*range(0x530), *range(0x2000, 0x2070), 0xD800, 0x1F600]))
    labels = [r"\input{absent}", "[1]", "*", *(characters[n : n + 16] for n in range(0, len(characters), 16))]
    table = Table("all", "%", ["&"], [Line(label, [Value("-1.5")]) for label in labels], groups=[("_", 1)])
    (tmp_path / "all.tex").write_text(latex_table(table, "all", "#", published=False), encoding="utf-8")
    (tmp_path / "tables.tex").write_text(latex_document(["all.tex"]))
    text = compiled(tmp_path)
    assert "input{absent}" in text and "[U+1F600]" in text and text.count("1.5") == len(labels)


def test_chosen_games_compile_with_their_pictures_and_texts(sweep, tmp_path):
    boxes, captions = read_cell(sweep / "9"), read_cell(sweep / "5")
    results = Results(sweep, examples=[0, 3])
    for name, content in results._report._appendix.items():
        (tmp_path / name).write_bytes(content)
    files = [path.name for path in tmp_path.glob("*-examples.tex")]
    (tmp_path / "tables.tex").write_text(latex_document(files))
    text = " ".join(compiled(tmp_path).split())
    assert text.count("Game 0") == text.count("Game 3") == 2 and "Game 6" not in text
    assert captions.predictions[3]["text"] in text and boxes.predictions[3]["text"] in text
    assert "window.attacked" in text
    pictures = subprocess.check_output(["pdfimages", "-list", "tables.pdf"], cwd=tmp_path, text=True)
    assert pictures.count("jpeg") == 2 * 2 * 3
    with pytest.raises(UserError, match="examples= names 999"):
        Results(sweep, examples=[999])
