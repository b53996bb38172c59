// Copying and downloading.

import { serviceUrl } from "./api.js";
import { h } from "./dom.js";
import { state, update } from "./state.js";

const MESSAGE_MS = 2500;

let messageTimer;

export function copyButton(label, what, content) {
  const onclick = () =>
    attempt(async () => copy(await content()), `Copied ${what}`, `copy ${what}`);
  return h("button", { onclick, "aria-label": label === "Copy" ? `Copy ${what}` : null }, label);
}

export function downloadButton(what, name, content) {
  const onclick = () => attempt(async () => download(name, await content()), "", `get ${what}`);
  return h("button", { onclick, "aria-label": `Download ${what}` }, "Download");
}

/** The body comes on standard input, since a shell limits an argument to 128 kB. */
export function curl(route, body) {
  const url = (serviceUrl + route).replaceAll("'", "%27");
  const lines = [
    `curl -N '${url}'`,
    "-H 'content-type: application/json'",
    state.service?.needs_key && '-H "authorization: Bearer $CALLWRIGHT_API_KEY"',
    "--data-binary @- <<'REQUEST'", // no line of valid JSON can be this bare word
  ];
  return `${lines.filter(Boolean).join(" \\\n  ")}\n${body}\nREQUEST\n`;
}

async function attempt(action, success, task) {
  let message = success;
  try {
    await action();
  } catch {
    message = `Could not ${task}`;
  }
  clearTimeout(messageTimer);
  messageTimer = setTimeout(() => update({ message: "" }), MESSAGE_MS);
  update({ message });
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page that comes from another machine over plain HTTP has only the older way.
  document.oncopy = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  const isCopied = document.execCommand("copy");
  document.oncopy = null;
  if (!isCopied) throw new Error("the browser refused");
}

function download(name, content) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content]));
  link.download = name;
  link.click();
  URL.revokeObjectURL(link.href);
}
