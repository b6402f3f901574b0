// The address holds all that is shown, so reload, Back and a bookmark give the same page.
import { drawBoard, letter } from "./board.js";
import { Gone, get, lines, post, upload, whenBack } from "./connection.js";
import { loadCards, onInput, stopEditing } from "./inputs.js";

const byId = (id) => document.getElementById(id);
const { about } = data;
const SLIDERS = Object.keys(about.sliders);
const SYMBOLS = { alpha: "α", lambda: "λ" };
const DECODERS = { Literal: "Beam search, blind to the distractors", RSA: "Rational Speech Acts", ES: "Emitter–suppressor" };
const OF_TEXTS = about.task === "text";
const MISSING = { source: null, size: [100, 100] };
const OTHER_KIND = "This address is of another kind of game than the explorer now has. Start it as before, or choose a game here.";
const page = String(Math.random());

let state; // number, key (of the example), game (null for the example itself), text, strip, column and the sliders
let example = null; // the data set's game, unless the address names one that is gone
let playable = false; // the board shows the state's game, with all its pictures
let focusedValue = null; // of the step of the range that has the focus
let columns = [];
let points = [];
let turn = 0; // of the newest request
let drawn = 0; // of the newest board
let request = null;
let timer = null;

const game = () => state.game ?? {
  referents: example?.referents ?? [],
  target: 0,
  canvas: example?.referents[0].box ? example.referents[0].picture : null,
};

// The server takes the target first.
const order = () => [game().target, ...game().referents.keys()].filter((n, at) => at === 0 || n !== game().target);

function warn(id, message) {
  byId(id).firstElementChild.textContent = message ?? "";
  byId(id).hidden = !message;
}

function fail(error) {
  warn("problem", error.message);
  if (error instanceof Gone) whenBack(drawGame);
}

// Redrawing removes the focused button, so its counterpart takes the focus, or else the last of its kind.
function keepingFocus(parent, redraw, fallback = null) {
  const focused = parent.contains(document.activeElement) && document.activeElement;
  const ofItsKind = () => [...parent.querySelectorAll("button")].filter((button) => button.className === focused.className);
  const place = focused && ofItsKind().indexOf(focused);
  redraw();
  if (focused) (ofItsKind()[place] ?? ofItsKind().at(-1) ?? fallback)?.focus({ preventScroll: true });
}

function verdictLine({ listener, correct, choice, box, inflated, unknown, guessed }) {
  const found = box ? `finds ${correct ? "the target" : "a wrong box"}` : "makes no choice";
  const chosen = choice === null ? found : `${guessed ? "guesses" : "chooses"} ${letter(order()[choice])}`;
  const doubts = [
    inflated && "Inflated: this listener took part in writing the text.",
    unknown.length > 0 && (guessed ? "It knows none of these words." : `It does not know: ${unknown.join(", ")}.`),
  ];
  const kind = guessed || inflated ? "doubtful" : correct ? "right" : "wrong";
  const line = html("div", { class: `verdict ${kind}` }, `${guessed ? "?" : correct ? "✓" : "✗"} Listener ${listener} ${chosen} `);
  if (box) line.append(toggle("Box", line, () => listenerBox(game().referents[game().target], box)));
  return fill(line, {}, doubts.map((doubt) => doubt && html("small", {}, doubt)));
}

const judgement = (said) => [slotFaults(said.slots), ...said.heard.map(verdictLine)].filter(Boolean);

function drawColumn(number) {
  const said = columns[number];
  const column = html("article", {},
    html("h3", {}, said.label, html("small", {}, DECODERS[said.label.split(" ")[0]] ?? "From the command line")),
    html("p", { class: "text", dir: "auto" }, markedText(said), said.truncated && html("small", {}, "(cut at max_length)")),
    judgement(said),
    said.warnings.map((warning) => html("p", { class: "warning" }, warning)));
  const old = byId("columns").children[number];
  keepingFocus(byId("columns"), () => (old ? old.replaceWith(column) : byId("columns").append(column)));
  drawDetail();
}

