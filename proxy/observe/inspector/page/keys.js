// The keyboard's shortcuts. All else is reached with Tab, as on any page.

import { backToList, choose, state, update } from "./state.js";

const LETTERS = { j: 1, k: -1 };
const ARROWS = { ArrowDown: 1, ArrowUp: -1 };

const rowLinks = () => [...document.querySelectorAll("a.row")];

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const action = event.target.id === "filter" ? inFilter(event.key) : elsewhere(event);
  if (!action) return;
  event.preventDefault();
  action();
}

function inFilter(key) {
  if (key === "Escape") return () => (state.filter ? update({ filter: "" }) : focusRow());
  if (key === "ArrowDown" || key === "Enter") return () => visit(rowLinks()[0], "list");
}

function elsewhere({ key, target }) {
  if (key === "/") return focusFilter;
  if (key === "Escape") return leaveTurn;
  if (key in LETTERS) return () => move(LETTERS[key]);
  if (key in ARROWS && target.matches("a.row")) return () => move(ARROWS[key]);
}

function move(by) {
  const links = rowLinks();
  const at = links.findIndex((link) => link.dataset.turn === state.shownId);
  visit(links[at < 0 ? 0 : at + by], state.view);
}

function visit(link, view) {
  if (!link) return;
  choose(link.dataset.turn, { replace: true });
  update({ view });
  if (link.checkVisibility()) link.focus();
  else document.querySelector("main").focus();
}

function focusRow() {
  document.querySelector('a.row[tabindex="0"]')?.focus();
}

function focusFilter() {
  update({ view: "list" });
  document.getElementById("filter").select();
}

export function leaveTurn() {
  if (!document.querySelector("nav").checkVisibility()) backToList();
  focusRow();
}
