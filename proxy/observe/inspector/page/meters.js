// Where a turn's time went, and which of its tokens the server had cached.

import { h } from "./dom.js";
import { CAUSES, duration, tokens } from "./words.js";

export function metersView(turn) {
  return h("div.meters", null, timeMeter(turn), tokenMeter(turn));
}

/** `parts` are the bar's stretches, and `legend` has a label and a figure for each kind. */
function meter(id, title, parts, legend, ...remarks) {
  const total = parts.reduce((sum, [, amount]) => sum + amount, 0);
  const stretch = ([kind, amount]) =>
    amount > 0 && h("span", { class: kind, grow: amount / total });
  const entry = ([kind, label, figure]) =>
    h("li", null, h("span.swatch", { class: kind }), h("span", null, label), h("b", null, figure));
  return h(
    "div.card.meter",
    { id },
    h("h4", null, title),
    h("div.bar", { "aria-hidden": true }, parts.map(stretch)),
    h("ul.legend", null, legend.filter(Boolean).map(entry)),
    remarks.map((remark) => remark && h("p.remark", null, remark)),
  );
}

function timeMeter(turn) {
  const parts = [];
  let now = 0;
  const until = (time, kind) => {
    parts.push([kind, Math.max(time - now, 0)]);
    now = Math.max(time, now);
  };
  // Notes say how long the client waited for work on the cache, which comes before the first step.
  const waited = turn.notes.reduce((sum, note) => sum + (note.seconds ?? 0), 0);
  until(turn.steps[0].started - waited, "ours");
  until(turn.steps[0].started, "waiting");
  for (const step of turn.steps) {
    const end = step.started + step.seconds;
    until(step.started, "ours");
    until(step.first_token ?? end, "reading");
    until(end, "writing");
  }
  until(turn.seconds, "ours");
  const entry = (kind, label) => {
    const seconds = parts.reduce((sum, part) => sum + (part[0] === kind ? part[1] : 0), 0);
    return [kind, label, duration(seconds)];
  };
  return meter("time", `${duration(turn.seconds)} ${turn.running ? "so far" : "in all"}`, parts, [
    entry("ours", "Preparing and checking"),
    waited > 0 && entry("waiting", "Server reading for the cache"),
    entry("reading", "Server reading the prompt"),
    entry("writing", "Model writing"),
  ]);
}

function tokenMeter({ tokens: used, running }) {
  if (!used.prompt) {
    const why = running ? "They are counted at the end." : "The server reported no count.";
    return h("div.card.meter", { id: "tokens" }, h("h4", null, "Tokens"), h("p.remark", null, why));
  }
  const again = Math.min(used.reread?.tokens ?? 0, used.prompt - used.cached);
  const fresh = used.prompt - used.cached - again;
  const parts = [
    ["cached", used.cached],
    ["again", again],
    ["reading", fresh],
  ];
  const written = tokens(used.completion, used.completion_guessed);
  const isFreshGuessed = used.prompt_guessed || used.reread;
  const hasGuess = isFreshGuessed || used.completion_guessed;
  return meter(
    "tokens",
    `${tokens(used.prompt, used.prompt_guessed)} prompt tokens, ${written} written`,
    parts,
    [
      ["cached", "Cached", used.cached ? tokens(used.cached) : "none reported"],
      used.reread && ["again", `Read again: ${CAUSES[used.reread.cause]}`, tokens(again, true)],
      // Some servers cache without saying so.
      ["reading", used.cached ? "Read" : "Read at most", tokens(fresh, isFreshGuessed)],
    ],
    hasGuess && "≈ marks callwright's own guess, which the server did not report.",
  );
}
