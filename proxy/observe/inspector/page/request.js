// What the client sent, and how to send it again.

import { getBlob, getText, turnPath } from "./api.js";
import { h } from "./dom.js";
import { disclosure, joined } from "./parts.js";
import { copyButton, curl, downloadButton } from "./share.js";
import { indented, loadedText } from "./text.js";
import { count, size } from "./words.js";

export function requestButtons(turn) {
  const command = async () => curl(turn.route, await getText(turnPath(turn.id, "request")));
  return turn.kept.request > 0 && copyButton("Copy as curl", "the curl command", command);
}

export function requestView(turn) {
  return h("div.card", null, turn.asked && askedView(turn.asked), bodyView(turn));
}

function askedView({ model, messages, tools, tool_choice, ignored }) {
  const facts = [
    model && `Model ${model}`,
    count(messages, "message"),
    count(tools.length, "tool"),
    ignored || (tools.length > 0 && `tool_choice ${tool_choice}`),
  ];
  const tool = ([name, standing]) =>
    h("li", null, h("code", null, name), standing !== "offered" && ` ${standing}`);
  return [h("p", null, joined(facts)), tools.length > 0 && h("ul.tools", null, tools.map(tool))];
}

function indentedIfJson(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  return indented(text);
}

function bodyView(turn) {
  if (!turn.kept.request) {
    const why = turn.asked ? "it was too large" : "it was refused before it could be read";
    return h("p.remark", null, `The body is not kept, because ${why}.`);
  }
  const path = turnPath(turn.id, "request");
  const title = ["Request body ", h("span.remark", null, size(turn.kept.request))];
  const buttons = [
    copyButton("Copy", "the request", () => getText(path)),
    downloadButton("the request", `${turn.id}-request.json`, () => getBlob(path)),
  ];
  const body = () => loadedText(path, "Request body", indentedIfJson);
  // Of a request that could not be read, there is nothing else to see.
  const open = !turn.asked && !turn.running;
  return disclosure(`request ${turn.id}`, title, body, { buttons, open });
}
