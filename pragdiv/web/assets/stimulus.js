// One trial's text and options, laid out so that every option is in view. Each has a `data-choice`.
const [GAP, LABEL] = [8, 22]; // pixels between pictures, and below each for its number
const [SMALLEST, LARGEST] = [56, 384]; // pixels of a picture's side
const CARD_FONTS = [18, 16, 15, 14, 13, 12]; // pixels

const answerButton = (number, attributes, ...children) =>
  html("button", { type: "button", "data-choice": number, ...attributes }, ...children);

const placed = ([x, y, width, height]) =>
  `left:${100 * x}%;top:${100 * y}%;width:${100 * width}%;height:${100 * height}%`;

const framed = (image, ...boxes) =>
  html("span", { class: "frame", style: `--ratio:${image.naturalWidth / image.naturalHeight}` }, image, boxes);

const outlined = (image, box) => framed(image, box && html("span", { class: "area", style: placed(box) }));

// Participants read "family friendly", where the data has familyFriendly or family_friendly.
const spelt = (name) => name.replaceAll("_", " ").replace(/(?<=\p{Ll})\p{Lu}(?=\p{Ll})/gu, (capital) => ` ${capital.toLowerCase()}`);

const plainCard = ({ text, slots }) => textCard({ text, slots: slots?.map(([name, value]) => [spelt(name), value]) });

const stage = (content) => html("div", { class: "stage" }, content);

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
  return [stage(framed(image, ...[...boxes].sort((a, b) => size(b) - size(a)))), html("p", { class: "actions" }, numbers)];
}

export async function stimulus({ screen, text, options }, loaded) {
  const heading = (question) => html("header", {},
    html("p", { class: "question" }, question),
    html("p", { class: "description", tabindex: -1, dir: "auto" }, text || html("i", {}, "(no description)")));
  const yesOrNo = () =>
    html("p", { class: "actions" }, ["Yes", "No"].map((word, n) => answerButton(n, {}, html("kbd", {}, n + 1), ` ${word}`)));
  if (data.about.noun === "card") {
    const cards = (...children) => html("div", { class: "cards" }, ...children);
    if (screen === "truth") return [heading("Is all of this true of the card below?"), cards(html("div", {}, plainCard(options[0]))), yesOrNo()];
    const buttons = options.map((option, n) => answerButton(n, {}, html("kbd", {}, n + 1), plainCard(option)));
    return [heading("Which card is this about?"), cards(buttons)];
  }
  const isScene = screen === "choice" && options.every((option) => option.box && option.image === options[0].image);
  const images = await Promise.all(options.slice(0, isScene ? 1 : undefined).map((option) => loaded(option.image)));
  if (screen === "truth") {
    const question = `Is this true of ${options[0].box ? "what is in the box" : "this picture"}?`;
    return [heading(question), stage(outlined(images[0], options[0].box)), yesOrNo()];
  }
  if (isScene) return [heading("Which box is this about?"), ...sceneOptions(options, images[0])];
  const buttons = options.map(({ box }, n) =>
    answerButton(n, { "aria-label": `Picture ${n + 1}` }, outlined(images[n], box), html("kbd", {}, n + 1)));
  return [heading("Which picture is this about?"), stage(html("div", { class: "options" }, buttons))];
}

// Cards take the largest type that fits. Where none does, they scroll beneath the description.
function fitCards(cards) {
  for (const size of CARD_FONTS) {
    cards.style.fontSize = `${size}px`;
    cards.classList.toggle("tight", size < 15);
    if (document.querySelector("main").offsetHeight <= document.documentElement.clientHeight) return;
  }
}

// Gives the pictures the height that the rest of the page leaves, in as many columns as makes them largest.
export function fit() {
  const [stage, cards] = [".stage", ".cards"].map((name) => document.querySelector(name));
  if (cards) fitCards(cards);
  if (!stage) return;
  const rest = document.querySelector("main").offsetHeight - stage.offsetHeight;
  const room = Math.max(document.documentElement.clientHeight - rest - 1, 2 * SMALLEST);
  const count = stage.querySelectorAll(".options > button").length;
  const sides = Array.from({ length: count }, (_, n) => {
    const [across, down] = [n + 1, Math.ceil(count / (n + 1))];
    return Math.floor(Math.min((stage.clientWidth + GAP) / across - GAP, (room + GAP) / down - GAP - LABEL, LARGEST));
  });
  const side = Math.max(...sides, SMALLEST);
  const across = sides.includes(side) ? sides.lastIndexOf(side) + 1 : count;
  const evened = Math.ceil(count / Math.ceil(count / across));
  stage.style.cssText = `--room:${room}px;--side:${side}px;--across:${evened};--gap:${GAP}px;--label:${LABEL}px`;
}
