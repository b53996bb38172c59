"""SGLang."""

import json
from collections import defaultdict

from starlette.responses import PlainTextResponse

from tests.fakes.base import BOS, CACHED, Imitation, Seen, count, refuse


class Sglang(Imitation):
    paths = ("/generate",)
    owner = "sglang"

    def __init__(self, fake):
        super().__init__(fake)
        self._steps = defaultdict(list)

    def listed(self, name):
        if parent := self.fake.adapters.get(name):
            return super().listed(name) | {"parent": parent, "max_model_len": None}
        return super().listed(name) | {"max_model_len": self.fake.context}

    def routes(self):
        return super().routes() | {
            "/": lambda *_: PlainTextResponse("Ollama is running"),
            "/model_info": self.model_info,
            "/tokenize": lambda body, _: {"count": count(BOS + body["prompt"])},
        }

    def model_info(self, *_):
        return {
            "tokenizer_path": self.fake.location,
            "has_image_understanding": "vision" in self.fake.modalities,
        } | self.fake.show

    def read(self, body, headers):
        options = body["sampling_params"]
        cap, stop = options.get("max_new_tokens", 128), options.get("stop", [])
        schema = json.loads(options.get("json_schema", "null"))
        media = [data.rpartition(",")[2] for data in body.get("image_data", ())]
        logprobs = body.get("top_logprobs_num", 0) if body.get("return_logprob") else None
        return Seen(body, headers, BOS + body["text"], cap, stop, schema, options, media, logprobs)

    def keeps(self, token, seen):
        return seen.options.get("skip_special_tokens") is False

    def refusal(self, seen):
        context, size = self.fake.context, count(seen.prompt)
        if seen.options.keys() & {"repeat_penalty", "seed", "keep_alive"}:
            return refuse("unexpected keyword argument")
        if seen.options.get("top_k") == 0:
            return refuse("top_k must be -1 (disable) or at least 1, got 0.")
        if size + seen.cap >= context:
            return refuse(
                f"Requested token count exceeds the model's maximum context length of {context} "
                f"tokens: {size} tokens from the input messages and {seen.cap} for the completion."
            )
        return None

    def record(self, step, seen):
        steps = [step]
        if not self.fake.incremental:
            steps = self._steps[id(seen)]
            steps.append(step)
        meta = {
            "finish_reason": step.finish and {"type": step.finish},
            "prompt_tokens": count(seen.prompt),
            "completion_tokens": sum(not each.finish for each in steps),
            "cached_tokens": CACHED,
        }
        if self.fake.incremental or seen.logprobs is None:
            meta["completion_tokens"] = seen.sent
        if seen.logprobs is not None:
            tokens = [each for each in steps if not each.finish]
            meta["output_token_logprobs"] = [[each.logprob, 7, each.token] for each in tokens]
            meta["output_top_logprobs"] = [
                [[logprob, 7, token] for token, logprob in each.top] for each in tokens
            ]
        return {"text": "".join(each.token for each in steps), "meta_info": meta}
