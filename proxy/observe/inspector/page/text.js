// Long texts: control tokens marked, middles folded, and JSON indented.

import { getText } from "./api.js";
import { edgeBefore } from "./diff.js";
import { h } from "./dom.js";
import { flip, resource, state } from "./state.js";
import { count } from "./words.js";

const BREAK = "\u2060"; // callwright puts it inside a control token that stands in a client's text
const LINE = 110; // characters that count as a line, where a text has no line breaks
const LEAST_FOLDED_LINES = 4;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g;

/** A text that scrolls in its own box. While it grows, the box stays at its end. */
export function box(kind, label, content, isGrowing = false) {
  const props = { class: kind, role: "group", "aria-label": label, tabindex: 0 };
  return h("pre.box", { ...props, "data-growing": isGrowing || null }, content);
}

export function marked(text, markers) {
  const longestFirst = [BREAK, ...markers].sort((a, b) => b.length - a.length);
  const escaped = longestFirst.map((marker) => marker.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  return text.split(new RegExp(`(${escaped.join("|")})`)).map((piece, index) => {
    if (index % 2 === 0) return piece;
    if (piece !== BREAK) return h("span.token", null, piece);
    return h(
      "span.inert",
      { title: "An invisible character keeps this from being a token" },
      piece,
    );
  });
}

/** The first `head` and the last `tail` lines of `text`, around a button that opens the rest. */
export function folded(key, text, { head, tail, noun }, wrap) {
  const start = afterLines(text, head);
  const end = beforeLines(text, tail);
  if (afterLines(text, head + LEAST_FOLDED_LINES) >= end) return wrap(text);
  const isOpen = state.flipped.has(key);
  const label = `${isOpen ? "Hide" : "Show"} ${count(end - start, noun)}`;
  return [
    wrap(text.slice(0, start)),
    h("button.fold", { key, "aria-expanded": isOpen, onclick: () => flip(key) }, label),
    wrap(text.slice(isOpen ? start : end)),
  ];
}

function afterLines(text, lines) {
  let at = 0;
  for (let line = 0; line < lines; line++) {
    const length = text.slice(at, at + LINE).indexOf("\n") + 1 || LINE;
    at = Math.min(at + length, text.length);
  }
  return edgeBefore(text, at);
}

function beforeLines(text, lines) {
  let at = text.length;
  for (let line = 0; line < lines && at > 0; line++) {
    const from = Math.max(at - LINE, 0);
    at = from + text.slice(from, at - 1).lastIndexOf("\n") + 1;
  }
  return edgeBefore(text, at);
}

/** A box with a body that is fetched when it is first shown. */
export function loadedText(path, label, format = (text) => text) {
  const text = resource(path, () => getText(path).then(format));
  if (text instanceof Error) return h("p.remark", null, "It could not be loaded.");
  return box("body", label, text);
}

/** Changes only the spacing. Parsing it would round large numbers and reorder keys. */
export function indented(json) {
  let depth = 0;
  const newLine = (change) => "\n" + "  ".repeat((depth += change));
  return json.replace(JSON_TOKEN, (token) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    if (token === ",") return token + newLine(0);
    return token === ":" ? ": " : token.trim();
  });
}
