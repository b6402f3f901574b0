// A repeated game with the model. The address holds the dialogue, so a reload goes on with it.
import { letter } from "./board.js";
import { Gone, get, lines, post, whenBack } from "./connection.js";
import { cardOf, loadCards } from "./inputs.js";

const byId = (id) => document.getElementById(id);
const { about } = data;
const USUAL_COUNT = 4;
const page = String(Math.random());

let state; // referents, count, role, partner, turns, and the target, which is null once its turn is played
let heard = null; // what the model has said of the target
let asked = 0; // the number of the newest request

const board = () => state.referents.slice(0, state.count);
const listens = () => state.role === "listen";
const isRight = (turn) => turn.choice === turn.target;
const repetitions = () => Array.from({ length: Math.ceil(state.turns.length / state.count) },
  (_, n) => state.turns.slice(n * state.count, (n + 1) * state.count));
const shown = (referent, name) => ("text" in referent ? cardOf(referent) : picture(referent, referent.box ?? wholeOf(referent), name));

function warn(error) {
  byId("problem").textContent = error?.message ?? "";
  byId("problem").hidden = !error;
  if (error instanceof Gone) whenBack(() => open());
}

// Returns the model's move, or null if it failed or the game has moved on.
async function ask(more = {}) {
  const turn = ++asked;
  const { turns, target, partner } = state;
  let answer = null;
  warn(null);
  document.body.ariaBusy = true;
  try {
    for await (const event of lines(await post("play", { page, turn, referents: board(), turns, target, partner, ...more }))) {
      if (turn !== asked) return null;
      if (event.progress) byId("result").firstElementChild.textContent = `${event.progress} …`;
      if ("text" in event) answer = event;
    }
  } catch (error) {
    if (turn === asked) warn(error);
  }
  if (turn !== asked) return null;
  document.body.ariaBusy = false;
  if (!answer) draw(); // which takes back the line of progress
  return answer;
}

function outcome(turn) {
  const name = (place) => (place === null ? "nothing" : letter(place));
  if (listens()) return isRight(turn) ? "✓ Right." : `✗ The speaker meant ${name(turn.target)}.`;
  const afresh = turn.afresh === turn.choice ? "" : ` Without memory it would choose ${name(turn.afresh)}.`;
  return `${isRight(turn) ? "✓" : "✗"} The listener chooses ${name(turn.choice)}.${afresh}`;
}

function drawOptions(last) {
  const marked = last ? last.target : listens() ? null : state.target;
  byId("options").replaceChildren(...board().map((referent, place) => {
    const isWrong = last && !isRight(last) && place === last.choice;
    const option = html("button", { type: "button", class: isWrong ? "pick missed" : "pick", "aria-pressed": place === marked },
      shown(referent, `Option ${letter(place)}`));
    option.disabled = Boolean(last) || !heard;
    option.addEventListener("click", () => finish({ ...heard, choice: place }));
    const role = place === marked ? " · target" : isWrong ? " · chosen" : "";
    return html("figure", {}, option, html("figcaption", {}, letter(place) + role));
  }));
}

function drawDialogue() {
  const columns = repetitions();
  const row = (head, cell) => html("tr", {}, html("th", { scope: "row" }, head), columns.map((turns) => html("td", {}, cell(turns))));
  const said = (turn) => turn && html("span", { class: isRight(turn) ? "" : "miss", dir: "auto" },
    `${isRight(turn) ? "✓" : "✗"} ${turn.text}`, turn.partner > 1 && html("small", {}, ` (partner ${turn.partner})`));
  byId("record").hidden = columns.length === 0;
  byId("dialogue").replaceChildren(
    html("thead", {}, html("tr", {}, html("th", {}, "Repetition"), columns.map((_, n) => html("th", { scope: "col" }, String(n + 1))))),
    html("tbody", {}, board().map((referent, place) =>
      row([letter(place), "picture" in referent && shown(referent, "")], (turns) => said(turns.find((turn) => turn.target === place)) ?? ""))),
    html("tfoot", {},
      row("Words", (turns) => (turns.reduce((sum, turn) => sum + turn.words, 0) / turns.length).toFixed(1)),
      row("Right", (turns) => `${turns.filter(isRight).length} of ${turns.length}`)));
}

