"""A study of grey pictures whose texts name a shade, so that a simulated participant can really look."""

import io
import re
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from PIL import Image

from benchmarks.synthetic_sweep import synthetic_cell
from pragdiv.games import Game, Referent
from pragdiv.web.study.building import build_study
from pragdiv.web.study.lists import Plan, Wishes
from tests.running import Running

SCRIPT = "=<img src=x onerror=window.attacked=true>"
SETTINGS = [{"decoder": "beam"}, {"decoder": "es", "lambda": 0.5}]
GAMES = 24
COLOURS = {"red": (214, 32, 32), "blue": (31, 95, 214), "yellow": (242, 200, 0), "black": (17, 17, 17)}


def shade(number):
    return 10 + 10 * (number % GAMES)


def make_study(folder, boxes=False, settings=SETTINGS, options=3, **wishes):
    """The first cell's text names a distractor in odd games. The others' always name the target."""
    cells = [synthetic_cell(setting, GAMES, folder.parent / "noise") for setting in settings]
    for number, cell in enumerate(cells):
        for n, said in enumerate(cell.predictions):
            said["text"] = f"{SCRIPT} shade {shade(n + (n % 2 if number == 0 else 0))}"
    games = [_game(folder.parent, n, boxes, options) for n in range(GAMES)]
    data = SimpleNamespace(fetch_images=lambda referents: None)
    plan = Plan(games, len(cells), Wishes(**wishes))
    design = build_study(folder, {cell.metrics["label"]: cell for cell in cells}, plan, data)
    (folder / "consent.txt").write_text(f"Simulated consent {SCRIPT}")
    return design


def choice_by_looking(text, options, fetch):
    """The option whose middle has the colour that the text names."""
    named = re.search(r"shade (\d+)", text)
    wanted = [int(named[1])] * 3 if named else COLOURS[text.split()[1]]

    def distance(option):
        image = Image.open(io.BytesIO(fetch(option["image"])))
        x, y, width, height = option["box"] or (0, 0, 1, 1)
        seen = image.getpixel((int((x + width / 2) * image.width), int((y + height / 2) * image.height)))
        return sum(abs(a - b) for a, b in zip(seen, wanted, strict=True))

    if len(options) == 1:  # is it true?
        return int(distance(options[0]) > 9)
    return min(range(len(options)), key=lambda n: distance(options[n]))


@contextmanager
def serving(folder, *arguments, port=0, **options):
    """A page's server as a process of its own, with its `address`."""
    server = Running(folder, "tools", *arguments, "--port", port, **options)
    try:
        assert server.wait_until(lambda: "Ctrl-C" in Path(server.log).read_text()), Path(
            server.log
        ).read_text()
        server.address, server.port = re.search(r"(http://.+:(\d+)/)", Path(server.log).read_text()).groups()
        yield server
    finally:
        server.process.kill()
        server.process.join()


def _game(folder, number, boxes, options):
    if boxes:
        scene, path = Image.new("RGB", (150, 50)), folder / f"scene{number}.png"
        for place in range(3):
            scene.paste((shade(number + place),) * 3, (50 * place, 0, 50 * place + 50, 50))
        scene.save(path)
        # Annotated at twice the file's size.
        referents = [
            Referent(number + 100 * n, str(path), number, (100 * n, 0, 100, 100), (300, 100))
            for n in range(3)
        ]
    else:
        referents = [Referent(number + 100 * n, str(folder / f"{number}-{n}.png")) for n in range(options)]
        for place, referent in enumerate(referents):
            Image.new("RGB", (40, 30), (shade(number + place),) * 3).save(referent.image)
    return Game(referents[0], tuple(referents[1:]), (f"shade {shade(number)}",))
