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

function outline([x, y, width, height], kind, label, scene, number = null) {
  const size = Math.max(scene[2], scene[3]) / 22;
  return svg("g", { class: `box ${kind}`, "data-referent": number },
    svg("rect", { x, y, width, height, class: "halo" }),
    svg("rect", { x, y, width, height }),
    svg("text", { x: x + size / 3, y: y + size * 1.1, "font-size": size, "stroke-width": size / 4 }, label));
}

function scene(referents) {
  const whole = wholeOf(referents[0]);
  const boxes = referents.map((referent, number) =>
    outline(referent.box, number ? "distractor" : "target", number ? String(number) : "target", whole, number));
  return picture(referents[0], whole, "The target and its distractors", boxes.reverse());
}

// Spans only, so that a card may stand inside a button.
function textCard({ text, slots }) {
  if (!slots) return html("span", { class: "text-card", dir: "auto" }, text);
  return html("span", { class: "text-card slots" }, slots.map(([name, value]) =>
    html("span", { class: "slot", "data-name": name, "data-value": value },
      html("small", {}, name), " ", html("span", { dir: "auto" }, value), " ")));
}

function faultText({ kind, slot, value, said }) {
  const input = value === null ? slot : `${slot}[${value}]`;
  return `${kind}: ${input}` + (said ? `, as “${said}”` : "");
}

const slotFaults = (faults) =>
  Boolean(faults?.length) && html("span", { class: "faults" }, faults.map((fault) => html("span", {}, faultText(fault))));

function markSlots(referent, faults) {
  for (const slot of referent.querySelectorAll(".slot")) {
    const fault = faults?.find(({ slot: name, value }) => name === slot.dataset.name && value === slot.dataset.value);
    slot.dataset.fault = fault?.kind ?? "";
  }
}

function referentPictures(referents) {
  const inWords = referents.some((referent) => "text" in referent);
  if (referents.every((referent) => referent.box && referent.picture === referents[0].picture)) {
    return html("div", { class: "referents scene" }, scene(referents));
  }
  const figures = referents.map((referent, number) =>
    html("figure", { class: number ? "distractor" : "target", "data-referent": number },
      "text" in referent
        ? textCard(referent)
        : picture(referent, referent.box ?? wholeOf(referent), referentName(number)),
      html("figcaption", {}, referentName(number))));
  return html("div", { class: `referents ${inWords ? "texts" : referents.length > 5 ? "many" : ""}` }, figures);
}

// The more weight the sentinel takes, the less the speaker looks at the picture, and the more it fades.
function attentionMap(target, encoded, token, sentinel) {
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
      "fill-opacity": 0.85 * (1 - weight * (1 - (sentinel ?? 0))),
      "shape-rendering": "crispEdges",
    }));
  const button = html("button", { type: "button", class: "map", "aria-pressed": false, title: "Enlarge" },
    picture(target, view, `Attention for ${token}`, shades));
  button.addEventListener("click", () => button.setAttribute("aria-pressed", button.ariaPressed !== "true"));
  return button;
}

function meter(value) {
  if (value === null) return "–";
  const text = value > 0 && value < 0.001 ? value.toExponential(0) : value.toFixed(value < 0.01 ? 3 : 2);
  return html("span", { class: "meter", style: `--value:${100 * value}%` }, text);
}

