// What the client got.

import { getBlob, turnPath } from "./api.js";
import { h } from "./dom.js";
import { badge, caption, disclosure, joined, noteList } from "./parts.js";
import { copyButton, downloadButton } from "./share.js";
import { box, loadedText } from "./text.js";
import { count, size } from "./words.js";

const ABOUT_A_CALL = new Set(["repaired", "unmended", "unknown_tool", "call_cut", "call_ruled_out"]);

export function replyView(turn) {
  return h(
    "div.card",
    null,
    turn.choices.map((choice, index) => choiceView(turn, choice, index)),
    turn.error && errorView(turn),
    !turn.choices.length && !turn.error && h("p.remark", null, nothing(turn)),
    !turn.running && turn.kept.reply > 0 && bodyView(turn),
  );
}

function nothing(turn) {
  if (!turn.running) return "Nothing: the client had left.";
  return turn.asked?.stream ? "Nothing yet." : "Nothing yet: this reply is not streamed.";
}

/** The notes on calls that went out. A mended one is shown with its fault. */
function aboutCalls(note, at, notes) {
  if (note.kind !== "mended") return ABOUT_A_CALL.has(note.kind) ? [note] : [];
  const fault = notes.slice(0, at).findLast((earlier) => earlier.kind === "faulty");
  return fault ? [{ ...fault, kind: "first_try", call: note.call }, note] : [note];
}

function choiceView(turn, choice, index) {
  const notes = turn.notes.filter((note) => note.choice === index).flatMap(aboutCalls);
  const notesOn = (at) => notes.filter((note) => note.call === at);
  const isEmpty = !choice.text && !choice.calls.length;
  const ending = [
    choice.finish && ["Finish reason ", h("code.finish", null, choice.finish)],
    turn.status && `status ${turn.status}`,
    turn.asked.stream && "streamed",
  ];
  return h(
    "div.choice",
    null,
    turn.choices.length > 1 && h("h4.number", null, `Choice ${index + 1}`),
    choice.reasoning && reasoningView(turn, choice.reasoning, index),
    choice.text && [caption("Text"), box("text", "Text", choice.text, turn.running)],
    choice.calls.map((call, at) => callView(call, notesOn(at))),
    noteList(notes.filter((note) => note.call >= choice.calls.length)),
    isEmpty && h("p.remark", null, turn.running ? "No text or call yet." : "No text and no call."),
    choice.finish && h("p.ending", null, joined(ending)),
  );
}

function reasoningView(turn, reasoning, index) {
  const title = ["Reasoning ", h("span.remark", null, count(reasoning.length, "character"))];
  const body = () => box("thoughts", "Reasoning", reasoning, turn.running);
  return disclosure(`reasoning ${turn.id} ${index}`, title, body, { open: true });
}

function callView(call, notes) {
  return h(
    "div.made-call",
    null,
    caption(
      ["Call ", h("code.name", null, call.name)],
      joined([call.namespace && `in ${call.namespace}`, call.type, h("code.id", null, call.id)]),
      copyButton("Copy", "the arguments", () => call.arguments),
    ),
    box("arguments", "Arguments", call.arguments),
    noteList(notes),
  );
}

function errorView(turn) {
  const how = turn.status === 200 ? "inside a stream that had status 200" : `status ${turn.status}`;
  return h(
    "div.error",
    null,
    h("p", null, badge(turn.outcome, "bad"), " ", h("span.remark", null, `An error, ${how}`)),
    h("p.message", null, turn.error),
  );
}

/** The reply in its dialect's own shape, byte for byte. */
function bodyView(turn) {
  const path = turnPath(turn.id, "reply");
  const name = `${turn.id}-reply.${turn.asked?.stream ? "txt" : "json"}`;
  const title = ["Reply body ", h("span.remark", null, size(turn.kept.reply))];
  const buttons = downloadButton("the reply", name, () => getBlob(path));
  return disclosure(`body ${turn.id}`, title, () => loadedText(path, "Reply body"), { buttons });
}
