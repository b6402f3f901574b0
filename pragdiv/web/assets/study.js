// The server says which screen is due, so a reload, Back or a second tab cannot lose or repeat a trial.
import { fit, stimulus } from "./stimulus.js";

const byId = (id) => document.getElementById(id);
const link = new URLSearchParams(location.search);
const linkedId = link.get("PROLIFIC_PID") || link.get("participant");
const isAnonymous = !linkedId && !data.about.needs_id;
const ID_KEY = `participant ${location.pathname}`;
// In milliseconds. The pause is longer than the slowest double click, whose second half then hits nothing.
const [PAUSE, SLOW, RETRY, TIMEOUT] = [1000, 1200, 2000, 10_000];
const wait = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

let participant = linkedId;
let trial = null; // { choices, answer } while a trial takes an answer
let typed = null; // { digits, time } while the number could go on
let resumed = true; // the first trial after loading may have been seen before
let lastPointer = "mouse";
let lastPress = -Infinity;

// Returns whether the id is another tab's, and so perhaps another person's.
function takeBrowserId(renew = false) {
  const fresh = `anonymous-${[...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(36)).join("")}`;
  try {
    const [ofTab, ofBrowser] = renew ? [] : [sessionStorage.getItem(ID_KEY), localStorage.getItem(ID_KEY)];
    participant = ofTab ?? ofBrowser ?? fresh;
    if (!ofTab) localStorage.setItem(ID_KEY, participant);
    return !ofTab && Boolean(ofBrowser);
  } catch {
    // Without storage, the tab's history remembers it.
    participant = (!renew && history.state) || fresh;
    history.replaceState(participant, "");
    return false;
  }
}

function keepInTab() {
  try {
    if (isAnonymous) sessionStorage.setItem(ID_KEY, participant);
  } catch {
    // `takeBrowserId` has put it into the history.
  }
}

function warn(message) {
  byId("problem").textContent = message ?? "";
  byId("problem").hidden = !message;
}

function reveal(name) {
  for (const section of document.querySelectorAll("section")) section.hidden = section.id !== name;
  byId(name)?.querySelector("h1")?.focus();
}

async function sayingIfSlow(message, work) {
  const timer = setTimeout(() => (byId("waiting").textContent = message), SLOW);
  try {
    return await work;
  } finally {
    clearTimeout(timer);
    byId("waiting").textContent = "";
  }
}

async function pause() {
  while (performance.now() < lastPress + PAUSE) await wait(lastPress + PAUSE - performance.now());
}

// Every request may be sent twice, so it is sent until the server has answered. A refusal gives null.
async function post(path, content) {
  const body = JSON.stringify({ participant, study: link.get("STUDY_ID"), ...content });
  const headers = { "Content-Type": "application/json" };
  for (;;) {
    try {
      const response = await fetch(`api/${path}`, { method: "POST", headers, body, signal: AbortSignal.timeout(TIMEOUT) });
      if (response.status < 500 && response.status !== 429) {
        const reply = await response.json();
        warn(reply.error);
        return response.ok ? reply : null;
      }
    } catch {
      // The network is down, or the server is restarting.
    }
    warn("The server is not answering. Please keep this page open: it tries again by itself.");
    await wait(RETRY);
  }
}

const send = (path, content = {}) => sayingIfSlow(path === "state" ? "Loading…" : "Saving…", post(path, content));

async function loaded(source) {
  for (;;) {
    const image = html("img", { src: source, alt: "", draggable: false });
    try {
      await image.decode();
      return image;
    } catch {
      warn("A picture has not loaded yet. Please keep this page open: it tries again by itself.");
      await wait(RETRY);
    }
  }
}

function setTyped(value) {
  typed = value;
  for (const option of document.querySelectorAll("[data-choice]")) {
    option.classList.toggle("pointed", Number(option.dataset.choice) + 1 === Number(typed?.digits));
  }
  byId("typing").hidden = !(trial?.choices > 9);
  byId("typing").textContent = typed ? `${typed.digits}… Type the next digit, or press Enter.` : "Click your choice, or type its number.";
}

// A number counts as soon as no longer one starts with it. Its time is that of its first digit.
function typeDigit(digit) {
  const { digits, time } = { digits: (typed?.digits ?? "") + digit, time: typed?.time ?? performance.now() };
  const number = Number(digits);
  if (number < 1 || number > trial.choices) setTyped(null);
  else if (10 * number <= trial.choices) setTyped({ digits, time });
  else trial.answer(number - 1, "keyboard", time);
}

