// The game on the explorer's page: pictures or inputs to choose among, or one picture to draw boxes on.
// `game` is { referents, target, canvas }, where `canvas` is the picture that takes boxes, if any.
import { cardOf, edit } from "./inputs.js";

const SMALLEST_DRAG = 8; // pixels of the screen
const DOUBLE_CLICK = 900; // milliseconds, at the slowest

let removal = null; // the click that last removed a picture

export const letter = (number) => (number < 26 ? String.fromCharCode(65 + number) : String(number + 1));

function without(game, number) {
  const target = game.target === number ? 0 : game.target - (number < game.target);
  return { ...game, referents: game.referents.filter((_, n) => n !== number), target };
}

// The next picture moves under the pointer, where a double click would remove it too.
function repeatsRemoval({ detail, timeStamp, clientX, clientY }) {
  if (!detail || !removal?.detail || timeStamp - removal.timeStamp > DOUBLE_CLICK) return false;
  return Math.hypot(clientX - removal.clientX, clientY - removal.clientY) < SMALLEST_DRAG;
}

function button(attributes, action, ...children) {
  const node = html("button", { type: "button", ...attributes }, ...children);
  node.addEventListener("click", (event) => repeatsRemoval(event) || action(event));
  return node;
}

function tile(game, number, change) {
  const [referent, name, isTarget] = [game.referents[number], letter(number), number === game.target];
  const pick = { class: "pick", "aria-pressed": isTarget, "aria-label": `Make ${name} the target` };
  function remove(event) {
    removal = event;
    change(without(game, number));
  }
  const isText = "text" in referent;
  if (isText) pick["aria-description"] = referent.text;
  const content = isText ? cardOf(referent) : picture(referent, referent.box ?? wholeOf(referent), name);
  return html("figure", {},
    button(pick, () => change({ ...game, target: number }), content),
    html("figcaption", {}, html("b", {}, isTarget ? `${name} · target` : name),
      isText && html("small"),
      isText && button({ class: "edit", "aria-label": `Edit ${name}` }, () => edit(number, name, referent.text), "Edit"),
      button({ class: "remove", "aria-label": `Remove ${name}` }, remove, "×")));
}

function canvas(game, change) {
  const whole = wholeOf({ picture: game.canvas });
  const here = [...game.referents.entries()].filter(([, referent]) => referent.picture === game.canvas);
  const boxes = here.map(([n, { box }]) => outline(box, n === game.target ? "target" : "distractor", letter(n), whole));
  const drawing = picture({ picture: game.canvas }, whole, "The picture and its boxes", boxes);
  drawing.classList.add("canvas");
  drawing.style.setProperty("--ratio", whole[2] / whole[3]);
  let [start, draft] = [null, null];

  function point(event) {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(drawing.getScreenCTM().inverse());
    return [x, y].map((value, axis) => Math.min(Math.max(Math.round(value), 0), whole[2 + axis]));
  }

  function dragged(event) {
    const [[x1, y1], [x2, y2]] = [point(start), point(event)];
    return [Math.min(x1, x2), Math.min(y1, y2), Math.abs(x2 - x1), Math.abs(y2 - y1)];
  }

  function end() {
    draft?.remove();
    start = null;
  }

  drawing.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    start = event;
    drawing.setPointerCapture(event.pointerId);
  });
  drawing.addEventListener("pointermove", (event) => {
    draft?.remove();
    if (start) draft = drawing.appendChild(outline(dragged(event), "distractor", "", whole));
  });
  drawing.addEventListener("pointercancel", end);
  drawing.addEventListener("pointerup", (event) => {
    if (!start) return;
    const [box, [x, y]] = [dragged(event), point(event)];
    const moved = Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) >= SMALLEST_DRAG;
    end();
    if (moved && box[2] > 0 && box[3] > 0) {
      return change({ ...game, referents: [...game.referents, { picture: game.canvas, box }] });
    }
    const under = here.filter(([, { box: [left, top, width, height] }]) =>
      x >= left && x <= left + width && y >= top && y <= top + height);
    const [smallest] = under.sort(([, a], [, b]) => a.box[2] * a.box[3] - b.box[2] * b.box[3]);
    if (smallest && !moved) change({ ...game, target: smallest[0] });
  });
  return drawing;
}

export function drawBoard(game, change) {
  const tiles = game.referents.map((_, number) => tile(game, number, change));
  const row = html("div", { class: data.about.task === "text" ? "tiles inputs" : game.canvas ? "tiles small" : "tiles" }, tiles);
  if (game.canvas) return [canvas(game, change), row];
  const toBoxes = () => change({ referents: [], target: 0, canvas: game.referents[game.target].picture });
  const doesBoth = data.about.task === null && game.referents.length > 0;
  return doesBoth ? [row, button({}, toBoxes, "Draw boxes on the target")] : [row];
}
