// Puts the page together, and keeps it current.

import { h, patch } from "./dom.js";
import { onKey } from "./keys.js";
import { listView } from "./list.js";
import { onUpdate, readAddress, refresh, state } from "./state.js";
import { turnView } from "./turn.js";
import { emptyView, expiredView } from "./vacant.js";

const IDLE_MS = 700;
const BUSY_MS = 250;

const app = document.getElementById("app");
let revealedId = null;

/** A turn is not said to run once nobody can tell. */
function asKnown(turn) {
  if (!turn.running || !(state.trouble || state.expired)) return turn;
  const reason = "The turn was running when callwright last told of it.";
  const steps = turn.steps.map((step) => ({ ...step, running: false }));
  return { ...turn, title: "The end is unknown", reason, steps, isLost: true };
}

function mainView() {
  if (state.turn) return turnView(asKnown(state.turn));
  if (state.expired) return expiredView();
  return state.service && !state.shownId && emptyView();
}

function appView() {
  const isEmpty = !state.rows.length;
  return h(
    "div",
    { "data-view": isEmpty ? "turn" : state.view },
    state.trouble && h("p.offline", { role: "alert" }, state.trouble, " The page keeps trying."),
    listView(),
    h("main", { key: state.shownId ?? "", tabindex: -1 }, mainView()),
    h("p.toast", { role: "status" }, state.message),
  );
}

function render() {
  const focused = document.activeElement;
  patch(app, appView());
  // An element loses the focus when it moves, as a conversation does that has a new turn.
  if (document.activeElement === document.body) focused.focus({ preventScroll: true });
  revealRow();
}

/** Once for each turn that is shown, so that the list can still be scrolled away from it. */
function revealRow() {
  const row = document.querySelector(".row[aria-current]");
  if (!row || revealedId === state.shownId) return;
  revealedId = state.shownId;
  row.scrollIntoView({ block: "nearest" });
}

const isBusy = () => state.filter || state.rows.some((row) => row.running);

async function poll() {
  if (!document.hidden || !state.service) await refresh();
  setTimeout(poll, isBusy() ? BUSY_MS : IDLE_MS);
}

onUpdate(render);
addEventListener("popstate", readAddress);
addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
readAddress();
poll();
