"""Made-up rounds in the layout of Colors in Context, whose texts name the target's hue."""

import csv
import random

HUES = {"red": 0, "yellow": 60, "green": 120, "teal": 180, "blue": 240, "purple": 300}
GAMES = [*(f"1000-{n}" for n in range(12)), "2641-2", "3000-1", "5913-4", "6000-1", "6000-2"]
ROUNDS, CONDITIONS = 18, ("far", "split", "close")


def colour_rows():
    """In every sixth round the listener misses. A close round's speaker writes twice."""
    rng = random.Random(0)
    for game in GAMES:
        for number in range(1, ROUNDS + 1):
            names, condition = rng.sample(list(HUES), 3), CONDITIONS[number % 3]
            row = {"gameid": game, "roundNum": number, "condition": condition}
            order = (1, 0, 2) if number % 6 == 1 else (0, 2, 1)
            for patch, place in zip(("click", "alt1", "alt2"), order, strict=True):
                row[f"{patch}Status"] = ("target", "distr1", "distr2")[place]
                values = (HUES[names[place]] + rng.randrange(10), rng.randrange(60, 100), 50)
                row |= dict(zip((f"{patch}Col{part}" for part in "HSL"), values, strict=True))
            yield row | {"role": "speaker", "contents": names[0].title()}
            if condition == "close":
                yield row | {"role": "listener", "contents": "which, the darker?"}
                yield row | {"role": "speaker", "contents": f"not {names[1]}"}


def write_colours(root, rows=None, encoding="utf-8", **dialect):
    rows, path = rows or list(colour_rows()), root / "colors" / "filteredCorpus.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, rows[0], **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path
