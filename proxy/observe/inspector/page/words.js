// How numbers, times and the server's own names read on the page.

/** A label and a tone for each kind of note. One that is not listed goes by its name. */
export const NOTES = {
  request: ["request", "warn"],
  prompt: ["prompt", "plain"],
  truncated: ["truncated", "warn"],
  media_left_out: ["media left out", "warn"],
  empty_reply_continued: ["continued", "warn"],
  open_reasoning_closed: ["reasoning closed", "warn"],
  reasoning_loop_closed: ["loop in reasoning", "warn"],
  long_reasoning_closed: ["reasoning cut short", "warn"],
  own_limit_continued: ["continued", "plain"],
  asked_for_answer: ["asked for an answer", "warn"],
  told_of_repeat: ["repeated call", "warn"],
  loop_cut: ["loop cut", "warn"],
  made_up_turn_cut: ["made-up turn cut", "warn"],
  call_in_reasoning: ["call in reasoning", "warn"],
  call_cut: ["call left out", "bad"],
  call_ruled_out: ["call not allowed", "bad"],
  checkpointed: ["checkpoint", "plain"],
  repaired: ["repaired", "warn"],
  faulty_answer_cut: ["answer cut", "warn"],
  arguments_steered: ["grammar", "plain"],
  faulty: ["faulty", "bad"],
  first_try: ["first try", "plain"],
  rejected: ["rejected", "bad"],
  mended: ["mended", "warn"],
  unmended: ["still faulty", "bad"],
  as_text: ["call as text", "bad"],
  unknown_tool: ["unknown tool", "bad"],
  dropped: ["dropped", "bad"],
  stopped: ["stopped", "warn"],
  failed: ["error", "bad"],
};

/** And for each flag of a row. One that is not plain is trouble. */
export const FLAGS = {
  ...NOTES,
  left: ["client left", "warn"],
  cut: ["cut by a limit", "warn"],
  unseen: ["media not seen", "warn"],
  request: ["request adapted", "plain"],
  reread: ["read again", "plain"],
};

export const CAUSES = {
  template: "the template rewrote earlier turns",
  system: "the system prompt changed",
  tools: "the tools changed",
  history: "the client edited the history",
  truncation: "the history was truncated",
};

export const PURPOSES = {
  reply: "The model replies",
  "go on": "The model goes on",
  answer: "The model is asked for its answer",
  force: "callwright opens a call, and the model goes on",
  "label the message": "The model labels the message",
  "weigh a tool": "The model weighs a tool",
  "choose a tool": "The model picks an allowed tool",
  mend: "The model is asked to mend what it wrote",
  lead: "The model is led to write a list of calls",
};

export const number = (value) => value.toLocaleString("en-US");

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export const tokens = (value, isGuess) => `${isGuess ? "≈ " : ""}${number(value)}`;

export function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
}

export function size(bytes) {
  if (bytes < 1e3) return count(bytes, "byte");
  return bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

export function clock(seconds) {
  const date = new Date(seconds * 1000);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? TIME.format(date) : `${DAY.format(date)} ${TIME.format(date)}`;
}
