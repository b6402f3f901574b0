import pytest

from pragdiv.attributes import MalformedInput, Slot, parse_slots, write_slots

LIST = "name[Blue Spice], customer rating[5 out of 5], priceRange[£20-25]"


@pytest.mark.parametrize(
    "typed", [LIST, f" {LIST}, ", LIST.replace(", ", ";"), LIST.replace("[", " [ "), LIST.replace(",", "")]
)
def test_a_list_is_read_however_it_is_spaced(typed):
    slots = parse_slots(typed)
    assert slots[1] == Slot("customer rating", "5 out of 5")
    assert write_slots(slots) == LIST


@pytest.mark.parametrize(
    "text", ["A pub.", "He said it was their's [sic], twice.", "Turing[1] was born in 1912.", "See table [2]"]
)
def test_a_sentence_has_no_slots(text):
    assert parse_slots(text) is None


@pytest.mark.parametrize(
    "text",
    [
        " ",
        "name[Blue Spice",
        "name[Blue Spice, eatType[pub]",
        "name Blue Spice], eatType[pub]",
        "name[Blue Spice], pub",
        "name[Blue Spice], eatType[]",
        "stars[5], name[Blue Spice]]",
    ],
)
def test_a_broken_list_is_refused(text):
    with pytest.raises(MalformedInput):
        parse_slots(text)