// A literal decoder never saw the distractors, so it has no other choice to be compared with.
function traceTable(steps, target, literal = false) {
  const column = (number) => steps.map((step) => step[number]);
  const [tokens, probabilities, beliefs, sentinels, preferred, maps] = [0, 1, 2, 3, 4, 5].map(column);
  const hasMaps = "picture" in target && maps.some(Boolean);
  const line = (name, cells) =>
    html("tr", {}, html("th", { scope: "row" }, name), cells.map((cell) => html("td", {}, cell)));
  const table = html("table", {},
    html("tr", {}, html("td"), tokens.map((token) => html("th", { scope: "col" }, token))),
    line("Literal probability", probabilities.map(meter)),
    line("Speaker’s belief", beliefs.map(meter)),
    !literal && line("Literal choice", preferred.map((word) => (word === null ? html("small", {}, "same") : html("b", {}, word)))),
    sentinels.some((value) => value !== null) && line("Sentinel", sentinels.map(meter)),
    hasMaps && line("Attention", maps.map((map, n) => (map ? attentionMap(target, map, tokens[n], sentinels[n]) : "–"))));
  const key = [
    "Literal probability: of this word, without the distractors.",
    "Speaker’s belief: how sure the speaker’s own model is of the target by now. It is not the listener’s, who may choose otherwise.",
    !literal && "Literal choice: the likeliest word at this point of the text, without the distractors.",
    sentinels.some((value) => value !== null) && "Sentinel: the share of attention that goes to the words so far, and not to the target.",
    hasMaps && "Attention: bright where the speaker looks, and dimmer as the sentinel grows. Select a map to enlarge it.",
  ];
  return html("div", { class: "trace" },
    html("div", { class: "scroll", tabindex: 0 }, table),
    html("p", { class: "note" }, key.filter(Boolean).join(" ")));
}

function markedText(said) {
  if (!said.text) return [html("i", {}, said.refused ? "(refused)" : "(empty)")];
  return said.text.split(" ").flatMap((word, n) => {
    const shown = said.fresh.includes(n) ? html("mark", {}, word) : word;
    const fault = said.slots?.find((fault) => fault.words.includes(n));
    const title = fault ? faultText(fault) : said.invented?.includes(n) && "Names something absent";
    return [title ? html("span", { class: "invented", title }, shown) : shown, " "];
  });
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
  const line = html("li", { class: row.kind, "data-label": row.label });
  const buttons = html("span", { class: "buttons" },
    Boolean(said.box) && toggle("Box", line, () => listenerBox(target, said.box)),
    said.trace.length > 0 && fill(toggle("Trace", line, () => traceTable(said.trace, target, row.literal)), { class: "opens-trace" }, []));
  return fill(line, {}, [
    html("span", { class: "decoder" }, row.label),
    html("span", { class: "text", dir: "auto" }, markedText(said), Boolean(said.truncated) && html("small", {}, "(cut at max_length)"), slotFaults(said.slots)),
    verdict(said),
    buttons,
  ]);
}

// The frame follows the line that is pointed at or focused.
function card(item, rows, shown, framed = shown.at(-1)) {
  const references = item.references.length > 0 && html("details", {},
    html("summary", {}, "References"),
    html("ul", {}, item.references.map((text) => html("li", {}, text))));
  const [pictures, note] = [referentPictures(item.referents), html("p", { class: "note" })];
  function frame(n) {
    const choice = item.said[n].choice ?? -1;
    for (const referent of pictures.querySelectorAll("[data-referent]")) {
      referent.classList.toggle("chosen", referent.dataset.referent === String(choice));
    }
    markSlots(pictures.firstChild, item.said[n].slots);
    lines.forEach((line, place) => line.classList.toggle("framed", shown[place] === n));
    note.textContent = `Item ${item.id}` + (choice < 0 ? "" : ` · framed: the listener’s choice for ${rows[n].label}`);
  }
  const lines = shown.map((n) => {
    const line = descriptionLine(rows[n], item.said[n], item.referents[0]);
    for (const event of ["pointermove", "pointerdown", "focusin", "frame"]) line.addEventListener(event, () => frame(n));
    return line;
  });
  frame(framed);
  return html("article", { class: "game", "data-id": item.id, tabindex: -1 },
    html("div", {}, pictures, note),
    html("div", {}, html("ul", { class: "said" }, lines), references));
}

// A game's part of the address: which it is, its framed line, and the lines whose traces are open.
function gameState(game) {
  const open = [...game.querySelectorAll(".said li:has(.trace)")].map((line) => ["trace", line.dataset.label]);
  return [["item", game.dataset.id], ["line", game.querySelector(".framed").dataset.label], ...open];
}

