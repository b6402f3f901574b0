// The address holds all that is shown, so reload, Back and a bookmark give the same page.
import { drawBoard, letter } from "./board.js";

const byId = (id) => document.getElementById(id);
const { about } = data;
const SLIDERS = Object.keys(about.sliders);
const SYMBOLS = { alpha: "α", lambda: "λ" };
const GONE = "The explorer is not answering. Check that it is still running in its terminal.";
const page = String(Math.random());

let state; // number, game (null for the example itself), text, strip, column and the sliders
let example; // the data set's game `state.number`
let columns = [];
let points = [];
let turn = 0; // of the newest request
let drawn = 0; // of the newest board
let request = null;
let timer = null;

const game = () => state.game ?? {
  referents: example.referents,
  target: 0,
  canvas: example.referents[0].box ? example.referents[0].picture : null,
};

// The server takes the target first.
const order = () => [game().target, ...game().referents.keys()].filter((n, at) => at === 0 || n !== game().target);

function warn(id, message) {
  byId(id).textContent = message ?? "";
  byId(id).hidden = !message;
}

async function call(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => Promise.reject(new Error(GONE)));
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

const get = async (path, options) => (await call(path, options)).json();

function verdictLine({ listener, correct, choice, box }) {
  const missed = box ? "wrong box" : "no choice";
  const chosen = choice === null ? (correct ? "the target" : missed) : letter(order()[choice]);
  const line = html("div", { class: `verdict ${correct ? "right" : "wrong"}` }, `${correct ? "✓" : "✗"} ${listener}: ${chosen} `);
  if (box) line.append(toggle("Box", line, () => listenerBox(game().referents[game().target], box)));
  return line;
}

function drawColumn(number) {
  const said = columns[number];
  const column = html("article", {},
    html("h3", {}, said.label),
    html("p", { class: "text", dir: "auto" }, markedText(said), said.truncated && html("small", {}, "(cut at max_length)")),
    said.heard.map(verdictLine),
    said.warnings.map((warning) => html("p", { class: "warning" }, warning)));
  const old = byId("columns").children[number];
  if (old) old.replaceWith(column);
  else byId("columns").append(column);
  drawDetail();
}

function drawDetail() {
  const shown = Math.min(state.column, columns.length - 1);
  byId("tabs").replaceChildren(...columns.map((said, number) => {
    const tab = html("button", { type: "button", "aria-pressed": number === shown }, said.label);
    tab.addEventListener("click", () => {
      state.column = number;
      remember();
      drawDetail();
      byId("tabs").children[number].focus();
    });
    return tab;
  }));
  const said = columns[shown];
  byId("detail").hidden = !said;
  if (!said) return;
  const target = game().referents[game().target];
  byId("trace").replaceChildren(said.trace.length ? traceTable(said.trace, target) : "This text has no trace.");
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
  byId("strip").replaceChildren(...steps.map((step) => {
    const [{ value, said }, values] = [step[0], step.map((point) => point.value)];
    const move = html("button", { type: "button", title: "Move the slider here" }, `${SYMBOLS[strength]} = ${values.join(", ")}`);
    move.addEventListener("click", () => set({ [strength]: value }));
    const text = html("p", { class: "text", dir: "auto" }, markedText(said));
    return html("li", { style: `flex-grow:${said.text.length + 4 * step.length}` }, move, text, said.heard.map(verdictLine));
  }));
}

