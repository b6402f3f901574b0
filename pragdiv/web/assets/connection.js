// Requests to the explorer's server, which may stop, or start again with other games and models.
const RETRY = 1500; // milliseconds

export class Gone extends Error {
  message = "The explorer is not answering. Start it again in its terminal, and this page goes on by itself.";
}

// All that the page knows is of the earlier run. The address brings back the game, if it is still there.
function checkRun(run) {
  if (run && run !== data.about.run) {
    location.reload();
    throw new Error("The explorer was restarted, so the page is reloading.");
  }
}

export async function call(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => Promise.reject(new Gone()));
  if (!response.headers.has("X-Explorer-Run")) throw new Gone(); // a proxy answered in its place
  checkRun(response.headers.get("X-Explorer-Run"));
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

export const get = async (path) => (await call(path)).json();

export const post = (path, content, signal) =>
  call(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(content), signal });

// Yields the JSON lines of an answer as they arrive.
export async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Gone();
    const whole = (rest + value).split("\n");
    rest = whole.pop();
    for (const event of whole.map((line) => JSON.parse(line))) {
      if (event.error) throw new Error(event.error);
      if (event.done) return;
      yield event;
    }
  }
}

// `fetch` cannot tell how far an upload has come.
export function upload(file, report) {
  return new Promise((resolve, reject) => {
    const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
    request.upload.onprogress = ({ loaded, total }) => report(loaded / total);
    request.onerror = () => reject(new Error("The upload failed. Check the file, and that the explorer is running."));
    request.onload = ({ target: { response, status } }) =>
      response?.picture ? resolve(response.picture) : reject(new Error(response?.error ?? `The upload failed with status ${status}.`));
    request.open("PUT", "api/pictures");
    request.send(file);
  });
}

let waiting = null;

export function whenBack(action) {
  clearTimeout(waiting);
  waiting = setTimeout(() => call("games/0").then(action, (error) => error instanceof Gone && whenBack(action)), RETRY);
}
