"""Structured logging as text or JSON. Pass fields as `extra={"fields": {...}}`."""

import json
import logging
import math
import time
from collections import Counter
from datetime import UTC, datetime

import grpc

logger = logging.getLogger("pointmix.server")

_REJECTION_LOG_INTERVAL_SECONDS = 1


class _TextFormatter(logging.Formatter):
    """Appends `name=value` fields. Values are JSON, so they cannot contain a line break."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", {}).items()
        formatted_fields = (f"{name}={json.dumps(value, default=str)}" for name, value in fields)
        return " ".join([super().formatMessage(record), *formatted_fields])


class _JsonFormatter(logging.Formatter):
    """Formats each record as one JSON object."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname,
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


def _should_log(record: logging.LogRecord) -> bool:
    """Return False for gRPC's traceback about a send to a client that has disconnected."""
    error = record.exc_info[1] if record.exc_info else None
    return not (isinstance(error, grpc.aio.InternalError) and '"execute_batch"' in str(error))


def configure_logging(log_format: str) -> None:
    """Send all logs and warnings to standard error."""
    handler = logging.StreamHandler()
    text_formatter = _TextFormatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(_JsonFormatter() if log_format == "json" else text_formatter)
    handler.addFilter(_should_log)
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("pointmix").setLevel(logging.INFO)


class RejectionLogger:
    """Logs each status at most once a second, so that no client can flood the log."""

    def __init__(self) -> None:
        self._last_log_times: dict[str, float] = {}
        self._unlogged_counts: Counter[str] = Counter()

    def log_rejection(self, method: str, status: str, peer: str, reason: str) -> None:
        self._unlogged_counts[status] += 1
        now = time.monotonic()
        if now - self._last_log_times.get(status, -math.inf) < _REJECTION_LOG_INTERVAL_SECONDS:
            return
        self._last_log_times[status] = now
        fields = {
            "method": method,
            "status": status,
            "peer": peer,
            "reason": reason,
            "count": self._unlogged_counts.pop(status),
        }
        logger.warning("rejected", extra={"fields": fields})
