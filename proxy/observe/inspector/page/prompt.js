// A step's prompt, with all that is not new folded away.

import { getJson, turnPath } from "./api.js";
import { diff } from "./diff.js";
import { h } from "./dom.js";
import { caption, turnLink } from "./parts.js";
import { copyButton, downloadButton } from "./share.js";
import { flip, once, resource, state } from "./state.js";
import { folded, marked } from "./text.js";
import { count } from "./words.js";

const GONE = "could not be loaded: it was too large to keep, or it has expired";
const PARTS_AT_EACH_END = 3;
// The lines that stay in sight at each end of a folded part.
const MARGINS = {
  same: { head: 1, tail: 3, noun: "unchanged character" },
  gone: { head: 2, tail: 1, noun: "more character" },
  new: { head: 8, tail: 10, noun: "more new character" },
  plain: { head: 4, tail: 10, noun: "more character" },
};

function fetchPrompt(id, number) {
  const path = turnPath(id, "prompts", number);
  return once(path, () => getJson(path));
}

export function promptView(turn, number) {
  const key = `prompt ${turn.id} ${number}`;
  const prompt = resource(`${key} ${baseOf(turn, number)}`, () => compared(turn, number));
  if (!prompt) return caption("Prompt", "loading");
  if (prompt instanceof Error) return caption("Prompt", GONE);
  const isWhole = state.flipped.has(key);
  const what = `the prompt of step ${number}`;
  return [
    caption(
      "Prompt",
      [count(prompt.text.length, "character"), comparison(turn, number, prompt, isWhole)],
      h("button", { "aria-pressed": isWhole, onclick: () => flip(key) }, "Whole"),
      copyButton("Copy", what, () => prompt.text),
      downloadButton(what, `${turn.id}-prompt-${number}.txt`, () => prompt.text),
    ),
    remembered(prompt, () => h("pre.prompt", null, isWhole ? whole(prompt) : changes(prompt, key))),
  ];
}

/**
 * The main step is compared with that of the conversation's last turn, and later steps with it.
 * A question on the side has a prompt of its own, which is compared with nothing.
 */
function baseOf(turn, number) {
  const step = turn.steps[number - 1];
  if (step.aside || step.given_up) return null;
  return number === turn.main_step ? turn.previous : turn.id;
}

async function compared(turn, number) {
  const prompt = await fetchPrompt(turn.id, number);
  const baseId = baseOf(turn, number);
  const base = baseId && (await fetchPrompt(baseId, "main").catch(() => null));
  if (!base) return { ...prompt, parts: [{ kind: "plain", text: prompt.text }] };
  const markers = [...new Set([...prompt.markers, ...base.markers])];
  return { text: prompt.text, markers, parts: diff(base.text, prompt.text), isCompared: true };
}

function comparison(turn, number, prompt, isWhole) {
  const baseId = baseOf(turn, number);
  if (!prompt.isCompared || !baseId) return baseId && "; the last turn's is no longer kept";
  const isOwn = baseId === turn.id;
  const base = isOwn ? `step ${turn.main_step}` : h("a", turnLink(baseId), "the last turn");
  const has = (kind) => prompt.parts.some((part) => part.kind === kind);
  if (!has("new") && !has("gone")) return [", the same as in ", base];
  return [
    ", compared with ",
    base,
    has("new") && h("span.key.new", null, "new"),
    has("gone") && !isWhole && h("span.key.gone", null, "no longer there"),
  ];
}

/** A long prompt is not described again with each token of a running turn. */
function remembered(prompt, describe) {
  const folds = [...state.flipped].join();
  if (prompt.folds !== folds) Object.assign(prompt, { folds, description: describe() });
  return prompt.description;
}

function whole({ parts, markers }) {
  const present = parts.filter((part) => part.kind !== "gone");
  return present.map((part) => h("span", { class: part.kind }, marked(part.text, markers)));
}

function changes({ parts, markers }, key) {
  const views = parts.map(({ kind, text }, index) => {
    const margins = kind === "same" && !index ? { ...MARGINS.same, head: 0 } : MARGINS[kind];
    const tag = kind === "gone" ? "del" : "span";
    const wrap = (piece) => h(tag, { class: kind }, marked(piece, markers));
    return folded(`${key} ${index}`, text, margins, wrap);
  });
  // A template that drops a long task's reasoning makes a change at each of its steps.
  const between = parts.slice(PARTS_AT_EACH_END, -PARTS_AT_EACH_END);
  const changed = between.filter((part) => part.kind !== "same").length;
  if (changed < 2 || state.flipped.has(`${key} between`)) return views;
  return [
    views.slice(0, PARTS_AT_EACH_END),
    h("button.fold", { onclick: () => flip(`${key} between`) }, `Show ${changed} more changes`),
    views.slice(-PARTS_AT_EACH_END),
  ];
}
