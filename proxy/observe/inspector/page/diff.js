// Compares two prompts, in time that grows little faster than their length.
//
// Both are cut into phrases. The longest series of phrases that both have in the same order gives
// anchors, and each anchor then grows in both directions for as long as the texts agree.

const PHRASE = /[^\n>\].,]*[\n>\].,]*/g;
const SHORTEST_ANCHOR = 12;
const SHORTEST_MATCH = 24; // less than this is chance
const LONGEST_WORD = 40;

/** Parts of the kinds same, gone and new. Those that are not gone spell `after`. */
export function diff(before, after) {
  const parts = [];
  const add = (kind, text) => text && parts.push({ kind, text });
  let [old, now] = [0, 0];
  const match = (oldAt, nowAt, length) => {
    add("gone", before.slice(old, oldAt));
    add("new", after.slice(now, nowAt));
    add("same", after.slice(nowAt, nowAt + length));
    [old, now] = [oldAt + length, nowAt + length];
  };
  match(0, 0, agreement(before, 0, after, 0));
  for (const [oldAt, nowAt] of anchors(before, old, after, now)) {
    if (oldAt < old || nowAt < now) continue;
    let back = 0;
    const room = Math.min(oldAt - old, nowAt - now);
    while (back < room && before[oldAt - back - 1] === after[nowAt - back - 1]) back++;
    while (back > 0 && !isEdge(after, nowAt - back)) back--;
    const length = back + agreement(before, oldAt, after, nowAt);
    if (length >= SHORTEST_MATCH) match(oldAt - back, nowAt - back, length);
  }
  match(before.length, after.length, 0);
  return parts;
}

/** How far two texts agree from these places on, to the end of a word or a marker. */
function agreement(before, old, after, now) {
  let length = 0;
  while (old + length < before.length && before[old + length] === after[now + length]) length++;
  if (old + length === before.length) return length;
  return Math.max(edgeBefore(after, now + length) - now, 0);
}

function isEdge(text, at) {
  return at === 0 || at === text.length || /[\s>\]]/.test(text[at - 1]) || /[\s<[]/.test(text[at]);
}

/** The nearest place to cut that splits no word or marker, or at least no character. */
export function edgeBefore(text, at) {
  for (let edge = at; edge > at - LONGEST_WORD; edge--) {
    if (isEdge(text, edge)) return edge;
  }
  return text.codePointAt(at - 1) > 0xffff ? at - 1 : at;
}

/** Where each phrase stands. One that is repeated is told apart by its number. */
function phrases(text, from) {
  const seen = new Map();
  const places = new Map();
  for (const { 0: phrase, index } of text.slice(from).matchAll(PHRASE)) {
    if (phrase.length < SHORTEST_ANCHOR) continue;
    seen.set(phrase, (seen.get(phrase) ?? 0) + 1);
    places.set(`${seen.get(phrase)} ${phrase}`, from + index);
  }
  return places;
}

/** The longest rising series of pairs of places, found by patience sorting. */
function anchors(before, old, after, now) {
  const oldPlaces = phrases(before, old);
  const ends = []; // for each length, the series of that length that ends lowest
  for (const [phrase, nowAt] of phrases(after, now)) {
    const oldAt = oldPlaces.get(phrase);
    if (oldAt === undefined) continue;
    let [low, high] = [0, ends.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (ends[middle].oldAt < oldAt) low = middle + 1;
      else high = middle;
    }
    ends[low] = { oldAt, nowAt, earlier: ends[low - 1] };
  }
  const series = [];
  for (let link = ends.at(-1); link; link = link.earlier) series.push([link.oldAt, link.nowAt]);
  return series.reverse();
}