function draw() {
  history.replaceState(null, "", `#${encodeURIComponent(JSON.stringify(state))}`);
  const last = state.target === null ? state.turns.at(-1) : null;
  const number = state.turns.length - (last ? 1 : 0);
  const place = `Repetition ${Math.floor(number / state.count) + 1}, turn ${(number % state.count) + 1} of ${state.count}`;
  byId("stage").textContent = [place, state.partner > 1 && `partner ${state.partner}`, (last ?? heard)?.by].filter(Boolean).join(" · ");
  byId("said").textContent = (last ?? heard)?.text || (last || heard ? "(no description)" : "…");
  byId("said").hidden = !last && !listens();
  byId("describing").hidden = !byId("said").hidden;
  const task = listens() ? (heard ? "Which option is this about?" : "") : `Describe ${letter(state.target)}.`;
  byId("result").firstElementChild.textContent = last ? outcome(last) : task;
  byId("go-on").hidden = !last;
  Object.assign(byId("count"), { value: state.count, max: state.referents.length });
  for (const button of document.querySelectorAll("[data-role]")) button.ariaPressed = button.dataset.role === state.role;
  drawOptions(last);
  drawDialogue();
  if (last || !listens()) byId(last ? "go-on" : "text").focus({ preventScroll: true });
}

function finish(move) {
  state.turns.push({ ...move, target: state.target, partner: state.partner });
  [state.target, heard, byId("text").value] = [null, null, ""];
  draw();
}

function nextTarget() {
  const done = state.turns.slice(state.turns.length - (state.turns.length % state.count)).map((turn) => turn.target);
  const left = [...board().keys()].filter((place) => !done.includes(place));
  return left[Math.floor(Math.random() * left.length)];
}

// Applies the changes, and plays up to the person's move.
async function play(changes = {}) {
  Object.assign(state, changes);
  asked += 1;
  heard = null;
  state.target ??= nextTarget();
  document.body.ariaBusy = false;
  warn(null);
  draw();
  const answer = listens() && (await ask());
  if (!answer) return;
  heard = answer;
  draw();
}

const restart = (changes = {}) => play({ turns: [], target: null, partner: 1, ...changes });

function stored() {
  try {
    return JSON.parse(decodeURIComponent(location.hash.slice(1))) ?? {};
  } catch {
    return {}; // a link that was cut short still opens an example
  }
}

async function open(known = stored()) {
  try {
    const referents = known.referents ?? (await get(`games/${known.example ?? 0}`)).referents;
    if (about.task === "text") await loadCards({ referents });
    for (const { picture: key } of referents.filter((referent) => referent.picture)) {
      data.pictures[key] ??= await get(`pictures/${encodeURIComponent(key)}`);
    }
    const count = Math.min(known.count ?? USUAL_COUNT, referents.length);
    state = { role: "listen", partner: 1, turns: [], target: null, ...known, referents, count, example: undefined };
    if (state.target === null && state.turns.length > 0) draw();
    else await play();
  } catch (error) {
    warn(error);
  }
}

for (const button of document.querySelectorAll("[data-role]")) {
  button.addEventListener("click", () => state && state.role !== button.dataset.role && restart({ role: button.dataset.role }));
}
byId("count").addEventListener("change", ({ target }) =>
  state && restart({ count: Math.min(Math.max(Math.round(target.value), 2), state.referents.length) }));
byId("partner").addEventListener("click", () => state && play({ partner: (state.turns.at(-1)?.partner ?? 0) + 1 }));
byId("again").addEventListener("click", () => (state ? restart() : open({})));
byId("other").addEventListener("click", () =>
  open({ example: Math.floor(Math.random() * about.games), role: state?.role ?? "listen", count: state?.count }));
byId("go-on").addEventListener("click", () => play());
byId("describing").addEventListener("submit", async (event) => {
  event.preventDefault();
  const answer = await ask({ text: byId("text").value });
  if (answer) finish(answer);
});
addEventListener("hashchange", () => open());
open();
