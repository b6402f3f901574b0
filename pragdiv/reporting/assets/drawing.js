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
