// Referents that are texts: their cards, and the form in which the user writes one.
import { Gone, post } from "./connection.js";

const form = document.getElementById("writer");
const cards = new Map(); // by text
let edited = null; // the place of the input that the form will replace

async function read(text) {
  if (!cards.has(text)) cards.set(text, await (await post("inputs", { text })).json());
  return cards.get(text);
}

export const cardOf = ({ text }) => textCard(cards.get(text) ?? { text, slots: null });

// An input that a changed address has broken is shown as it is, and refused when it is described.
export const loadCards = ({ referents }) =>
  Promise.all(referents.map(({ text }) => read(text).catch((error) => error instanceof Gone && Promise.reject(error))));

function complain(message) {
  Object.assign(form.querySelector(".warning"), { textContent: message ?? "", hidden: !message });
}

function setEdited(number, name) {
  edited = number;
  form.querySelector("label").textContent = number === null ? "Your own input" : `Input ${name}`;
  form.elements.add.textContent = number === null ? "Add" : "Save";
  form.querySelector("[type=reset]").hidden = number === null;
  complain(null);
}

export function edit(number, name, text) {
  setEdited(number, name);
  form.elements.input.value = text;
  form.elements.input.focus();
}

// In another game, the edited place would hold another input. What was typed can still be added.
export const stopEditing = () => form && setEdited(null);

export function onInput(currentGame, change) {
  form.addEventListener("reset", () => {
    stopEditing();
    form.elements.input.focus();
  });
  form.elements.input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  });
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const typed = form.elements.input.value;
    try {
      const { text } = await read(typed);
      if (form.elements.input.value !== typed) return; // a double click has submitted it already
      const game = currentGame();
      if (game.referents.some((other, n) => other.text === text && n !== edited)) return complain("This input is here already.");
      const referents = game.referents.toSpliced(edited ?? game.referents.length, 1, { text });
      form.reset();
      change({ ...game, referents });
    } catch (error) {
      complain(error.message);
    }
  });
}
