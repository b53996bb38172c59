// The list of turns, by conversation, with its filter.

import { h } from "./dom.js";
import { badge, joined, noteLabel, turnLink } from "./parts.js";
import { filterWords, flip, show, state, update } from "./state.js";
import { FLAGS, clock, count, duration } from "./words.js";

const ROWS_OF_A_CLOSED_GROUP = 4;

const described = new WeakMap(); // by row

export function listView() {
  const rows = state.rows.filter(matches);
  const groups = [...Map.groupBy(rows, (row) => row.conversation)];
  // Tab stops at one row only, so that the turn itself is not hundreds of keys away.
  const tabStop = rows.find((row) => row.id === state.shownId) ?? rows[0];
  return h(
    "nav",
    { "aria-label": "Turns" },
    h("header", null, h("h1", null, "callwright ", h("span", null, "inspector")), controls()),
    h(
      "div.groups",
      null,
      state.service?.workers > 1 && workersNotice(),
      groups.map(([id, members]) => groupView(id, members, tabStop)),
      !rows.length && state.rows.length > 0 && h("p.none", null, "No turn matches."),
    ),
    h("footer", null, hint("j", "k", " move"), hint("/", " filter"), hint("Esc", " list")),
  );
}

function hint(...words) {
  const meaning = words.pop();
  return h(
    "span",
    null,
    words.map((key) => h("kbd", null, key)),
    meaning,
  );
}

function workersNotice() {
  const workers = count(state.service.workers, "worker");
  return h("p.none", null, `These are the turns of one of ${workers}. Run one to see them all.`);
}

function controls() {
  const toggle = (label, title, isOn, onclick) =>
    h("button", { "aria-pressed": isOn, title, onclick }, label);
  return h(
    "div.controls",
    null,
    h("input", {
      id: "filter",
      type: "search",
      placeholder: "Filter",
      "aria-label": "Filter by a word of the conversation, model, trouble or request id",
      autocomplete: "off",
      value: state.filter,
      oninput: (event) => update({ filter: event.target.value }),
    }),
    toggle("Trouble", "List only turns with trouble", state.troubleOnly, () =>
      update({ troubleOnly: !state.troubleOnly }),
    ),
    toggle("Follow", "Always show the newest turn", state.follows, toggleFollowing),
  );
}

function toggleFollowing() {
  update({ follows: !state.follows });
  if (!state.follows) return;
  history.replaceState(null, "", location.pathname);
  show(state.rows[0]?.id ?? null);
  update({ view: "turn" });
}

function matches(row) {
  const isTrouble = (flag) => flagLabel(flag, row)[1] !== "plain";
  if (state.troubleOnly && !row.flags.some(isTrouble)) return false;
  const words = filterWords();
  if (!words.length) return true;
  const labels = row.flags.map((flag) => flagLabel(flag, row)[0]);
  const fields = [row.id, row.route, row.model, row.outcome ?? "running", row.topic, row.reply];
  const text = [...fields, row.last?.tool, row.last?.text, ...row.calls, ...labels].join("\n");
  const has = (word) => text.toLowerCase().includes(word) || state.found.get(word)?.has(row.id);
  return words.every(has);
}

function flagLabel(flag, row) {
  if (flag !== "failed") return FLAGS[flag] ?? noteLabel(flag);
  return [row.status === 200 ? "stream broke" : `${row.status} ${row.outcome}`, "bad"];
}

function groupView(id, rows, tabStop) {
  const key = `group ${id}`;
  const isOpen = state.flipped.has(key) || state.filter || state.troubleOnly;
  // A closed group still reaches one row past the chosen one, for the keyboard to step onto.
  const chosenAt = rows.findIndex((row) => row.id === state.shownId);
  const listed = isOpen ? rows : rows.slice(0, Math.max(ROWS_OF_A_CLOSED_GROUP, chosenAt + 2));
  const hidden = rows.length - listed.length;
  const title = rows[0].topic || "No message";
  return h(
    "section.group",
    { key },
    rows.length > 1 &&
      h("h2", null, h("bdi.line", { title }, title), h("span", null, count(rows.length, "turn"))),
    listed.map((row) => rememberedRow(row, row === tabStop)),
    (hidden > 0 || state.flipped.has(key)) &&
      h(
        "button.more",
        { onclick: () => flip(key) },
        hidden ? `Show ${hidden} earlier` : "Show fewer",
      ),
  );
}

/** Of hundreds of rows, only the running ones change from one poll to the next. */
function rememberedRow(row, isTabStop) {
  const looks = `${isTabStop} ${row.id === state.shownId} ${new Date().getDate()} ${state.trouble}`;
  if (described.get(row)?.looks !== looks) {
    described.set(row, { looks, description: rowView(row, isTabStop) });
  }
  return described.get(row).description;
}

function rowView(row, isTabStop) {
  return h(
    "a.row",
    {
      ...turnLink(row.id),
      key: row.id,
      "data-turn": row.id,
      "aria-current": row.id === state.shownId ? "true" : null,
      tabindex: isTabStop ? 0 : -1,
    },
    h("span.line.asked", null, lastMessage(row)),
    h("span.line.answered", null, answer(row)),
    h(
      "span.facts",
      null,
      h("span.line", null, joined([h("time", null, clock(row.time)), row.model])),
      h("span", null, duration(row.seconds)),
    ),
    (row.running || row.flags.length > 0) &&
      h(
        "span.flags",
        null,
        row.running && (state.trouble ? badge("unknown", "plain") : badge("running", "live")),
        row.flags.map((flag) => badge(...flagLabel(flag, row))),
      ),
  );
}

function lastMessage({ last, route }) {
  if (!last) return route;
  const speaker = last.role === "tool" ? `${last.tool || "tool"} result` : last.role;
  return [last.role !== "user" && h("span.speaker", null, `${speaker}: `), last.text || "(empty)"];
}

function answer({ calls, reply }) {
  if (!calls.length) return reply;
  return h(
    "code",
    null,
    h("span.calls", null, calls.join(", ")),
    calls.length === 1 && ` ${reply}`,
  );
}
