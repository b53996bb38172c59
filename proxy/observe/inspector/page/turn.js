// One turn, from its verdict down to its request.

import { h } from "./dom.js";
import { leaveTurn } from "./keys.js";
import { metersView } from "./meters.js";
import { joined, noteList } from "./parts.js";
import { replyView } from "./reply.js";
import { requestButtons, requestView } from "./request.js";
import { state } from "./state.js";
import { stepsView } from "./steps.js";
import { FLAGS, clock } from "./words.js";

const ABOUT_THE_REQUEST = new Set(["request", "prompt", "truncated", "media_left_out"]);
const ABOUT_THE_CACHE = new Set([
  ...["replayed", "warmed", "checkpointed"],
  ...["cache_saved", "cache_restored", "waited"],
]);

export function turnView(turn) {
  const adaptations = turn.notes.filter((note) => ABOUT_THE_REQUEST.has(note.kind));
  const later = turn.later.map((note) => ({ ...note, text: `after the reply: ${note.text}` }));
  const cache = [...turn.notes.filter((note) => ABOUT_THE_CACHE.has(note.kind)), ...later];
  const others = turn.notes.filter((note) => !adaptations.includes(note) && !cache.includes(note));
  return h(
    "article",
    { "data-turn": turn.id },
    backButton(),
    state.expired && h("p.notice", null, "callwright no longer keeps this turn."),
    headerView(turn),
    section("reply", "What the client got", replyView(turn)),
    turn.steps.length > 0 && section("meters", "Where the time and tokens went", metersView(turn)),
    adaptations.length > 0 &&
      section("adaptations", "How the request was adapted", noteList(adaptations)),
    cache.length > 0 && section("cache", "What was done for the server's cache", noteList(cache)),
    turn.steps.length > 0 &&
      section("steps", "What the model saw and wrote", stepsView(turn, others)),
    section("request", "What the client sent", requestView(turn)),
  );
}

export const backButton = () => h("button.back", { onclick: leaveTurn }, "‹ All turns");

const section = (id, title, body) => h("section", { id }, h("h3", null, title), body);

function headerView(turn) {
  const facts = [
    h("time", null, clock(turn.time)),
    turn.model,
    turn.format && `format ${turn.format}`,
    turn.route,
    turn.id,
  ];
  return h(
    "header.verdict",
    { class: tone(turn) },
    h(
      "div.headline",
      null,
      h("h2", null, turn.title),
      h("span.buttons", null, requestButtons(turn)),
    ),
    h("p.reason", null, turn.reason),
    h("p.facts", null, joined(facts.map((fact) => fact && h("bdi", null, fact)))),
  );
}

function tone(turn) {
  if (turn.isLost) return "warn";
  if (turn.running) return "live";
  const tones = turn.flags.map((flag) => FLAGS[flag]?.[1]);
  return ["bad", "warn"].find((each) => tones.includes(each)) ?? "good";
}
