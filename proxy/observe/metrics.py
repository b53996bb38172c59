"""One log line for each turn, and the Prometheus metrics. Neither holds a conversation's text."""

import json
import logging
import os
from datetime import UTC, datetime
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess

from proxy.observe.trace import RereadCause, Trace

log = logging.getLogger("callwright")

METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"

_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600)
_CONTROLS = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160), 0x2028, 0x2029)}


class LineFormatter(logging.Formatter):
    """No text from a client or a server can start a new line or reach the terminal as a code."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = getattr(record, "fields", {})
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            line = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
            return json.dumps(line | fields | ({"traceback": trace} if trace else {}))
        pairs = "".join(f" {key}={value}" for key, value in fields.items())
        text = f"{time} {record.levelname} {record.getMessage()}{pairs}".translate(_CONTROLS)
        return f"{text}\n{trace}" if trace else text


def configure_logging(as_json: bool, level: int = logging.INFO) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormatter(as_json))
    for name, threshold in (("callwright", level), ("uvicorn", logging.WARNING)):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(threshold)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"callwright_{name}", about, labels, registry=registry)

        def histogram(name: str, about: str) -> Histogram:
            return Histogram(f"callwright_{name}", about, buckets=_SECONDS, registry=registry)

        self._turns = counter("turns", "Turns, by finish reason or error code", "route", "outcome")
        self._requests = counter("backend_requests", "Completions asked of the backend")
        self._prompt = counter("prompt_tokens", "Prompt tokens, cached ones included")
        self._cached = counter("cached_tokens", "Prompt tokens that the backend had cached")
        reread = counter("reread_tokens", "Prompt tokens that the backend read again", "cause")
        self._reread = {cause: reread.labels(cause) for cause in get_args(RereadCause)}
        self._completion = counter("completion_tokens", "Generated tokens")
        calls = counter("tool_calls", "Tool calls, by what became of them", "outcome")
        self._calls = {outcome: calls.labels(outcome) for outcome in ("parsed", "mended", "failed")}
        self._first_token = histogram(
            "time_to_first_token_seconds", "Until the backend's first text"
        )
        self._duration = histogram("turn_seconds", "Until a turn's end")

    def record(self, trace: Trace) -> None:
        usage = trace.usage
        self._turns.labels(trace.route, trace.outcome).inc()
        self._requests.inc(len(trace.steps))
        self._prompt.inc(usage.prompt)
        self._cached.inc(usage.cached)
        self._completion.inc(usage.completion)
        if trace.reread:
            self._reread[trace.reread.cause].inc(trace.reread.tokens)
        for outcome, count in trace.calls.items():
            self._calls[outcome].inc(count)
        if trace.first_token is not None:
            self._first_token.observe(trace.first_token)
        self._duration.observe(trace.seconds)

    def exposition(self) -> bytes:
        registry = self._registry
        if METRICS_FOLDER in os.environ:  # each worker counts into a file of its own there
            registry = CollectorRegistry()
            multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)


def log_turn(trace: Trace) -> None:
    fields: dict[str, object] = {
        "request_id": trace.id,
        "route": trace.route,
        "model": trace.model,
        "status": trace.status,
        "outcome": trace.outcome,
        "seconds": round(trace.seconds, 3),
        "first_token": trace.first_token and round(trace.first_token, 3),
        "prompt_tokens": trace.usage.prompt,
        "cached_tokens": trace.usage.cached,
        "completion_tokens": trace.usage.completion,
        "requests": len(trace.steps),
        **{f"calls_{outcome}": count for outcome, count in trace.calls.items()},
    }
    if trace.reread:
        fields |= {"reread_tokens": trace.reread.tokens, "reread_cause": trace.reread.cause}
    if trace.unseen:
        fields["unseen_media"] = trace.unseen
    level = logging.WARNING if trace.status >= 500 else logging.INFO
    log.log(level, "turn", extra={"fields": fields})
