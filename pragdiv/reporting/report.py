"""report.html and the files for a paper, from the folders of sweeps."""

import html
from collections.abc import Sequence
from pathlib import Path

from pragdiv.reporting.summary import entry_labels
from pragdiv.reporting.sweeps import read_entries
from pragdiv.storage.files import write_text


def build_report(folders: Sequence[Path], output: Path) -> Path:
    entries = [entry for folder in folders for entry in read_entries(folder)]
    lines = [f"{label}: {e.record}" for label, e in zip(entry_labels(entries), entries, strict=True)]
    write_text(output / "report.html", "<pre>" + html.escape("\n".join(lines)) + "</pre>")
    return output / "report.html"