// The target's card shows the faults of the text that is traced.
function markTarget(said) {
  const card = document.querySelector(".inputs .pick[aria-pressed=true]");
  if (!card) return;
  markSlots(card, said?.slots);
  card.parentElement.querySelector("figcaption small").textContent = said?.slots ? `marked for ${said.label}` : "";
}

function drawDetail() {
  const shown = Math.min(state.column, columns.length - 1);
  const tabs = columns.map((said, number) => {
    const tab = html("button", { type: "button", "aria-pressed": number === shown }, said.label);
    tab.addEventListener("click", () => {
      state.column = number;
      remember();
      drawDetail();
    });
    return tab;
  });
  keepingFocus(byId("tabs"), () => byId("tabs").replaceChildren(...tabs));
  const said = columns[shown];
  byId("detail").hidden = !said;
  markTarget(said);
  if (!said) return;
  const target = game().referents[game().target];
  byId("trace").replaceChildren(said.trace.length ? traceTable(said.trace, target, shown === 0) : "This text has no trace.");
  byId("command").textContent = said.command;
}

// Neighbouring values with the same text share one step.
function drawStrip() {
  const steps = [];
  for (const point of points) {
    if (steps.at(-1)?.[0].said.text === point.said.text) steps.at(-1).push(point);
    else steps.push([point]);
  }
  const strength = state.strip;
  const hadFocus = byId("strip").contains(document.activeElement);
  byId("strip").replaceChildren(...steps.map((step) => {
    const [{ value, said }, values] = [step[0], step.map((point) => point.value)];
    const move = html("button", { type: "button", title: "Move the slider here" }, `${SYMBOLS[strength]} = ${values.join(", ")}`);
    move.addEventListener("click", () => {
      focusedValue = value;
      set({ [strength]: value });
    });
    move.addEventListener("keyup", () => (focusedValue = value));
    const text = html("p", { class: "text", dir: "auto" }, markedText(said));
    return html("li", { style: `flex-grow:${said.text.length + 4 * step.length}` }, move, text, judgement(said));
  }));
  // The steps arrive one by one, so the focus waits on the last until its step is back.
  const place = steps.findIndex((step) => step.some((point) => point.value === focusedValue));
  if (hadFocus) [...byId("strip").children].at(place).firstElementChild.focus({ preventScroll: true });
}

function receive(event) {
  if (event.progress) byId("status").lastElementChild.textContent = event.progress;
  if (event.heard) byId("heard").replaceChildren(...judgement(event));
  if ("column" in event) {
    columns[event.column] = event.said;
    drawColumn(event.column);
    if (event.column === columns.length - 1) byId("detail").classList.remove("stale");
  }
  if ("point" in event) {
    points = [...points.slice(0, event.point), event];
    byId("strip").classList.remove("stale");
    drawStrip();
  }
}

function clearAnswers() {
  [columns, points] = [[], []];
  for (const id of ["columns", "heard", "strip"]) byId(id).replaceChildren();
  drawDetail();
}

// What is on the page no longer answers the settings, and an answer that is on its way would not either.
function outdate() {
  request?.abort();
  clearTimeout(timer);
  turn += 1;
  for (const node of [...byId("columns").children, byId("strip"), byId("detail")]) node.classList.add("stale");
  byId("heard").replaceChildren();
  byId("status").lastElementChild.textContent = "Working";
  document.body.ariaBusy = true;
}

async function describe() {
  outdate();
  const asked = turn;
  request = new AbortController();
  warn("problem", null);
  try {
    if (!playable || game().referents.length < 2) return clearAnswers();
    const settings = Object.fromEntries([...SLIDERS, "text", "strip"].map((key) => [key, state[key]]));
    const referents = order().map((n) => game().referents[n]);
    const response = await post("describe", { page, turn, referents, ...settings }, request.signal);
    for await (const event of lines(response)) {
      if (asked !== turn) return;
      receive(event);
    }
  } catch (error) {
    if (asked === turn) fail(error);
  } finally {
    if (asked === turn) document.body.ariaBusy = false;
  }
}

