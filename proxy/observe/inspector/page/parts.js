// Small pieces that several views share.

import { h } from "./dom.js";
import { choose, flip, state } from "./state.js";
import { NOTES, duration } from "./words.js";

export const badge = (label, tone) => h("span.badge", { class: tone }, label);

export const noteLabel = (kind) => NOTES[kind] ?? [kind.replaceAll("_", " "), "plain"];

export function noteList(notes) {
  const text = (note) => (note.seconds ? `${note.text} (${duration(note.seconds)})` : note.text);
  const item = (note) =>
    h("li", { "data-kind": note.kind }, badge(...noteLabel(note.kind)), h("span", null, text(note)));
  return notes.length > 0 && h("ul.notes", null, notes.map(item));
}

/** A small heading, with a remark after it and buttons at the far end. */
export function caption(title, remark, ...buttons) {
  return h(
    "div.caption",
    null,
    h("h4", null, title),
    h("span.remark", null, remark),
    h("span.buttons", null, buttons),
  );
}

/** Something that opens and closes. `body` is called only while it is open. */
export function disclosure(key, title, body, { open = false, buttons = null } = {}) {
  const isOpen = open !== state.flipped.has(key);
  return h(
    "div.disclosure",
    { key },
    h(
      "div.caption",
      null,
      h("button.summary", { "aria-expanded": isOpen, onclick: () => flip(key) }, title),
      h("span.buttons", null, buttons),
    ),
    isOpen && body(),
  );
}

/** The properties of a link to a turn. With a modifier key it is an ordinary link. */
export function turnLink(id) {
  function onclick(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    choose(id);
    const byKeyboard = event.detail === 0;
    if (byKeyboard || !event.target.checkVisibility()) document.querySelector("main").focus();
  }
  return { href: `?turn=${encodeURIComponent(id)}`, onclick };
}

export function joined(items, separator = " · ") {
  return items.filter(Boolean).flatMap((item, at) => (at ? [separator, item] : [item]));
}