function restoreGame(game, state) {
  for (const line of game.querySelectorAll(".said li")) {
    const isOpen = line.querySelector(".trace") !== null;
    if (isOpen !== state.getAll("trace").includes(line.dataset.label)) line.querySelector(".opens-trace")?.click();
    if (line.dataset.label === state.get("line")) line.dispatchEvent(new Event("frame"));
  }
}

// The address is #PLACE?decoder=…&outcome=…&item=…&line=…&trace=…, and the menus and the list both follow it.
function readAddress() {
  const [, place, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  return { place, state: new URLSearchParams(query) };
}

function holdsVisibleFocus(game) {
  const { top, bottom } = document.activeElement.getBoundingClientRect();
  return game !== document.activeElement && game.contains(document.activeElement) && bottom > 0 && top < innerHeight;
}

// Gives the function that shows a state of the address.
function drawGallery(holder, { rows, items }) {
  const numbers = (fits) => rows.flatMap((row, n) => (fits(row) ? [n] : []));
  const ofKind = (...kinds) => numbers((row) => kinds.includes(row.kind));
  const single = ofKind("pragmatic", "other");
  const families = [...new Set(single.map((n) => rows[n].decoder))]
    .map((name) => [`${name}, all settings`, single.filter((n) => rows[n].decoder === name)]);
  const choices = new Map([
    ["Leading settings", numbers((row) => row.leading)],
    ["Pragmatic decoders", ofKind("pragmatic")],
    ["All decoders", ofKind("other").length ? single : []],
    ...families.filter(([, members]) => members.length > 1),
    ...single.map((n) => [rows[n].label, [n]]),
  ].filter(([, members]) => members.length > 0));
  const titles = { all: "All games", fixed: "Fixed", broken: "Broken" };
  const menu = (name, values) =>
    html("select", { name, autocomplete: "off" }, values.map((value) => html("option", { value }, value)));
  const [decoders, outcomes] = [menu("decoder", [...choices.keys()]), menu("outcome", Object.keys(titles))];
  const games = html("div");
  let drawn = null;
  let current = null; // the game that a link named, or that the reader last touched

  function draw() {
    const wanted = `${decoders.value} ${outcomes.value}`;
    if (wanted === drawn) return;
    [drawn, current] = [wanted, null];
    const chosen = choices.get(decoders.value) ?? [];
    const turners = (item, to) => chosen.filter((n) => item.said[rows[n].beam]?.succeeds === !to && item.said[n].succeeds === to);
    const turned = (to) => items.filter((item) => turners(item, to).length > 0);
    const framed = (item) => (outcomes.value === "all" ? chosen.at(-1) : turners(item, outcomes.value === "fixed")[0]);
    const kept = { all: items, fixed: turned(true), broken: turned(false) };
    for (const option of outcomes.options) option.text = `${titles[option.value]} (${kept[option.value].length})`;
    const shown = [...ofKind("beam", "baseline"), ...chosen].sort((a, b) => a - b);
    const cards = kept[outcomes.value].map((item) => card(item, rows, shown, framed(item)));
    games.replaceChildren(...(cards.length ? cards : [html("p", { class: "note" }, "No such game in this subset.")]));
  }

  const judged = items.some((item) => ofKind("beam").some((n) => typeof item.said[n].succeeds === "boolean"));
  const controls = html("div", { class: "controls" },
    html("label", {}, "Decoder ", decoders), judged && html("label", {}, "Show ", outcomes));
  const chapter = holder.closest(".chapter");
  const address = (place, more = []) =>
    `#${place}?` + new URLSearchParams([["decoder", decoders.value], ["outcome", outcomes.value], ...more]);
  controls.addEventListener("change", () => {
    history.pushState(null, "", address(`${chapter.id}.gallery`));
    history.scrollRestoration = "manual";
    draw();
    if (holder.getBoundingClientRect().top < 0) holder.scrollIntoView();
  });

  function replaceAddress(place, more) {
    history.replaceState(null, "", address(place, more));
    history.scrollRestoration = more ? "manual" : "auto";
  }

  // A game is in view if half of it shows, or if it fills half of the window.
  function inView(game) {
    const [{ top, bottom, height }, bar] = [game.getBoundingClientRect(), controls.offsetHeight];
    return Math.min(bottom, innerHeight) - Math.max(top, bar) >= Math.min(height, innerHeight - bar) / 2;
  }

  addEventListener("scrollend", () => {
    if (holder.offsetParent === null) return;
    const { top, bottom } = holder.getBoundingClientRect();
    const inGallery = readAddress().place === `${chapter.id}.gallery`;
    if (!inGallery || !current || !(inView(current) || holdsVisibleFocus(current))) {
      current = top < 0 && bottom > innerHeight ? [...games.querySelectorAll(".game")].find(inView) : null;
    }
    if (current) {
      replaceAddress(`${chapter.id}.gallery`, gameState(current));
    } else if (inGallery) {
      const passed = [...chapter.querySelectorAll("h2[id]")].filter((heading) => heading.getBoundingClientRect().top < innerHeight);
      const atEnd = scrollY + innerHeight >= document.documentElement.scrollHeight - 1;
      const heading = atEnd ? passed.at(-1) : passed.findLast((heading) => heading.getBoundingClientRect().top < innerHeight / 2);
      replaceAddress((heading ?? chapter).id);
    }
  });
  for (const event of ["focusin", "click"]) {
    games.addEventListener(event, ({ target, isTrusted }) => {
      if (!isTrusted || !target.closest(".game")) return;
      current = target.closest(".game");
      replaceAddress(`${chapter.id}.gallery`, gameState(current));
    });
  }
  // The browser takes what lies under the bar for visible, and leaves it there.
  games.addEventListener("focusin", ({ target }) => {
    if (!target.matches(".game") && target.getBoundingClientRect().top < controls.getBoundingClientRect().bottom) target.scrollIntoView();
  });
  new ResizeObserver(() => holder.style.setProperty("--bar", `${controls.offsetHeight}px`)).observe(controls);
  fill(holder, {}, [choices.size > 0 && controls, games]);

  return (state) => {
    for (const select of [decoders, outcomes]) {
      select.selectedIndex = Math.max([...select.options].findIndex((option) => option.value === state.get(select.name)), 0);
    }
    draw();
    holder.style.setProperty("--bar", `${controls.offsetHeight}px`);
    current = [...games.querySelectorAll(".game")].find((game) => game.dataset.id === state.get("item"));
    if (current) restoreGame(current, state);
    return current;
  };
}

const galleries = new Map();

// One section shows at a time, and its gallery is drawn when it first does.
function followAddress(isNewVisit) {
  const { place, state } = readAddress();
  const chapters = [...document.querySelectorAll(".chapter")];
  const named = document.getElementById(place) ?? document.getElementById(place.split(".")[0]);
  const shown = named?.closest(".chapter") ?? chapters[0];
  for (const chapter of chapters) chapter.hidden = chapter !== shown;
  for (const link of document.querySelectorAll(".chapters a")) {
    link.setAttribute("aria-current", link.hash === `#${shown.id}`);
  }
  const holder = shown?.querySelector(".gallery");
  if (!holder) return;
  if (!galleries.has(holder)) galleries.set(holder, drawGallery(holder, data.galleries[shown.id]));
  const game = galleries.get(holder)(state);
  // In the gallery, the browser would go back to a distance from the top that another filter has made wrong.
  const inGallery = state.size > 0 && place.endsWith(".gallery");
  history.scrollRestoration = inGallery ? "manual" : "auto";
  if (inGallery || (state.size > 0 && isNewVisit)) (game ?? named)?.scrollIntoView();
  game?.focus({ preventScroll: true });
}

addEventListener("popstate", () => followAddress(true));
followAddress(performance.getEntriesByType("navigation")[0]?.type === "navigate");
