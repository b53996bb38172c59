// Each request that the backend got: its prompt, the model's output, and what became of that.

import { h } from "./dom.js";
import { badge, caption, disclosure, joined, noteLabel, noteList } from "./parts.js";
import { promptView } from "./prompt.js";
import { copyButton, downloadButton } from "./share.js";
import { box, indented, marked } from "./text.js";
import { PURPOSES, duration, tokens } from "./words.js";

const VERDICTS = ["rejected", "faulty", "mended"]; // the first that a step's notes have is shown
const ENDINGS = {
  stop: "ended by the model",
  length: "cut by the token limit",
  ours: "ended by callwright",
};
const KINDS = { reasoning: "reasoning", call: "read as a call", malformed: "damaged call" };

export function stepsView(turn, notes) {
  const notesOn = (index) => notes.filter((note) => note.step === index);
  // A note with no step comes before the first step of its choice.
  const notesBefore = (step, index) =>
    turn.steps[index - 1]?.choice === step.choice
      ? []
      : notesOn(null).filter((note) => note.choice === step.choice);
  return turn.steps.map((step, index) => [
    noteList(notesBefore(step, index)),
    stepView(turn, step, index + 1, notesOn(index)),
  ]);
}

function stepView(turn, step, number, notes) {
  const verdict = VERDICTS.find((kind) => notes.some((note) => note.kind === kind));
  const hasChoices = turn.steps.at(-1).choice > 0;
  const facts = [hasChoices && `choice ${step.choice + 1}`, step.constrained && "under a schema"];
  return h(
    "div.card.step",
    { key: number },
    h(
      "div.step-title",
      null,
      h("span.step-number", null, number),
      h("h4", null, PURPOSES[step.purpose] ?? step.purpose),
      step.running && badge("running", "live"),
      verdict && badge(...noteLabel(verdict)),
      h("span.remark", null, joined([...facts, ...measures(step)])),
    ),
    promptView(turn, number),
    outputView(turn, step, number),
    noteList(notes),
    settingsView(turn, step, number),
  );
}

function measures({ usage, guessed, seconds }) {
  const unit = usage.completion === 1 ? "token" : "tokens";
  return [usage.completion && `${tokens(usage.completion, guessed)} ${unit}`, duration(seconds)];
}

function outputView(turn, step, number) {
  const text = () => step.output.map(([, piece]) => piece).join("");
  const pieces = step.output.map(([kind, piece]) =>
    h("span", { class: kind }, marked(piece, step.markers)),
  );
  const legend = Object.entries(KINDS)
    .filter(([kind]) => step.output.some((piece) => piece[0] === kind))
    .map(([kind, label]) => h("span.key", { class: kind }, label));
  return [
    caption(
      "Output",
      [ending(step), legend],
      copyButton("Copy", `the output of step ${number}`, text),
      downloadButton(`the output of step ${number}`, `${turn.id}-output-${number}.txt`, text),
    ),
    box("output", `Output of step ${number}`, pieces, step.running),
  ];
}

function ending(step) {
  if (step.running) return step.output.length ? "being written" : "waiting for the first token";
  if (step.given_up) return "the server refused this prompt, so a smaller one was tried";
  return ENDINGS[step.finish] ?? "broken off";
}

function settingsView(turn, step, number) {
  if (!step.setting_names.length) return null;
  const title = ["Settings ", h("span.remark", null, step.setting_names.join(", "))];
  const body = () => box("settings", "Settings", indented(step.settings));
  return disclosure(`settings ${turn.id} ${number}`, title, body);
}
