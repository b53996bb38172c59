"""The Prometheus metrics."""

import os
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess

from proxy.observe.notes import INTERVENTIONS, Annotation
from proxy.observe.trace import RereadCause, Trace

METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"

_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600)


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
        self._no_call = counter("turns_without_call", "Turns that ended with no call", "cause")
        done = counter("interventions", "What callwright did unasked", "kind")
        self._interventions = {kind: done.labels(kind) for kind in sorted(INTERVENTIONS)}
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
        if trace.no_call:
            self._no_call.labels(trace.no_call[0].cause).inc()
        for note in trace.notes:
            self.record_note(trace, note)
        if trace.first_token is not None:
            self._first_token.observe(trace.first_token)
        self._duration.observe(trace.seconds)

    def record_note(self, _: Trace, note: Annotation) -> None:
        if note.kind in INTERVENTIONS:
            self._interventions[note.kind].inc()

    def exposition(self) -> bytes:
        registry = self._registry
        if METRICS_FOLDER in os.environ:  # each worker counts into a file of its own there
            registry = CollectorRegistry()
            multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)
