"""Text Generation Inference."""

from starlette.responses import Response

from tests.fakes.base import BOS, EOS, Imitation, Seen, count


class Tgi(Imitation):
    paths = ("/generate_stream",)
    matches_stops = False

    def routes(self):
        return {"/info": self.info}

    def info(self, *_):
        return {
            "router": "text-generation-router",
            "model_id": self.fake.location,
            "max_total_tokens": self.fake.context,
        }

    def read(self, body, headers):
        options = body["parameters"]
        cap, stop = options.get("max_new_tokens"), options.get("stop", [])
        schema = options.get("grammar", {}).get("value")
        prompt, logprobs = BOS + body["inputs"], options.get("top_n_tokens")
        return Seen(body, headers, prompt, cap, stop, schema, options, logprobs=logprobs)

    def refusal(self, seen):
        """Even these come as an event, under status 200."""
        context, size, options = self.fake.context, count(seen.prompt), seen.options
        total = f"`inputs` tokens + `max_new_tokens` must be <= {context}. Given: {size}"
        checks = {
            "`temperature` must be strictly positive": options.get("temperature") == 0,
            "`top_p` must be > 0.0 and < 1.0": options.get("top_p") == 1,
            "`top_k` must be strictly positive": options.get("top_k", 1) <= 0,
            "`top_n_tokens` must be >= 0 and <= 5": (seen.logprobs or 0) > 5,
            "`stop` supports up to 4 stop sequences": len(seen.stop) > 4,
            "Grammar must have a 'properties' field": seen.schema is not None
            and "properties" not in seen.schema,
            f"{total} `inputs` tokens": size + (seen.cap or 1) > context,
        }
        for problem, found in checks.items():
            if found:
                return Response(self.line({"error": problem, "error_type": "validation"}))
        return None

    def token(self, text, logprob):
        return {"text": text, "logprob": logprob, "special": text in self.fake.control}

    def record(self, step, seen):
        text = EOS if step.finish == "stop" else step.token
        record = {"token": self.token(text, step.logprob), "details": None}
        if step.top:
            record["top_tokens"] = [self.token(*top) for top in step.top]
        if step.finish and seen.options.get("details"):
            record["details"] = {
                "finish_reason": "length" if step.finish == "length" else "eos_token",
                "input_length": count(seen.prompt),
                "generated_tokens": seen.sent,
            }
        return record
