"""serving.json: the options of `pragdiv study serve` that a restart must not lose."""

import json
import re
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from pragdiv.errors import UserError, check_number
from pragdiv.storage.files import write_json
from pragdiv.storage.migrations import VERSIONS, check_version

FILE = "serving.json"
ABANDONED_AFTER = 30


@dataclass(frozen=True)
class Serving:
    codes: list[tuple[float, str]] = field(default_factory=list)  # each completion code, after its start time
    abandoned_after: float = ABANDONED_AFTER  # minutes without an answer

    @property
    def code(self) -> str | None:
        return self.codes[-1][1] if self.codes else None

    def code_at(self, moment: float) -> str | None:
        """Return the code for someone who finished then. Who finished before there was one gets the first."""
        earlier = [code for since, code in self.codes if since <= moment]
        return earlier[-1] if earlier else next((code for _, code in self.codes), None)

    def changed(self, code: str | None = None, abandoned_after: float | None = None) -> "Serving":
        """Return these options with those that are given."""
        serving = self
        if code is not None and code != self.code:
            if not re.fullmatch(r"[\w-]{1,100}", code):
                raise UserError("--completion-code takes letters and digits. Copy the code, not its address.")
            serving = replace(serving, codes=[*self.codes, (time.time(), code)])
        if abandoned_after is not None:
            check_number("--abandoned-after", abandoned_after, 0, 10**6, above=True)
            serving = replace(serving, abandoned_after=abandoned_after)
        return serving


def read_serving(folder: Path) -> Serving:
    if not (path := folder / FILE).is_file():
        return Serving()
    try:
        check_version(stored := json.loads(path.read_bytes()), "study", path)
        codes = [(float(since), str(code)) for since, code in stored["codes"]]
        return Serving(codes, float(stored["abandoned_after"]))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged. Delete it, and serve with --completion-code again.") from error


def write_serving(folder: Path, serving: Serving) -> None:
    write_json(folder / FILE, {"format_version": VERSIONS["study"]} | asdict(serving))