// The clock starts in the frame that shows the text and all pictures together.
async function showTrial(state) {
  const content = await sayingIfSlow("Loading…", stimulus(state, loaded));
  await pause();
  warn(null);
  byId("place").textContent = `${state.practice ? "Practice · " : ""}${state.step + 1} of ${state.steps}`;
  Object.assign(byId("progress"), { max: state.steps, value: state.step });
  await new Promise(requestAnimationFrame);
  byId("stimulus").replaceChildren(...content);
  byId("stimulus").dataset.step = state.step;
  const started = performance.now();
  async function answer(choice, input, time = performance.now()) {
    [trial, lastPress] = [null, performance.now()];
    byId("stimulus").replaceChildren();
    setTyped(null);
    const next = await send("answer", { step: state.step, choice, milliseconds: Math.round(time - started), input, resumed });
    resumed = false;
    show(next);
  }
  trial = { choices: state.screen === "truth" ? 2 : state.options.length, answer };
  setTyped(null);
  reveal("trial");
  fit();
  scrollTo(0, 0);
  document.querySelector(".description").focus({ preventScroll: true });
}

function showDone({ code, return: address }) {
  const parts = [];
  if (code) {
    parts.push(html("p", {}, "Your completion code is ", html("b", {}, code), "."));
    parts.push(html("p", { class: "actions" }, html("a", { class: "primary", href: address }, "Return to Prolific")));
  } else if (link.has("PROLIFIC_PID") && !data.about.preview) {
    parts.push(html("p", {}, "The researcher has not set a completion code. Please message them on Prolific: your work is on record under your id, and this page will show the code once it is set."));
  }
  byId("completion").replaceChildren(...parts);
  byId("again").hidden = !isAnonymous && !data.about.preview;
  reveal("done");
}

// Shows a screen, and returns the value of the button that is pressed on it.
function ask(name) {
  reveal(name);
  return new Promise((resolve) => {
    byId(name).onclick = ({ target }) => {
      if (!target.matches("button")) return;
      reveal(null);
      lastPress = performance.now();
      resolve(target.value);
    };
  });
}

async function askConsent() {
  if ((await ask("consent")) !== "agree") return reveal("declined");
  resumed = false;
  show(await send("join", { consent: true, session: link.get("SESSION_ID") }));
}

async function show(state) {
  if (state === null) return reveal(null);
  if (!["choice", "truth"].includes(state.screen) || state.step === 0 || state.begins) await pause();
  if (state.screen === "consent") return askConsent();
  if (state.screen === "taken") return reveal("taken");
  if (state.screen === "done") return showDone(state);
  if (state.step === 0) await ask("instructions");
  if (state.begins) await ask(`before-${state.begins}`);
  showTrial(state);
}

async function beginAgain() {
  reveal(null);
  lastPress = performance.now();
  if (isAnonymous) takeBrowserId(true);
  keepInTab();
  show(await send(data.about.preview ? "restart" : "state"));
}

byId("again").addEventListener("click", beginAgain);
byId("stimulus").addEventListener("click", (event) => {
  const option = event.target.closest("[data-choice]");
  // A click without a count comes from Enter or the space bar.
  if (option && event.detail !== 2) trial?.answer(Number(option.dataset.choice), event.detail ? lastPointer : "keyboard");
});
addEventListener("pointerdown", (event) => {
  lastPress = performance.now();
  lastPointer = ["touch", "pen"].includes(event.pointerType) ? event.pointerType : "mouse";
});
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  // By its place too, since the digits of some keyboards need Shift.
  const digit = event.key.match(/^(\d)$/) ?? event.code.match(/^Digit(\d)$/);
  if (digit) lastPress = performance.now();
  if (!trial || event.repeat) return;
  if (digit) return typeDigit(digit[1]);
  if (typed && ["Backspace", "Escape"].includes(event.key)) setTyped(null);
  if (typed && event.key === "Enter") {
    event.preventDefault();
    trial.answer(Number(typed.digits) - 1, "keyboard", typed.time);
  }
});
addEventListener("resize", fit);
// A page that Back has restored would go on with its old clock.
addEventListener("pageshow", (event) => event.persisted && location.reload());

const mayBeAnother = isAnonymous && takeBrowserId();
const first = await send("state");
if (mayBeAnother && first?.options && (await ask("who")) === "another") {
  beginAgain();
} else {
  keepInTab();
  show(first);
}
