"""The format of the log, and its one line for each turn, which holds no conversation's text."""

import json
import logging
from collections import Counter
from datetime import UTC, datetime

from proxy.observe.notes import INTERVENTIONS, Annotation
from proxy.observe.trace import Trace

log = logging.getLogger("callwright")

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
        pairs = "".join([f" {key}={value}" for key, value in fields.items()])
        text = f"{time} {record.levelname} {record.getMessage()}{pairs}"
        if not text.isprintable():
            text = text.translate(_CONTROLS)
        return f"{text}\n{trace}" if trace else text


def configure_logging(as_json: bool, level: int = logging.INFO) -> None:
    # No line names its thread or process, so no record has to look them up.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormatter(as_json))
    for name, threshold in (("callwright", level), ("uvicorn", logging.WARNING)):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(threshold)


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
    if trace.no_call:
        fields["no_call"] = trace.no_call[0].cause
    if waited := sum(note.seconds for note in trace.notes if note.seconds):
        fields["waited"] = round(waited, 3)
    if interventions := trace.interventions():
        fields["interventions"] = _listed(interventions)
    level = logging.WARNING if trace.status >= 500 else logging.INFO
    log.log(level, "turn", extra={"fields": fields})


def log_afterwards(trace: Trace, note: Annotation) -> None:
    if note.kind in INTERVENTIONS:
        fields = {"request_id": trace.id, "interventions": _listed(Counter([note.kind]))}
        log.info("after turn", extra={"fields": fields})


def _listed(counts: Counter[str]) -> str:
    return ",".join(f"{kind}:{count}" for kind, count in counts.items())