function receive(event) {
  if (event.error) throw new Error(event.error);
  if (event.progress) byId("status").lastElementChild.textContent = event.progress;
  if (event.heard) byId("heard").replaceChildren(...event.heard.map(verdictLine));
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
    if (game().referents.length < 2) return clearAnswers();
    const settings = Object.fromEntries([...SLIDERS, "text", "strip"].map((key) => [key, state[key]]));
    const body = JSON.stringify({ page, turn, referents: order().map((n) => game().referents[n]), ...settings });
    const headers = { "Content-Type": "application/json" };
    const response = await call("describe", { method: "POST", headers, body, signal: request.signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let [rest, done] = ["", false];
    for (let part = await reader.read(); !part.done && asked === turn; part = await reader.read()) {
      const lines = (rest + part.value).split("\n");
      rest = lines.pop();
      for (const event of lines.map((line) => JSON.parse(line))) {
        receive(event);
        done ||= event.done;
      }
    }
    if (!done) throw new Error(GONE);
  } catch (error) {
    if (asked === turn) warn("problem", error.message);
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
  if (canvas) return `Drag to draw a box${referents.length < 2 ? ": a game takes two or more" : ", and click one to make it the target"}.`;
  return referents.length < 2 ? "Add another picture: a game takes two or more." : "Click a picture to make it the target, or drop in your own.";
}

async function drawGame() {
  const board = ++drawn;
  outdate();
  clearAnswers();
  drawControls();
  byId("number").value = state.number + 1;
  try {
    const fetched = await get(`games/${state.number}`);
    if (board !== drawn) return;
    example = fetched;
    const keys = new Set([game().canvas, ...game().referents.map((referent) => referent.picture)].filter(Boolean));
    await Promise.all([...keys].map(async (key) => (data.pictures[key] ??= await get(`pictures/${encodeURIComponent(key)}`))));
    if (board !== drawn) return;
    const focused = byId("referents").contains(document.activeElement) && document.activeElement.ariaLabel;
    byId("referents").replaceChildren(...drawBoard(game(), (changed) => go({ game: changed })));
    [...byId("referents").querySelectorAll("button")].find((button) => button.ariaLabel === focused)?.focus();
    byId("hint").textContent = (state.game ? "" : `Item ${example.id} of ${about.dataset}. `) + hint(game());
    byId("references").hidden = Boolean(state.game) || example.references.length === 0;
    byId("references").lastElementChild.replaceChildren(...example.references.map((text) => html("li", {}, text)));
    describe();
  } catch (error) {
    if (board !== drawn) return;
    byId("referents").replaceChildren();
    warn("problem", error.message);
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
  if (!byId("referents").hasChildNodes()) return;
  outdate();
  timer = setTimeout(() => {
    remember();
    describe();
  }, delay);
}

function followLocation() {
  const stored = new URLSearchParams(location.hash.slice(1));
  state = { number: 0, game: null, column: about.strip === "lambda" ? 2 : 1, ...about.sliders };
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
  const [keys, problems] = [[], []];
  for (const file of files) {
    try {
      if (file.size > about.most_bytes) throw new Error(about.too_large);
      keys.push((await get("pictures", { method: "PUT", body: file })).picture);
    } catch (error) {
      problems.push(`${file.name}: ${error.message}`);
    }
  }
  if (about.task === "reg" && keys.length > 1) problems.push("This speaker describes boxes in one picture, so only the first is shown.");
  warn("refused", problems.join("\n"));
  if (keys.length === 0) return;
  if (about.task === "reg") return go({ game: { referents: [], target: 0, canvas: keys[0] } });
  // The first pictures replace the example, and later ones join them.
  const earlier = state.game && !state.game.canvas ? state.game.referents.map((referent) => referent.picture).filter((key) => key.includes(".")) : [];
  const referents = [...new Set([...earlier, ...keys])].map((picture) => ({ picture, box: null }));
  const target = referents.findIndex((referent) => referent.picture === state.game?.referents[state.game.target]?.picture);
  go({ game: { referents, target: Math.max(target, 0), canvas: null } });
}

const goTo = (number) => go({ number: ((number % about.games) + about.games) % about.games, game: null, text: "" });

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
byId("add").addEventListener("click", () => byId("files").click());
byId("files").addEventListener("change", async ({ target }) => {
  await addPictures([...target.files]);
  target.value = "";
});
byId("copy").addEventListener("click", () => {
  getSelection().selectAllChildren(byId("command"));
  navigator.clipboard?.writeText(byId("command").textContent).catch(() => {}); // it is selected in any case
});
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  addPictures([...event.dataTransfer.files]);
});
addEventListener("popstate", followLocation);
followLocation();
