"""Small made-up dialogues, as a user's file and as Refbank's tables."""

import csv
import random

import pytest

from tests.running import run

DRAWING = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 4 4"><circle r="3" fill="{}"/></svg>'
COLOURS = ("red", "green", "blue", "yellow")
ADJECTIVES = ("round", "bright", "big", "plain", "smooth", "flat")


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def draw_blobs(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for colour in COLOURS:
        (folder / f"{colour}.svg").write_text(DRAWING.format(colour))


def played_rows(pairs=2, repetitions=3, seed=0):
    """Each pair describes four blobs again and again, in fewer words each time, and misses now and then."""
    rng, rows = random.Random(seed), []
    for pair in range(pairs):
        names = {colour: [*rng.sample(ADJECTIVES, 3), colour, "blob"] for colour in COLOURS}
        targets = [(n, colour) for n in range(repetitions) for colour in rng.sample(COLOURS, 4)]
        for turn, (repetition, colour) in enumerate(targets):
            others = [f"{other}.svg" for other in COLOURS if other != colour]
            rows.append(
                {
                    "id": f"p{pair}-{turn}",
                    "pair": f"p{pair}",
                    "image": f"{colour}.svg",
                    "distractors": ";".join(others),
                    "text": " ".join(names[colour][min(repetition, 3) :]),
                    "choice": rng.choice(others) if rng.random() < 0.2 else f"{colour}.svg",
                }
            )
    return rows


def rewritten(rows, turn, seed):
    """Change what is said and chosen in this turn of every dialogue, and all of the later turns."""
    rng, others = random.Random(seed), played_rows(len({row["pair"] for row in rows}), seed=seed + 1)
    changed = []
    for row, other in zip(rows, others, strict=True):
        number = int(row["id"].partition("-")[2]) + 1
        answer = {"text": other["text"], "choice": rng.choice(row["distractors"].split(";"))}
        changed.append(row if number < turn else row | answer if number == turn else row | other)
    return changed


@pytest.fixture(scope="session")
def blob_run(session_folder, session_cache):
    """A folder with the blobs' pictures, and a speaker and three listeners that were trained on dialogues."""
    folder = session_folder / "blobs"
    with session_cache.lock("blobs"):
        if not (folder / "done").exists():
            draw_blobs(folder)
            splits = ["test"] * 24 + ["val"] * 24 + ["train"] * 192
            rows = [row | {"split": split} for row, split in zip(played_rows(20), splits, strict=True)]
            data = ("dataset=custom", f"dataset.file={write_rows(folder / 'games.csv', rows)}")
            models = ("backbone=tiny", "listener=l0", "guides=[bag,vse]", "trainer.max_epochs=6")
            run(folder, "train", *data, "columns.dialogue=pair", *models, "logger=csv")
            (folder / "done").touch()
    return folder


def refbank_trial(game, number, target, text, choices=(), **columns):
    """A trial of `write_refbank`. `choices` maps each matcher to their choice."""
    usual = {"room_num": 1, "option_set": "A;B;C", "stage_num": 1, "rep_num": 1, "exclude": "NA"}
    usual |= {"describer": 1, "matchers": ";".join(map(str, choices)) or "NA"}
    return usual | columns | {"game_id": game, "trial_num": number, "target": target}, text, dict(choices)


def write_refbank(root, name, trials):
    """A text is one message, or a list of (role, text, irrelevant) in the order in which they were sent."""
    folder, tables = (
        root / "refbank" / "harmonized_data" / name,
        {"trials": [], "messages": [], "choices": []},
    )
    for number, (trial, said, choices) in enumerate(trials, 1):
        tables["trials"].append(trial | {"trial_id": number})
        said = [("describer", said, "NA")] if isinstance(said, str) else said
        keys = ("message_number", "role", "text", "message_irrelevant", "trial_id")
        messages = [dict(zip(keys, (n, *each, number), strict=True)) for n, each in enumerate(said, 1)]
        tables["messages"] += reversed(messages)
        tables["choices"] += [
            {"choice_id": c, "player_id": p, "trial_id": number} for p, c in choices.items()
        ]
    for table, rows in tables.items():
        if rows:
            write_rows(folder / f"{table}.csv", rows)
        else:
            (folder / f"{table}.csv").write_text("choice_id,player_id,trial_id\n")
    pictures = root / "refbank" / "image_data"
    draw_blobs(pictures / "images")
    listed = [{"image_id": name, "image_path": f"{c}.svg"} for name, c in zip("ABCD", COLOURS, strict=True)]
    write_rows(pictures / "image_metadata.csv", [*listed, {"image_id": "unseen/1.png", "image_path": "NA"}])
