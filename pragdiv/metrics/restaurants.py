"""How people word the values of E2E's slots, as patterns over the tokens of `slots.py`.

Tokens are in lower case, without accents, hyphens or apostrophes, and one space apart: "isn t kid friendly".
"""


def _any(choices: str) -> str:
    return f"(?:{'|'.join(choice.strip() for choice in choices.split(','))})"


NOT = _any(r"not|non|no|none|nor|never|neither|\w*n t|isnt|arent|doesnt|dont|cannot")
DEGREE = _any(
    "very, quite, fairly, pretty, rather, relatively, somewhat, slightly, really, extremely, so, too, that,"
    "a bit, a little, kind of, only, just, also, generally, usually, typically, consistently, about, around"
)
LINK = _any(
    "is, are, was, were, s, be, being, been, of, as, at, in, on, it, its, them, a, an, the, that, which, :,"
    f"considered, to, tends?, can, here, there, this, place, by customers, from customers, {DEGREE}"
)
PRICE = _any(r"pric(?:e[ds]?|ing)(?: (?:range[ds]?|point|level|bracket|tag))?, cost(?:s|ing)?")
RATER = _any("customers?(?: s)?, costumers?, consumers?, user, guest, client")
RATING = f"(?:{RATER} )?(?:service |satisfaction |approval |star )?" + _any(
    r"rat(?:e[ds]?|ings?), review(?:s|ed)?, rank(?:s|ed|ings?)?, scores?, satisfaction, feedback, quality"
)
LOW = _any("low(?:er|est|ly)?, below average, (?:lower|less) than average")
MIDDLE = _any(
    "(?<!above )(?<!below )(?<!than )average(?:ly|d)?, moderate(?:ly|d)?, medium, mid(?:dle)?(?: level)?,"
    "midrange, decent(?:ly)?, fair(?:ly)?, ok(?:ay)?, normal, standard"
)
HIGH = _any("high(?:er|est|ly)?, upper, above average(?:ly)?, (?:higher|more) than average")
GOOD = _any(
    "excellent(?:ly)?, great, outstanding, perfect, top, best, rave, superb, amazing, fantastic, exceptional"
)
BAD = _any("poor(?:ly)?, bad(?:ly)?, terrible, awful, negative, worst")
OF_FIVE = r"(?: stars?)? (?:out of|out|of|/) (?:5|five)"
MONEY = r"(?:[£$€le] |gbp )?"
TWENTY, THIRTY = _any(r"20(?:\.00)?, twenty"), _any(r"30(?:\.00)?, thirty")
FIGURE = _any(r"\d+, £, one, three, five, less, more, under, over, between, from")
YOUNG = _any("famil(?:y|ies)(?: with (?:young |small )?(?:children|kids))?, child(?:ren|s)?s?, kids?")
ADULT = _any("adults?, grown ups?")
ADMITTED, ORIENTED = _any("welcomed?, allowed, permitted, accepted"), "orient(?:at)?ed"
PLACE = _any("place, venue, establishment, restaurant, pub, coffee shop, environment, atmosphere, setting")
INVITES = _any(
    "welcom(?:es?|ing), allow(?:s|ing)?, accepts?, bring, take, for, (?:friendly|open|caters?|suited) to"
)
WELCOME = (
    f"{YOUNG}(?: are| is)?(?: very| also)? (?:friend(?:ly)?|{ORIENTED}|{ADMITTED})|{YOUNG} {PLACE}"
    f"|{INVITES}(?: the| your)?(?: whole| entire| young| small)? {YOUNG}"
)
NEARBY = r"(?:(?!but |and |or |near |yet |with |though |although )[a-z]+ )"  # a word of the same clause


def _graded(grade: str, noun: str, other: str) -> str:
    """Match "low prices", "low ratings and prices" and "prices are low", but not "prices, low ratings"."""
    whole = rf"(?>{noun}\b)"
    before = f"{grade}(?: ranged?| end| in| on)? {whole}"
    shared = rf"{grade} {other} and {whole}(?!(?: {LINK})* (?:{FIGURE}|{LOW}|{MIDDLE}|{HIGH})(?!\S))"
    subject = f"{whole}(?: and {other}| (?:of|for) (?:the |this |their |its )?[a-z]+(?= is| are))?"
    after = rf"{subject}(?: {LINK}){{0,4}} {grade}(?! {other}\b| {noun}\b)"
    # "An average price of £30" is a mean, and no grade.
    return rf"(?:(?!average {whole}(?: {LINK})* {FIGURE}(?!\S))(?:{before})|{shared}|{after})"


def _price(grade: str) -> str:
    return _graded(grade, PRICE, RATING)


