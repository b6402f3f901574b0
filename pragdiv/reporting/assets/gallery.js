function markedText(said) {
  if (!said.text) return [html("i", {}, "(empty)")];
  return said.text.split(" ").flatMap((word, n) => [said.fresh.includes(n) ? html("mark", {}, word) : word, " "]);
}

function verdict(said) {
  if (typeof said.correct !== "boolean") return html("span");
  const miss = said.choice !== null ? referentName(said.choice) : said.box ? "wrong box" : "no choice";
  return html("span", { class: `verdict ${said.correct ? "right" : "wrong"}` }, said.correct ? "✓ target" : `✗ ${miss}`);
}

function toggle(label, parent, draw) {
  const button = html("button", { type: "button", "aria-expanded": false }, label);
  let panel = null;
  button.addEventListener("click", () => {
    panel?.remove();
    panel = panel ? null : parent.appendChild(draw());
    button.setAttribute("aria-expanded", panel !== null);
  });
  return button;
}

function listenerBox(target, box) {
  const whole = wholeOf(target);
  const boxes = [outline(target.box, "target", "target", whole), outline(box, "distractor", "listener", whole)];
  return html("div", { class: "found" }, picture(target, whole, "The listener's box", boxes));
}

function descriptionLine(row, said, target) {
  const line = html("li", { class: row.kind });
  const buttons = html("span", { class: "buttons" },
    Boolean(said.box) && toggle("Box", line, () => listenerBox(target, said.box)),
    said.trace.length > 0 && toggle("Trace", line, () => traceTable(said.trace, target)));
  return fill(line, {}, [
    html("span", { class: "decoder" }, row.label),
    html("span", { class: "text" }, markedText(said)),
    verdict(said),
    buttons,
  ]);
}

function card(item, rows, shown) {
  const references = item.references.length > 0 && html("details", {},
    html("summary", {}, "References"),
    html("ul", {}, item.references.map((text) => html("li", {}, text))));
  return html("article", { class: "game", "data-id": item.id },
    html("div", {}, referentPictures(item.referents), html("p", { class: "note" }, `Item ${item.id}`)),
    html("div", {},
      html("ul", { class: "said" }, shown.map((n) => descriptionLine(rows[n], item.said[n], item.referents[0]))),
      references));
}

function drawGallery(holder, { rows, items }) {
  const ofKind = (...kinds) => rows.flatMap((row, n) => (kinds.includes(row.kind) ? [n] : []));
  const [beam] = ofKind("beam");
  const choices = [
    ["Leading settings", rows.flatMap((row, n) => (row.leading ? [n] : []))],
    ["Pragmatic decoders", ofKind("pragmatic")],
    ["All decoders", ofKind("other").length ? ofKind("pragmatic", "other") : []],
    ...ofKind("pragmatic", "other").map((n) => [rows[n].label, [n]]),
  ].filter(([, numbers]) => numbers.length > 0);
  const decoders = html("select", { name: "decoder" }, choices.map(([label]) => html("option", {}, label)));
  const outcomes = html("select", { name: "outcome" }, ["all", "fixed", "broken"].map((value) => html("option", { value })));
  const games = html("div");

  function draw() {
    const chosen = choices[decoders.selectedIndex]?.[1] ?? [];
    const turned = (to) => items.filter((item) =>
      item.said[beam]?.correct === !to && chosen.some((n) => item.said[n].correct === to));
    const kept = { all: items, fixed: turned(true), broken: turned(false) };
    const titles = { all: "All games", fixed: "Fixed", broken: "Broken" };
    for (const option of outcomes.options) option.text = `${titles[option.value]} (${kept[option.value].length})`;
    const shown = [...ofKind("beam", "baseline"), ...chosen].sort((a, b) => a - b);
    const cards = kept[outcomes.value].map((item) => card(item, rows, shown));
    games.replaceChildren(...(cards.length ? cards : [html("p", { class: "note" }, "No such game in this subset.")]));
  }

  const judged = items.some((item) => typeof item.said[beam]?.correct === "boolean");
  const controls = html("div", { class: "controls" },
    html("label", {}, "Decoder ", decoders), judged && html("label", {}, "Show ", outcomes));
  controls.addEventListener("change", () => {
    draw();
    if (holder.getBoundingClientRect().top < 0) holder.scrollIntoView();
  });
  fill(holder, {}, [choices.length > 0 && controls, games]);
  draw();
}

// One section shows at a time, and its gallery is drawn when it first does.
function showChapter() {
  const chapters = [...document.querySelectorAll(".chapter")];
  const place = document.getElementById(location.hash.slice(1));
  const current = place?.closest(".chapter") ?? chapters[0];
  for (const chapter of chapters) chapter.hidden = chapter !== current;
  for (const link of document.querySelectorAll(".chapters a")) {
    link.setAttribute("aria-current", link.hash === `#${current.id}`);
  }
  const holder = current?.querySelector(".gallery");
  if (holder && !holder.hasChildNodes()) drawGallery(holder, data.galleries[current.id]);
}

addEventListener("hashchange", showChapter);
showChapter();
