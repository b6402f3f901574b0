// The server says which screen is due, so a reload, Back or a second tab cannot lose or repeat a trial.
const byId = (id) => document.getElementById(id);
const link = new URLSearchParams(location.search);
const participant = link.get("PROLIFIC_PID") || link.get("participant") || (data.about.needs_id ? null : browserId());
const PAUSE = 300; // milliseconds between trials, so that a double click answers only one
const RETRY = 2000;
const wait = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

let choose = null; // set while a trial takes an answer
let resumed = true; // the first trial after loading may have been seen before
let lastPointer = "mouse";

function browserId() {
  const random = [...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(36)).join("");
  const key = `participant ${location.pathname}`;
  try {
    if (!localStorage.getItem(key)) localStorage.setItem(key, `anonymous-${random}`);
    return localStorage.getItem(key);
  } catch {
    // Without storage, the address remembers it.
    link.set("participant", `anonymous-${random}`);
    history.replaceState(null, "", `?${link}`);
    return link.get("participant");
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

// Every request may be sent twice, so it is sent until the server has answered. A refusal gives null.
async function send(path, content = {}) {
  const body = JSON.stringify({ participant, ...content });
  const headers = { "Content-Type": "application/json" };
  for (;;) {
    try {
      const response = await fetch(`api/${path}`, { method: "POST", headers, body, signal: AbortSignal.timeout(30_000) });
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

function answerButton(number, attributes, ...children) {
  const button = html("button", { type: "button", "data-choice": number, ...attributes }, ...children);
  // A click without a count comes from Enter or the space bar.
  button.addEventListener("click", (event) => choose?.(number, event.detail ? lastPointer : "keyboard"));
  return button;
}

const placed = ([x, y, width, height]) =>
  `left:${100 * x}%;top:${100 * y}%;width:${100 * width}%;height:${100 * height}%`;

const framed = (image, ...boxes) =>
  html("span", { class: "frame", style: `--ratio:${image.naturalWidth / image.naturalHeight}` }, image, boxes);

const outlined = (image, box) => framed(image, box && html("span", { class: "area", style: placed(box) }));

// Small boxes lie on top. The row of numbers serves where one is still hard to hit.
function sceneOptions(options, image) {
  const boxes = options.map(({ box }, n) =>
    answerButton(n, { class: "area", tabindex: -1, "aria-hidden": true, style: placed(box) }, html("kbd", {}, n + 1)));
  const numbers = options.map((_, n) => {
    const button = answerButton(n, { "aria-label": `Box ${n + 1}` }, n + 1);
    for (const [event, on] of Object.entries({ pointerenter: true, focus: true, pointerleave: false, blur: false })) {
      button.addEventListener(event, () => boxes[n].classList.toggle("pointed", on));
    }
    return button;
  });
  const size = (box) => options[box.dataset.choice].box[2] * options[box.dataset.choice].box[3];
  return [framed(image, ...[...boxes].sort((a, b) => size(b) - size(a))), html("p", { class: "actions" }, numbers)];
}

async function stimulus({ screen, text, options }) {
  const isScene = screen === "choice" && options.every((option) => option.box && option.image === options[0].image);
  const images = await Promise.all(options.slice(0, isScene ? 1 : undefined).map((option) => loaded(option.image)));
  const heading = (question) => [
    html("p", { class: "question" }, question),
    html("p", { class: "description", tabindex: -1, dir: "auto" }, text || html("i", {}, "(no description)")),
  ];
  if (screen === "truth") {
    const answers = ["Yes", "No"].map((word, n) => answerButton(n, {}, html("kbd", {}, n + 1), ` ${word}`));
    const subject = options[0].box ? "what is in the box" : "this picture";
    return [heading(`Is this true of ${subject}?`), outlined(images[0], options[0].box), html("p", { class: "actions" }, answers)];
  }
  if (isScene) return [heading("Which box is this about?"), sceneOptions(options, images[0])];
  const buttons = options.map(({ box }, n) =>
    answerButton(n, { "aria-label": `Picture ${n + 1}` }, outlined(images[n], box), html("kbd", {}, n + 1)));
  const across = options.length > 5 ? Math.min(Math.ceil(options.length / 2), 5) : options.length;
  const style = `--across:${across};--across-narrow:${options.length > 6 ? 3 : 2}`;
  return [heading("Which picture is this about?"), html("div", { class: "options", style }, buttons)];
}

// The clock starts in the frame that shows the text and all pictures together.
async function showTrial(state) {
  const [content] = await Promise.all([stimulus(state), wait(PAUSE)]);
  warn(null);
  byId("place").textContent = `${state.practice ? "Practice · " : ""}${state.step + 1} of ${state.steps}`;
  Object.assign(byId("progress"), { max: state.steps, value: state.step });
  await new Promise(requestAnimationFrame);
  byId("stimulus").replaceChildren(...content.flat());
  byId("stimulus").dataset.step = state.step;
  reveal("trial");
  scrollTo(0, 0);
  document.querySelector(".description").focus({ preventScroll: true });
  const started = performance.now();
  choose = async (choice, input) => {
    const milliseconds = Math.round(performance.now() - started);
    choose = null;
    byId("stimulus").replaceChildren();
    const next = await send("answer", { step: state.step, choice, milliseconds, input, resumed });
    resumed = false;
    show(next);
  };
}

function showDone(state) {
  const code = html("p", {}, "Your completion code is ", html("b", {}, state.code), ".");
  const back = html("p", { class: "actions" }, html("a", { class: "primary", href: state.return }, "Return to Prolific"));
  byId("completion").replaceChildren(...(state.code ? [code, back] : [html("p", {}, "You can close this page.")]));
  reveal("done");
}

function show(state) {
  if (state === null) return reveal(null);
  if (state.screen === "consent") return reveal("consent");
  if (state.screen === "done") return showDone(state);
  if (state.step > 0) return showTrial(state);
  reveal("instructions");
  byId("begin").onclick = () => {
    reveal(null);
    showTrial(state);
  };
}

byId("agree").addEventListener("click", async () => {
  reveal(null);
  resumed = false;
  show(await send("join", { consent: true, study: link.get("STUDY_ID"), session: link.get("SESSION_ID") }));
});
byId("decline").addEventListener("click", () => reveal("declined"));
addEventListener("pointerdown", (event) => (lastPointer = ["touch", "pen"].includes(event.pointerType) ? event.pointerType : "mouse"));
addEventListener("keydown", (event) => {
  // By its place too, since the digits of some keyboards need Shift.
  const digit = event.key.match(/^(\d)$/) ?? event.code.match(/^Digit(\d)$/);
  if (!digit || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const choice = (Number(digit[1]) + 9) % 10;
  if (document.querySelector(`[data-choice="${choice}"]`)) choose?.(choice, "keyboard");
});
// A page that Back has restored would go on with its old clock.
addEventListener("pageshow", (event) => event.persisted && location.reload());

show(await send("state"));
