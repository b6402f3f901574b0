"""The table of the settings that a rule chose."""

from pragdiv.reporting import names
from pragdiv.reporting.analysis.choice import Choice
from pragdiv.reporting.tables.table import Line, Table, Value


def choice_table(choice: Choice, name: str) -> Table:
    score, several = choice.rule.score, len({setting["section"] for setting in choice.settings}) > 1
    places = names.decimals(score, [setting["value"] for setting in choice.settings])
    lines = []
    for setting in choice.settings:
        verdict = "chosen" if setting["chosen"] else "" if setting["allowed"] else "ruled out"
        texts = [setting["section"]] * several
        texts += [names.score_text(score, setting["value"], places=places)]
        texts += [names.score_text("accuracy", setting["share_of_beam"]), verdict]
        values = [Value(text, strong=setting["chosen"]) for text in texts]
        label = setting["label"] + names.inflation_mark(setting, score)
        lines.append(Line(label, values, setting["section"] + setting["decoder"], setting["cell"]))
    columns = ["Games"] * several + [names.score_title(score)]
    columns += [f"% of beam's {names.score_title(choice.likelihood)}", "Verdict"]
    marks = names.flag_notes(choice.settings)
    note = " ".join([choice.statement, "A tie goes to the setting that costs less.", *marks])
    return Table(name, f"The choice of settings on the {choice.rule.split} split", columns, lines, note)


def choice_sentences(choice: Choice) -> list[str]:
    """Return the rule, the settings that it chose, and the decoders for which it found none."""
    sentences, sections = [choice.statement], names.grouped(choice.settings, lambda found: found["section"])
    for settings in sections:
        where = f" for {settings[0]['section']}" * (len(sections) > 1)
        chosen = [setting["label"] for setting in settings if setting["chosen"]]
        lacking = [alike[0]["decoder"] for alike in choice.without_setting if alike[0] in settings]
        sentences += [f"The choice{where} is {names.listed(chosen)}."] if chosen else []
        sentences += [
            f"No setting of {names.cell_label(decoder, {})} met the rule{where}, so it is not reported."
            for decoder in lacking
        ]
    return sentences
