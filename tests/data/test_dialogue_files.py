"""A user's file as dialogues."""

import random

import pytest

from pragdiv.data import dialogues
from pragdiv.data.custom import CustomDataModule
from pragdiv.data.distractors import build_games
from pragdiv.errors import UserError
from pragdiv.storage.files import fingerprint
from pragdiv.vision.images import game_keys
from tests.dialogues import draw_blobs, played_rows, write_rows

HEADER = "pair,image,distractors,text,choice"
DOG, CAT = "dog.jpg,cat.jpg,a dog", "cat.jpg,dog.jpg,a cat"


@pytest.fixture
def read(tmp_path, write, cache):
    def games(rows, limit=None, **columns):
        file = write("a.csv", rows) if isinstance(rows, str) else write_rows(tmp_path / "a.csv", rows)
        data = CustomDataModule("custom", cache, file, columns={"dialogue": "pair"} | columns)
        return build_games(data.corpus, cache, "all", limit=limit)

    return games


def test_each_turn_has_exactly_the_earlier_rows_of_its_pair_as_history(read):
    rows = sorted(played_rows(3), key=lambda row: int(row["id"][3:]))  # the pairs take turns in the file
    games = {game.id: game for game in read(rows)}
    for at, row in enumerate(rows):
        earlier = [(r["image"], r["text"], r["choice"]) for r in rows[:at] if r["pair"] == row["pair"]]
        game = games[row["id"]]
        assert [(turn.target.id, turn.text, turn.choice) for turn in game.history] == earlier
        assert (game.target.id, game.place.repetition) == (row["image"], len(earlier) // 4 + 1)
    assert len({referent for game in games.values() for referent in game.referents}) == 4


def test_the_number_that_ends_an_id_orders_shuffled_rows(read, caplog):
    rows = played_rows()
    expected = read(rows)
    random.Random(0).shuffle(rows)
    assert read(rows, turn="id") == expected
    assert "(p1, p0) are out of order" in caplog.text or "(p0, p1) are out of order" in caplog.text


def test_turns_are_numbers_however_a_spreadsheet_writes_them(read):
    rows = "".join(f"{turn},a,dog.jpg,a dog {turn}\n" for turn in ("1.0E+01", "2.50", "-3", "+4"))
    assert [game.references[0][6:] for game in read(f"turn,pair,image,text\n{rows}")] == [
        "-3",
        "2.50",
        "+4",
        "1.0E+01",
    ]


def test_a_file_needs_no_ids_or_distractors_and_may_change_partners(read):
    rows = "a,0,Ann,dog.jpg,a dog\na,0,Ann,cat.jpg,\na,0,Ann,fox.jpg,it\na,1,Bo,dog.jpg,dog"
    first, _, last = read(f"pair,rep,partner,image,text\n{rows}")
    assert (first.id, [other.id for other in first.distractors]) == ("a/001", ["fox.jpg"])
    assert ([turn.text for turn in last.history], last.shared_history) == (["a dog", "it"], ())
    assert (first.place.repetition, last.place.repetition) == (1, 2)


def test_dialogues_may_share_their_ids_and_be_about_texts(read):
    rows = "".join(f"1,{pair},owl,fox,a bird,Fox\n2,{pair},fox,owl,a beast,NA\n" for pair in "ab")
    games = read(f"id,pair,mr,options,text,choice\n{rows}", input="mr")
    assert [game.id for game in games] == ["a/1", "a/2", "b/1", "b/2"]
    assert games[1].history[0].choice == games[1].target.id == games[3].target.id


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            f"turn,{HEADER}\n1,a,{DOG},\n1,Team B,{DOG},\n1,team b,{CAT},",
            "line 4: dialogue Team B repeats the turn 1, which line 3",
        ),
        (f"id,{HEADER}\nx,a,{DOG},\nx,a,{DOG},", "line 3: dialogue a repeats the id x"),
        (f"id,{HEADER}\na-10,a,{DOG},\na-2,a,{CAT},", "dialogue a are out of order: the id a-2 follows a-10"),
        (
            f"rep,{HEADER}\n2,a,{DOG},\n1,a,{CAT},\n1,a,{DOG},",
            "line 4: the turns of dialogue a are out of order",
        ),
        (f"turn,{HEADER}\n1,a,{DOG},\nlast,a,{CAT},", "line 3: in dialogue a, 'turn' is 'last'"),
        (f"{HEADER}\na,{DOG},dog.jpg\na,{CAT},fox.jpg", "line 3: in dialogue a, the choice fox.jpg is none"),
        (f"split,{HEADER}\ntest,a,{DOG},\nval,a,{CAT},", "line 3: dialogue a is in val here, and in test"),
        (f"{HEADER}\na,{DOG},\n,{CAT},", "line 3: 'pair' is empty"),
        (f"{HEADER}\na,{DOG},\nNA,{CAT},", "line 3: 'pair' is NA"),
        (f"{HEADER}\n1.23E+15,{DOG},", "line 2: a spreadsheet has shortened"),
        (f"partner,{HEADER}\nAnn,a,{DOG},\n,a,{CAT},", "line 3: in dialogue a, 'partner' is empty"),
        (f"{HEADER}\na,{DOG},\na,cat.jpg,,a cat,", "line 3: in dialogue a, 'distractors' is empty"),
        (f"{HEADER}\na,{DOG},\na,{CAT},\na,Dog.jpg,cat.jpg,it,", "line 4: in dialogue a, Dog.jpg differs"),
        (f"{HEADER}\na,{DOG},", "line 2: in dialogue a, the distractor cat.jpg is not"),
    ],
)
def test_a_fault_names_its_dialogue(read, rows, message):
    with pytest.raises(UserError, match=message):
        read(rows)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("2024-01-31", "2024-02-01"),
        ("Jan 31", "Feb 1"),
        ("10h59", "11h00"),
        ("b1_t9", "b2_t1"),
        ("t -2", "t 1"),
    ],
)
def test_turns_that_their_last_number_would_misorder_are_refused(read, first, second):
    with pytest.raises(UserError, match=f"line 3: in dialogue a, 'turn' is '{second}' here and '{first}'"):
        read(f"turn,{HEADER}\n{first},a,{DOG},\n{second},a,{CAT},")


