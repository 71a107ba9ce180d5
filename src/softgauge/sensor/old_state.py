"""The versions that earlier releases kept in a state folder: copies in `sensors`, a `challenger`, and the
swaps in the history. Nothing there is changed.
"""

import json
import re
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from softgauge.core.errors import UserError
from softgauge.core.storage import sqlite_uri
from softgauge.sensor.storage import id_in
from softgauge.sensor.version_log import Promotion, Version, VersionLog

_SWAP_NOTE = re.compile(r"Sensor (\w+) \((\w+)\) replaced (\w+)\. ?(.*)", re.DOTALL)


def old_copies(state: Path) -> dict[str, Path]:
    """The folder of each whole sensor that is kept there, by its id."""
    folders = [*sorted(state.glob("sensors/*")), state / "challenger"]  # The last has a report too.
    return {id: folder for folder in folders if (id := id_in(folder))}


def with_old_state(log: VersionLog, state: Path, top: str | None) -> VersionLog:
    """The log, after all that had happened in that state folder. It is as it was if it knows all that."""
    copies = old_copies(state)
    if copies.keys() <= {*log.ids, top}:
        return log
    merged = _log_of_history(state / "history.sqlite")
    if top and not merged.current:
        merged = merged.with_fit(Version(top))
    if challenger := id_in(state / "challenger"):
        merged = replace(merged.adding(Version(challenger, "retrain")), challenger=challenger)
    for version in *log.versions, *map(Version, copies):
        merged = merged.adding(version)
    promotions = log.promotions
    if promotions and promotions[0].time is None and promotions[0].id == merged.fitted:
        promotions = promotions[1:]  # It was only found in the folder, and the history knows what followed.
    for promotion in promotions:
        merged = merged.promoting(promotion)
    return replace(
        merged,
        challenger=log.challenger or challenger,
        fitted=log.fitted or merged.fitted,
        at_top=log.at_top or merged.at_top,
    )


def _log_of_history(path: Path) -> VersionLog:
    if not path.exists():
        return VersionLog()
    # Without a write-ahead log, the file is whole, and can be read where nothing may be written.
    mode = "mode=ro" if path.with_name(f"{path.name}-wal").exists() else "immutable=1"
    try:
        with closing(sqlite3.connect(sqlite_uri(path, mode), uri=True)) as database:
            facts = {name: json.loads(text) for name, text in database.execute("SELECT * FROM facts")}
            database.row_factory = sqlite3.Row
            swaps = list(map(dict, database.execute("SELECT * FROM events WHERE kind = 'swap' ORDER BY id")))
    except sqlite3.Error as error:
        raise UserError(
            f"Cannot read {path}, which says what sensor is in service ({error}).",
            "Check who may read it, or restore it from a backup.",
        ) from None

    log = VersionLog()
    for swap in swaps:
        if note := _SWAP_NOTE.match(swap["note"]):
            new, asked_as, old, reason = note.groups()
            log = log if log.current else log.with_fit(Version(old))
            log = log.adding(Version(new, "retrain" if asked_as == "challenger" else "fit"))
            log = log.promoting(Promotion(new, asked_as, swap["recorded"], swap.get("who", ""), reason))
    if active := facts.get("active"):
        log = log.with_fit(Version(active))
    return replace(log, fitted=facts.get("folder"), at_top=facts.get("folder"))
