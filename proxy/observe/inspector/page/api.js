// Requests to the inspector's data routes.

const root = new URL("..", import.meta.url);
root.username = root.password = ""; // `fetch` refuses an address that holds them

/** Where clients reach callwright, with no final slash. */
export const serviceUrl = new URL("..", root).href.slice(0, -1);

export class Missing extends Error {}

async function send(path) {
  const response = await fetch(new URL(path, root), { signal: AbortSignal.timeout(30_000) });
  if (response.status === 404) throw new Missing();
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response;
}

// One at a time, so that all go over one connection, and so to the same worker.
let queue = Promise.resolve();

function get(path, read) {
  const result = queue.then(() => send(path)).then(read);
  queue = result.catch(() => {});
  return result;
}

export const getJson = (path) => get(path, (response) => response.json());
export const getBlob = (path) => get(path, (response) => response.blob());
export const getText = (path) => get(path, (response) => response.text());

/** Outside the queue, since it waits for the backend, which may hang. */
export const getModels = () => send("models").then((response) => response.json());

export const turnPath = (id, ...rest) => ["turns", encodeURIComponent(id), ...rest].join("/");
