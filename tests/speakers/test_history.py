from pragdiv.games import Game, Referent, Turn
from pragdiv.speakers.history import earlier_mentions, with_history

DOG, CAT, FOX = (Referent(name, f"{name}.jpg") for name in ("dog", "cat", "fox"))
HISTORY = (
    Turn(DOG, (CAT,), "a brown\ndog", "cat"),
    Turn(CAT, (DOG,), "the cat", "cat"),
    Turn(FOX, (DOG,), "not on display", "fox"),
    Turn(DOG, (CAT,), "said to another", "dog", partner="b"),
    Turn(DOG, (CAT,), "the dog"),
)


def test_a_prompt_tells_what_the_partner_heard_and_how_it_went():
    game = Game(DOG, (CAT,), history=HISTORY)
    assert with_history("Describe it.", game).splitlines()[1:] == [
        'About this one: "a brown dog" (misunderstood)',
        'About another one: "the cat" (understood)',
        'About this one: "the dog"',
        "",
        "Describe it.",
    ]
    assert 'About this one: "the cat"' in with_history("Describe it.", game.about(CAT))
    assert earlier_mentions(game) == [HISTORY[0], HISTORY[4]]


def test_a_new_partner_gets_the_plain_prompt():
    assert with_history("Describe it.", Game(DOG, (CAT,), history=HISTORY, partner="c")) == "Describe it."


def test_a_prompt_keeps_the_last_mentions_of_a_long_dialogue():
    history = tuple(Turn(DOG, (CAT,), f"dog {number}") for number in range(100))
    lines = with_history("", Game(DOG, (CAT,), history=history)).splitlines()[1:-1]
    assert lines == [f'About this one: "dog {number}"' for number in (97, 98, 99)]