def test_stray_spellings_and_silent_turns_give_the_clean_files_games(read):
    clean = read(f"turn,{HEADER}\n2,a,{DOG},\n3,a,{CAT},\n4,a,{DOG},\n5,a,{CAT},\n10,a,{DOG},")
    rows = [f"turn 10, A ,{DOG},", f"Turn2,a\u200b,{DOG},", f"turn 3,a,{CAT},", f"turn 4,a,{DOG},"]
    rows += [f"turn 5,\ufeffa,{CAT},", "turn 11,a,cat.jpg,dog.jpg,NA,"]
    assert read("\n".join([f"turn,{HEADER}", *rows])) == clean
    assert [game.id for game in read(f"turn,{HEADER}\n1.0,7.0,{DOG},\n2.0,7.0,{CAT},")] == ["7/001", "7/002"]


def test_numbered_pictures_are_not_taken_for_numbered_turns(read):
    first, second, _ = read(f"id,{HEADER}\n1,a,2,3,two,3\n2,a,3,1,three,3\n3,a,1,2,one,1")
    assert [[referent.id for referent in game.referents] for game in (first, second)] == [[2, 3], [3, 1]]
    assert second.history[0].choice == 3


def test_a_turn_with_several_references_keeps_its_choice(read):
    _, second = read(f"{HEADER}\na,dog.jpg,cat.jpg,\"['a dog', 'a pup']\",cat.jpg\na,{CAT},")
    assert (second.history[0].text, second.history[0].choice) == ("a dog", "cat.jpg")


def test_a_dialogue_that_is_too_long_is_refused(read, monkeypatch):
    monkeypatch.setattr(dialogues, "MAX_TURNS", 11)
    with pytest.raises(UserError, match="has 12 turns, and the limit is 11"):
        read(played_rows())


def test_a_limit_takes_whole_dialogues_and_a_larger_one_adds_to_them(read):
    rows = played_rows(6)
    small, large = read(rows, limit=13), read(rows, limit=36)
    assert (len(small), len(large), len({game.dialogue for game in large})) == (24, 36, 3)
    assert all(game in large for game in small)


def test_a_cache_key_hashes_each_turn_once_and_follows_all_of_it(read, tmp_path, cache, calls_of):
    draw_blobs(tmp_path)
    games = read(rows := played_rows(3, repetitions=5))
    with calls_of(fingerprint) as calls:
        key = game_keys([game.blind() for game in games], cache)
    assert len(calls) <= len(rows) and sum(len(repr(call["parts"])) for call in calls) < 1000 * len(rows)
    changes = ({"text": "other"}, {"choice": ""}, {"partner": "new"})
    edited = [
        [{"partner": "old"} | row | (change if at == 0 else {}) for at, row in enumerate(rows)]
        for change in changes
    ]
    assert len({key, *(game_keys([g.blind() for g in read(each)], cache) for each in edited)}) == 4
