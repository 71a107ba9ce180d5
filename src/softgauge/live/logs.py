"""Logs as one JSON object a line, on standard error."""

import datetime as dt
import json
import logging

_FIELDS = ("sensor", "reason", "at", "value", "note")


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = dt.datetime.fromtimestamp(record.created, dt.UTC).isoformat(timespec="milliseconds")
        entry = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
        entry |= {name: value for name in _FIELDS if (value := getattr(record, name, None)) not in (None, "")}
        if record.exc_info:
            entry["error"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def start_logging(quiet: bool = False) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("softgauge").setLevel(logging.CRITICAL if quiet else logging.INFO)
    # The links report their own failures, once. These libraries would repeat them at every retry.
    for library in "asyncua", "mqtt":
        logging.getLogger(library).setLevel(logging.CRITICAL)