def _rating(grade: str) -> str:
    return _graded(grade, RATING, PRICE)


def _stars(number: str) -> str:
    before = f"(?<!of )(?<!/ )(?<!out ){number}(?:{OF_FIVE}| star(?:s|red)?| {RATING})"
    return f"{before}|{RATING}(?: {LINK}){{0,3}} {number}(?:{OF_FIVE})?"


CHEAP = ("cheap", "less than £20")
MODERATE = ("moderate", "£20-25")
DEAR = ("high", "more than £30")
POOR, AVERAGE, FINE = ("low", "1 out of 5"), ("average", "3 out of 5"), ("high", "5 out of 5")

# Each pattern with the values that it can stand for. Among matches that overlap, the longest counts.
WORDINGS: dict[str, list[tuple[tuple[str, ...], str]]] = {
    "eatType": [
        (("pub",), "(?:gastro)?pubs?|public house|tavern"),
        (("coffee shop",), "coffee(?: ?(?:shop|house)s?)?|cafes?"),
        (("restaurant",), "restaurants?"),
    ],
    "food": [
        (("Chinese",), "chinese"),
        (("English",), "english|british|breakfasts?"),
        (("Fast food",), "fast ?foods?|(?:ham)?burgers?|fries"),
        (("French",), "french(?! fries)|wines?|cheeses?"),
        (("Indian",), "indian"),
        (("Italian",), "italian|pasta|spaghetti"),
        (("Japanese",), "japanese|sushi"),
    ],
    "area": [
        (("riverside",), "river(?:s| ?side| ?front| ?bank)?|water ?(?:front|side)"),
        (("city centre",), "(?:city|town)(?: s)? cent(?:re|er)|in the cent(?:re|er)|centrally|downtown"),
        (("city centre",), "(?:cent(?:re|er)|heart|middle) of (?:the )?(?:city|town|cambridge)"),
    ],
    "priceRange": [
        (CHEAP, f"cheap(?:ly|er|est)?|inexpensive(?:ly)?|budget|{_price(LOW)}"),
        (CHEAP, f"(?:(?:less|lower|cheaper) th[ae][nt]|under|below|up to) {MONEY}{TWENTY}"),
        (CHEAP, f"{TWENTY}(?: [a-z]+)? or (?:less|under)"),
        (MODERATE, f"{_price(MIDDLE)}|mid ?range(?! {RATING})"),
        (MODERATE, rf"{TWENTY}(?: £| pounds)?(?: to| and)? {MONEY}(?:25(?:\.00)?|twenty five)"),
        (DEAR, f"expensive(?:ly)?|price?y|costly|overpriced|high end|upscale|{_price(HIGH)}"),
        (DEAR, f"(?:(?:more|higher|greater) th[ae][nt]|over|above|from|at|upwards of) {MONEY}{THIRTY}"),
        (DEAR, f"{THIRTY}(?: [a-z]+)? (?:plus|[+]|(?:or|and) (?:more|up|over|above))"),
        (CHEAP + MODERATE, f"affordabl[ey]|{_price('reasonabl[ey]')}"),
        (CHEAP + MODERATE, f"{NOT}(?: {DEGREE})? (?:expensive|pricey)"),
        (MODERATE + DEAR, f"moderately expensive|{NOT}(?: {DEGREE})? cheap"),
    ],
    "customer rating": [
        (POOR, f"{_rating(LOW)}|{_rating(BAD)}"),
        (POOR, f"{NOT}(?: have| get)?(?: an?| {DEGREE})? (?:well|good|great|high(?:ly)?) {RATING}"),
        (POOR, _stars("(?:1|one)")),
        (AVERAGE, _rating(MIDDLE)),
        (AVERAGE, _stars("(?:3|three)")),
        (FINE, f"{_rating(HIGH)}|{_rating(GOOD)}|highly (?:recommended|regarded)"),
        (FINE, _stars("(?:5|five)")),
        (AVERAGE + FINE, _rating("(?:good|well)")),
    ],
    "familyFriendly": [  # a text must say who may come: "food for adults" does not bar children
        (("yes",), WELCOME),
        (("no",), f"{NOT} {NEARBY}{{0,3}}(?:{WELCOME})|(?:no|without) {YOUNG}|unsuitable for {YOUNG}"),
        (("no",), f"{YOUNG}(?: are| is)? (?:{NOT} (?:{ADMITTED}|friendly)|unfriendly|free|at home)"),
        (("no",), f"{YOUNG} friendly(?: [:?])? no(?= [.,]|$)"),
        (("no",), f"{ADULT} (?:only|{ORIENTED}|{PLACE})|only (?:for|to) {ADULT}"),
    ],
}
