"""SPICE 1.0, through the jar that pycocoevalcap ships and Stanford's CoreNLP 3.6.0."""

import json
import logging
import os
import re
import tempfile
from functools import cached_property
from pathlib import Path
from statistics import fmean

from pragdiv.data.download import DownloadError, fetch, locked, unpack
from pragdiv.errors import UserError
from pragdiv.metrics.java import require_java, run_java, shipped
from pragdiv.metrics.referenced import Measured, ReferenceMetric, References
from pragdiv.metrics.resources import CORENLP_JARS, CORENLP_RELEASE, find_corenlp, resource_folder
from pragdiv.progress import say_once

CORENLP_URL = f"https://nlp.stanford.edu/software/{CORENLP_RELEASE}.zip"
JAR = "spice/spice-1.0.jar"
RHINO = Path("/usr/share/java/js.jar")
LAST_JAVA_WITH_JAVASCRIPT = 14

logger = logging.getLogger(__name__)


class Spice(ReferenceMetric):
    names = ("spice",)
    _works = False

    def __init__(
        self,
        tokeniser: str = "nltk",
        corenlp: str | None = None,
        download: bool | None = None,
        url: str = CORENLP_URL,
        sha256: str | None = None,
    ) -> None:
        super().__init__(tokeniser)
        self.folder = Path(corenlp).expanduser().absolute() if corenlp else None
        self.download, self.url, self.sha256 = download, url, sha256
        self._by_hand = f"Unpack {url} and set metrics.spice.corenlp= to its folder."

    def check(self) -> None:
        super().check()
        if not self._has_javascript:
            rounded = "On this Java, SPICE is rounded to three decimals."
            remedy = "For more, use Java 8 to 13 or `apt install librhino-java`."
            say_once(logger, f"{rounded} {remedy}", logging.WARNING)
        if not self._works:  # only scoring a text shows that this Java and these jars work together
            self._works = bool(self.measure(["a red square"], [["a red square"]]))

    def dependencies(self) -> list[object]:
        return [self._has_javascript, self._jars, shipped(JAR)]

    def measure(self, texts: list[str], references: References) -> Measured:
        items = [{"image_id": n, "test": text, "refs": references[n]} for n, text in enumerate(texts)]
        with tempfile.TemporaryDirectory(prefix="pragdiv-spice-") as folder:
            given, written = Path(folder, "input.json"), Path(folder, "output.json")
            given.write_text(json.dumps(items))
            # The jar formats its output file with JavaScript. Without that, it can only print the mean.
            printed = self._run([given, "-out", written] if self._has_javascript else [given])
            if written.exists():
                return {"spice": fmean(i["scores"]["All"]["f"] for i in json.loads(written.read_bytes()))}, {}
        if (mean := re.search(r"f-score:\s+(\d\.\d+) \(SPICE metric\)", printed)) is None:
            raise UserError(f"SPICE gave no score ({printed.strip()[-300:]}). Try Java 8 to 13.")
        return {"spice": float(mean[1])}, {}

    def _run(self, arguments: list[str | Path]) -> str:
        # The jar's manifest names its other libraries. Its -cache fails on new Java, macOS and NFS.
        jars = [*self._jars, shipped(JAR), *([RHINO] if RHINO.exists() else [])]
        command = ["-Xmx8G", "-cp", os.pathsep.join(map(str, jars)), "edu.anu.spice.SpiceScorer"]
        try:
            return run_java("SPICE", [*command, *arguments])
        except UserError as error:
            raise UserError(f"{error} SPICE was made for Java 8 to 13 and CoreNLP 3.6.0.") from error

    @cached_property
    def _has_javascript(self) -> bool:
        java = require_java("SPICE", "take spice out of metrics=")
        return java <= LAST_JAVA_WITH_JAVASCRIPT or RHINO.exists()

    @cached_property
    def _jars(self) -> list[Path]:
        if self.folder is None and self.download is not False and find_corenlp() is None:
            self._download_corenlp()
        if jars := find_corenlp(self.folder):
            return jars
        cause = "" if self.folder or self.download is not False else " and download=false is set"
        raise UserError(
            f"SPICE needs {' and '.join(CORENLP_JARS)}. {self.folder or resource_folder()} does not hold "
            f"both, whole{cause}. {self._by_hand}"
        )

    def _download_corenlp(self) -> None:
        folder, archive = resource_folder() / CORENLP_RELEASE, resource_folder() / f"{CORENLP_RELEASE}.zip"
        try:
            with locked(folder.parent, folder.name):
                if find_corenlp() is None:
                    logger.info(f"Downloading CoreNLP for SPICE from {self.url} into {folder}.")
                    fetch(self.url, archive, self.sha256)
                    unpack(archive, folder, CORENLP_JARS)
                    archive.unlink()
        except DownloadError as error:
            raise UserError(f"SPICE needs CoreNLP 3.6.0. {error} {self._by_hand}") from error
