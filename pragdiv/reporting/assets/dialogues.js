// Whole dialogues: either a row for each target with its mentions side by side, or a row for each turn.
function drawDialogues(holder, { rows, dialogues }) {
  const choose = (name, title, labels) => {
    const select = html("select", { name }, labels.map((label) => html("option", {}, label)));
    select.addEventListener("change", draw);
    return [select, html("label", {}, `${title} `, select)];
  };
  const [dialogue, dialogueLabel] = choose("dialogue", "Dialogue", dialogues.map(({ id }) => id));
  const [speaker, speakerLabel] = choose("speaker", "Decoder", rows.map(({ label }) => label));
  const [order, orderLabel] = choose("order", "Show", ["by target", "turn by turn"]);
  const human = rows.findIndex((row) => row.human);
  speaker.selectedIndex = Math.max(rows.findIndex((row) => row.leads), 0);
  const table = html("table");

  const shown = (referent) =>
    "text" in referent ? textCard(referent) : picture(referent, referent.box ?? wholeOf(referent), referent.id);

  const verdict = (who, right, ...more) =>
    right !== null && html("span", { class: `verdict ${right ? "right" : "wrong"}` }, `${right ? "✓" : "✗"} ${who}`, more);

  function line(said, referents, isBeside) {
    const chosen = said.correct === false && said.choice !== null && [" chose ", shown(referents[said.choice])];
    const partly = said.people !== null && said.people % 100 ? ` (${Math.round(said.people)}% right)` : "";
    return html("p", { class: isBeside ? "beside-people" : "" },
      html("span", { class: "text", dir: "auto" }, isBeside && "A person: ", said.text), " ",
      verdict(`person${partly}`, said.people === null ? null : said.people >= 50),
      verdict("partner", said.partner),
      !isBeside && verdict("listener", said.correct, ...(chosen || [])));
  }

  function cell(turn, referents) {
    const beside = human >= 0 && human !== speaker.selectedIndex;
    return html("td", { "data-turn": turn.turn },
      html("small", {}, `turn ${turn.turn}${turn.new_partner ? ", new partner" : ""}`),
      line(turn.said[speaker.selectedIndex], referents, false),
      beside && line(turn.said[human], referents, true));
  }

  function draw() {
    const { turns, referents } = dialogues[dialogue.selectedIndex];
    const targets = [...new Set(turns.map((turn) => turn.target))];
    const lines = order.selectedIndex
      ? turns.map((turn) => [turn])
      : targets.map((target) => turns.filter((turn) => turn.target === target));
    const width = Math.max(...lines.map((mentions) => mentions.length));
    const titles = order.selectedIndex ? ["Text"] : Array.from({ length: width }, (_, n) => `Mention ${n + 1}`);
    table.replaceChildren(
      html("tr", {}, ["Target", ...titles].map((title) => html("th", { scope: "col" }, title))),
      ...lines.map((mentions) =>
        html("tr", {},
          html("th", { scope: "row" }, shown(referents[mentions[0].target])),
          mentions.map((turn) => cell(turn, referents)))));
  }

  draw();
  fill(holder, {}, [
    html("div", { class: "choices" }, dialogueLabel, speakerLabel, orderLabel),
    html("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": "A whole dialogue" }, table),
  ]);
}

for (const holder of document.querySelectorAll(".dialogues")) {
  drawDialogues(holder, data.dialogues[holder.closest(".chapter").id]);
}
