"""METEOR 1.5, through the jar that pycocoevalcap ships."""

import re
import tempfile
from pathlib import Path

from pragdiv.errors import UserError
from pragdiv.metrics.java import require_java, run_java, shipped
from pragdiv.metrics.referenced import Measured, ReferenceMetric, References

JAR = "meteor/meteor-1.5.jar"


class Meteor(ReferenceMetric):
    names = ("meteor",)

    def check(self) -> None:
        require_java("METEOR", "take meteor out of metrics=")
        shipped(JAR)
        super().check()

    def dependencies(self) -> list[object]:
        return [shipped(JAR)]

    def measure(self, texts: list[str], references: References) -> Measured:
        # Files have no separator that a text could hold, unlike the jar's `|||` protocol. They need
        # equally many references for each item, and since the best one counts, repeats change nothing.
        most = max(map(len, references))
        padded = [group[min(n, len(group) - 1)] for group in references for n in range(most)]
        with tempfile.TemporaryDirectory(prefix="pragdiv-meteor-") as folder:
            files = {Path(folder, "texts.txt"): texts, Path(folder, "references.txt"): padded}
            for path, lines in files.items():
                path.write_text("".join(line + "\n" for line in lines), encoding="utf-8", errors="replace")
            options = ["-l", "en", "-norm", "-r", str(most)]
            output = run_java("METEOR", ["-Xmx2G", "-jar", shipped(JAR), *files, *options])
        final = re.search(r"^Final score:\s+(\d\S*)", output, re.MULTILINE)
        if final is None:  # the jar reports its errors with exit status 0
            raise UserError(f"METEOR gave no score ({output.strip()[-300:]}). Take meteor out of metrics=.")
        return {"meteor": float(final[1])}, {}
