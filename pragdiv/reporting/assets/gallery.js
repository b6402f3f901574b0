// Users' text only ever enters the page as text nodes and attribute values.
const data = JSON.parse(document.getElementById("data").textContent);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child !== null && child !== false));
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const referentName = (number) => (number === 0 ? "target" : `distractor ${number}`);

const wholeOf = (referent) => [0, 0, ...data.pictures[referent.picture].size];

// Drawn in annotated pixels, since the file may be a downsized copy.
function picture(referent, view, label, ...overlays) {
  const { source, size: [width, height] } = data.pictures[referent.picture];
  const image = source
    ? svg("image", { href: source, width, height, preserveAspectRatio: "none" })
    : svg("g", { class: "missing" },
        svg("rect", { width, height }),
        svg("text", { x: width / 2, y: height / 2, "font-size": width / 10 }, "image missing"));
  const [x, y, across, down] = view;
  // The inner element clips a crop; the outer one sizes it.
  return svg("svg", { viewBox: `0 0 ${across} ${down}`, role: "img", "aria-label": label },
    svg("svg", { viewBox: `${x} ${y} ${across} ${down}`, width: across, height: down }, image, overlays.flat()));
}

function outline([x, y, width, height], kind, label, scene) {
  const size = Math.max(scene[2], scene[3]) / 22;
  return svg("g", { class: `box ${kind}` },
    svg("rect", { x, y, width, height, class: "halo" }),
    svg("rect", { x, y, width, height }),
    svg("text", { x: x + size / 3, y: y + size * 1.1, "font-size": size, "stroke-width": size / 4 }, label));
}

function scene(referents) {
  const whole = wholeOf(referents[0]);
  const boxes = referents.map((referent, number) =>
    outline(referent.box, number ? "distractor" : "target", number ? String(number) : "target", whole));
  return picture(referents[0], whole, "The target and its distractors", boxes.reverse());
}

function referentPictures(referents) {
  if (referents.every((referent) => referent.box && referent.picture === referents[0].picture)) {
    return html("div", { class: "referents scene" }, scene(referents));
  }
  const figures = referents.map((referent, number) =>
    html("figure", { class: number ? "distractor" : "target" },
      picture(referent, referent.box ?? wholeOf(referent), referentName(number)),
      html("figcaption", {}, referentName(number))));
  return html("div", { class: referents.length > 5 ? "referents many" : "referents" }, figures);
}

function attentionMap(target, encoded, token) {
  const weights = Array.from(atob(encoded), (character) => character.charCodeAt(0) / 255);
  const side = Math.round(Math.sqrt(weights.length));
  const view = target.box ?? wholeOf(target);
  const [width, height] = [view[2] / side, view[3] / side];
  const shades = weights.map((weight, cell) =>
    svg("rect", {
      x: view[0] + (cell % side) * width,
      y: view[1] + Math.floor(cell / side) * height,
      width,
      height,
      "fill-opacity": 0.8 * (1 - weight),
      "shape-rendering": "crispEdges",
    }));
  return picture(target, view, `Attention for ${token}`, shades);
}

function meter(value) {
  if (value === null) return "–";
  const text = value > 0 && value < 0.001 ? value.toExponential(0) : value.toFixed(value < 0.01 ? 3 : 2);
  return html("span", { class: "meter", style: `--value:${100 * value}%` }, text);
}

function traceTable(steps, target) {
  const column = (number) => steps.map((step) => step[number]);
  const [tokens, probabilities, beliefs, sentinels, preferred, maps] = [0, 1, 2, 3, 4, 5].map(column);
  const line = (name, cells) =>
    html("tr", {}, html("th", { scope: "row" }, name), cells.map((cell) => html("td", {}, cell)));
  const table = html("table", {},
    html("tr", {}, html("td"), tokens.map((token) => html("th", { scope: "col" }, token))),
    line("Literal probability", probabilities.map(meter)),
    line("Belief in target", beliefs.map(meter)),
    line("Literal choice", preferred.map((word) => (word === null ? html("small", {}, "same") : html("b", {}, word)))),
    sentinels.some((value) => value !== null) && line("Sentinel", sentinels.map(meter)),
    maps.some(Boolean) && line("Attention", maps.map((map, n) => (map ? attentionMap(target, map, tokens[n]) : "–"))));
  return html("div", { class: "trace scroll", tabindex: 0 }, table);
}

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
    html("span", { class: "text" }, markedText(said), Boolean(said.truncated) && html("small", {}, "(cut at max_length)")),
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
      chosen.some((n) => item.said[rows[n].beam]?.correct === !to && item.said[n].correct === to));
    const kept = { all: items, fixed: turned(true), broken: turned(false) };
    const titles = { all: "All games", fixed: "Fixed", broken: "Broken" };
    for (const option of outcomes.options) option.text = `${titles[option.value]} (${kept[option.value].length})`;
    const shown = [...ofKind("beam", "baseline"), ...chosen].sort((a, b) => a - b);
    const cards = kept[outcomes.value].map((item) => card(item, rows, shown));
    games.replaceChildren(...(cards.length ? cards : [html("p", { class: "note" }, "No such game in this subset.")]));
  }

  const judged = items.some((item) => ofKind("beam").some((n) => typeof item.said[n].correct === "boolean"));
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
