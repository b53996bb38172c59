// All that the page knows. Views read `state`, and whoever changes it calls `update`.

import { Missing, getJson, turnPath } from "./api.js";

export const state = {
  service: null, // what the server says of itself; null until it has answered
  trouble: "", // why the server does not answer
  rows: [], // the newest first
  filter: "",
  found: new Map(), // for each word of the filter, the turns whose long texts hold it
  troubleOnly: false,
  follows: false,
  view: "list", // which of "list" and "turn" a narrow window shows
  shownId: null,
  turn: null, // the detail of the turn that is shown
  expired: false,
  flipped: new Set(), // folds and sections that are not as they began
  message: "", // says for a moment what a button did
};

let listener = () => {};
let cursor = "";
let searched = ""; // the filter and the cursor that `found` is for
const made = new Map();

export function onUpdate(render) {
  listener = render;
}

export function update(changes = {}) {
  Object.assign(state, changes);
  listener();
}

export function flip(key) {
  if (!state.flipped.delete(key)) state.flipped.add(key);
  update();
}

/** What `make` gives. It runs once while a turn is shown. */
export function once(key, make) {
  if (!made.has(key)) made.set(key, make());
  return made.get(key);
}

/** For a view: undefined at first, and then what `fetch` gave, or its error. */
export function resource(key, fetch) {
  const start = () => {
    const holder = {};
    const keep = (value) => {
      holder.value = value;
      update();
    };
    fetch().then(keep, keep);
    return holder;
  };
  return once(key, start).value;
}

export function show(id) {
  if (id === state.shownId) return;
  made.clear();
  update({ shownId: id, turn: null, expired: false });
  if (id) refreshTurn().catch(report);
}

/** The user's own choice, which the address bar then holds. */
export function choose(id, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", `?turn=${encodeURIComponent(id)}`);
  show(id);
  update({ view: "turn", follows: false });
}

export function backToList() {
  history.pushState(null, "", location.pathname);
  update({ view: "list" });
}

export function readAddress() {
  const id = new URLSearchParams(location.search).get("turn");
  if (id) show(id);
  update({ view: id ? "turn" : "list" });
}

export const filterWords = () => state.filter.toLowerCase().split(/\s+/).filter(Boolean);

/** Rows are filtered at once by what they show. The server looks through the long texts. */
async function refreshFound() {
  const words = filterWords();
  const wanted = `${cursor} ${state.rows.length} ${words}`;
  if (!words.length || wanted === searched) return;
  const turns = await getJson(`search?words=${encodeURIComponent(words.join(" "))}`);
  searched = wanted;
  update({ found: new Map(words.map((word, at) => [word, new Set(turns[at])])) });
}

export async function refresh() {
  try {
    await refreshRows();
    await refreshFound();
    if (state.follows || !state.shownId) show(state.rows[0]?.id ?? null);
    if (isStale()) await refreshTurn();
  } catch (error) {
    report(error);
  }
}

function isStale() {
  const row = state.rows.find((row) => row.id === state.shownId);
  if (!state.shownId) return false;
  if (state.expired) return Boolean(row);
  return !state.turn || state.turn.running || state.turn.revision !== row?.revision;
}

function report(error) {
  const isOff = error instanceof Missing;
  update({ trouble: isOff ? "The inspector is off now." : "callwright does not answer." });
}

async function refreshRows() {
  const listing = await getJson(`turns?after=${cursor}`);
  if (listing.cursor === cursor && !listing.rows.length && !state.trouble) return;
  cursor = listing.cursor;
  const rows = new Map([...state.rows, ...listing.rows].map((row) => [row.id, row]));
  update({ service: listing.service, rows: listing.ids.map((id) => rows.get(id)), trouble: "" });
}

async function refreshTurn() {
  const id = state.shownId;
  let changes;
  try {
    changes = { turn: await getJson(turnPath(id)), expired: false };
  } catch (error) {
    if (!(error instanceof Missing)) throw error;
    changes = { expired: true };
  }
  if (id === state.shownId) update(changes);
}