function drawControls() {
  for (const key of SLIDERS) {
    byId(key).value = state[key];
    document.querySelector(`output[for=${key}]`).value = state[key];
  }
  if (byId("text").value !== state.text) byId("text").value = state.text;
  for (const button of document.querySelectorAll("[data-strip]")) button.ariaPressed = button.dataset.strip === state.strip;
}

function hint({ referents, canvas }) {
  if (OF_TEXTS) return referents.length < 2 ? "Add another input: a game takes two or more." : "Click a card to make it the target.";
  if (canvas) return `Drag to draw a box${referents.length < 2 ? ": a game takes two or more" : ", and click one to make it the target"}.`;
  return referents.length < 2 ? "Add another picture: a game takes two or more." : "Click a picture to make it the target, or drop in your own.";
}

// A picture that is gone is asked for again each time, since the user may have added it anew.
async function loadPictures({ canvas, referents }) {
  const keys = [...new Set([canvas, ...referents.map((referent) => referent.picture)])].filter(Boolean);
  await Promise.all(keys.filter((key) => !data.pictures[key]?.source).map(async (key) => {
    const missing = (error) => (error instanceof Gone ? Promise.reject(error) : MISSING);
    data.pictures[key] = await get(`pictures/${encodeURIComponent(key)}`).catch(missing);
  }));
  const gone = [...referents.keys()].filter((n) => !data.pictures[referents[n].picture].source).map(letter);
  if (canvas && !data.pictures[canvas].source) return "This game’s picture is no longer here. Add it again, or go to another game.";
  return gone.length > 0 ? `No longer here: picture ${gone.join(", ")}. Add the same file again, or remove it with ×.` : null;
}

// A game of the user's pictures needs no example, and so opens whatever the explorer was started with.
async function loadExample() {
  const byNumber = () => get(`games/${Math.min(state.number, about.games - 1)}`);
  if (!state.key) return byNumber();
  return get(`games/with-key/${encodeURIComponent(state.key)}`).catch((error) => (state.game ? byNumber() : Promise.reject(error)));
}

async function drawGame() {
  const board = ++drawn;
  playable = false;
  outdate();
  clearAnswers();
  drawControls();
  stopEditing();
  for (const id of ["refused", "problem", "missing"]) warn(id, null);
  try {
    const fetched = await loadExample();
    if (board !== drawn) return;
    example = fetched;
    Object.assign(state, { number: example.number, key: example.key });
    remember();
    if (game().referents.some((referent) => "text" in referent !== OF_TEXTS)) throw new Error(OTHER_KIND);
    const missing = OF_TEXTS ? await loadCards(game()).then(() => null) : await loadPictures(game());
    if (board !== drawn) return;
    const parts = drawBoard(game(), (changed) => go({ game: changed }));
    keepingFocus(byId("referents"), () => byId("referents").replaceChildren(...parts), byId("add"));
    byId("number").value = state.number + 1;
    byId("hint").textContent = (state.game ? "" : `Item ${example.id} of ${about.dataset}. `) + hint(game());
    byId("references").hidden = Boolean(state.game) || example.references.length === 0;
    byId("references").lastElementChild.replaceChildren(...example.references.map((text) => html("li", {}, text)));
    byId("play").hash = encodeURIComponent(JSON.stringify({ referents: game().referents }));
    byId("play").hidden = game().referents.length < 2;
    warn("missing", missing);
    playable = !missing;
    describe();
  } catch (error) {
    if (board !== drawn) return;
    for (const id of ["referents", "hint"]) byId(id).replaceChildren();
    byId("references").hidden = true;
    byId("number").value = "";
    if (error instanceof Gone) fail(error);
    else warn("missing", error.message);
    document.body.ariaBusy = false;
  }
}

const address = () => `#${new URLSearchParams({ ...state, game: state.game ? JSON.stringify(state.game) : "" })}`;
const remember = () => history.replaceState(null, "", address());

// Another game is a step in the history, and a moved slider is not.
function go(changes) {
  Object.assign(state, changes);
  history.pushState(null, "", address());
  drawGame();
}

