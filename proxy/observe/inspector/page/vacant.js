// What stands in place of a turn: there is none yet, or the one that was asked for is gone.

import { getModels } from "./api.js";
import { h } from "./dom.js";
import { caption, turnLink } from "./parts.js";
import { copyButton, curl } from "./share.js";
import { resource, state } from "./state.js";
import { box } from "./text.js";
import { backButton } from "./turn.js";

const sample = (model) => `{
  "model": ${JSON.stringify(model)},
  "messages": [{"role": "user", "content": "What is the weather in Oslo?"}],
  "tools": [{"type": "function", "function": {
    "name": "get_weather",
    "description": "The current weather in a city.",
    "parameters": {
      "type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]
    }
  }}]
}`;

export function emptyView() {
  const models = resource("models", getModels);
  const command = curl("/v1/chat/completions", sample(models?.[0] ?? "any"));
  return h(
    "article.vacant",
    { id: "empty" },
    h("h2", null, "No turns yet"),
    h("p", null, "A turn is one request and its reply. Each appears here as soon as it begins."),
    caption(
      "Try this one",
      "",
      copyButton("Copy", "the sample request", () => command),
    ),
    box("sample", "Sample request", command),
  );
}

export function expiredView() {
  const [newest] = state.rows;
  return h(
    "article.vacant",
    { id: "expired" },
    newest && backButton(),
    h("h2", null, "This turn has expired"),
    h("p", null, "callwright has no turn ", h("code", null, state.shownId), "."),
    state.service && h("p", null, limits(state.service)),
    newest && h("p", null, h("a", turnLink(newest.id), "Show the newest turn")),
  );
}

function limits({ max_turns, max_bytes, workers }) {
  const kept = `It keeps the latest ${max_turns} turns, up to ${max_bytes / 2 ** 20} MiB`;
  const elsewhere = workers > 1 ? " Another worker may have it." : "";
  return `${kept}, and none from before a restart.${elsewhere}`;
}