function set(changes, delay = 0) {
  Object.assign(state, changes);
  drawControls();
  if (!playable) return remember();
  outdate();
  timer = setTimeout(() => {
    remember();
    describe();
  }, delay);
}

function followLocation() {
  const stored = new URLSearchParams(location.hash.slice(1));
  state = { number: 0, key: stored.get("key") ?? "", game: null, column: about.strip === "lambda" ? 2 : 1, ...about.sliders };
  for (const key of ["number", "column", ...SLIDERS]) state[key] = Number(stored.get(key) ?? state[key]) || 0;
  Object.assign(state, { text: stored.get("text") ?? "", strip: stored.get("strip") === "lambda" ? "lambda" : stored.has("strip") ? "alpha" : about.strip });
  try {
    state.game = JSON.parse(stored.get("game") || "null");
  } catch {
    // A link that was cut short still opens its example.
  }
  drawGame();
}

async function addPictures(files) {
  const [keys, problems, bar] = [[], [], byId("uploading").lastElementChild];
  for (const [n, file] of files.entries()) {
    try {
      if (file.size > about.most_bytes) throw new Error(about.too_large);
      warn("uploading", `Uploading ${file.name} (${n + 1} of ${files.length})`);
      bar.value = 0;
      keys.push(await upload(file, (share) => (bar.value = share)));
    } catch (error) {
      problems.push(`${file.name}: ${error.message}`);
    }
  }
  warn("uploading", null);
  if (about.task === "reg" && keys.length > 1) problems.push("This speaker describes boxes in one picture, so only the first is shown.");
  if (keys.length > 0) go({ game: withPictures(keys) });
  warn("refused", problems.join("\n"));
}

// The first pictures replace the example, and later ones join them.
function withPictures(keys) {
  if (keys[0] === state.game?.canvas) return state.game;
  if (about.task === "reg") return { referents: [], target: 0, canvas: keys[0] };
  const earlier = state.game && !state.game.canvas ? state.game.referents.map((referent) => referent.picture) : [];
  const referents = [...new Set([...earlier.filter((key) => key.includes(".")), ...keys])].map((picture) => ({ picture, box: null }));
  const target = referents.findIndex((referent) => referent.picture === state.game?.referents[state.game.target]?.picture);
  return { referents, target: Math.max(target, 0), canvas: null };
}

function acceptPictures() {
  byId("add").addEventListener("click", () => byId("files").click());
  byId("files").addEventListener("change", async ({ target }) => {
    await addPictures([...target.files]);
    target.value = "";
  });
  addEventListener("dragover", (event) => event.preventDefault());
  addEventListener("drop", (event) => {
    event.preventDefault();
    addPictures([...event.dataTransfer.files]);
  });
}

const goTo = (number) => go({ number: ((number % about.games) + about.games) % about.games, key: "", game: null, text: "" });

for (const button of document.querySelectorAll("#notices button")) {
  button.addEventListener("click", () => {
    warn(button.parentElement.id, null);
    byId("add").focus({ preventScroll: true });
  });
}
for (const key of SLIDERS) {
  const strip = key in SYMBOLS ? { strip: key, column: key === "alpha" ? 1 : 2 } : {};
  byId(key).addEventListener("input", () => set({ [key]: Number(byId(key).value), ...strip }, 40));
}
for (const button of document.querySelectorAll("[data-strip]")) {
  button.addEventListener("click", () => set({ strip: button.dataset.strip }));
}
byId("text").addEventListener("input", () => set({ text: byId("text").value }, 250));
byId("previous").addEventListener("click", () => goTo(state.number - 1));
byId("next").addEventListener("click", () => goTo(state.number + 1));
byId("number").addEventListener("change", () => goTo(Math.min(Math.max(Math.round(byId("number").value), 1), about.games) - 1));
byId("copy").addEventListener("click", () => {
  getSelection().selectAllChildren(byId("command"));
  navigator.clipboard?.writeText(byId("command").textContent).catch(() => {}); // it is selected in any case
});
if (OF_TEXTS) onInput(game, (changed) => go({ game: changed }));
else acceptPictures();
addEventListener("popstate", followLocation);
followLocation();
