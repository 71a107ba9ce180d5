"""A search's record on disk: an Optuna study in a journal file.

A generation's trials are written as waiting when they are asked for, which fixes their numbers. Each gets its
outcome, in one line, the moment that its training ends.
"""

import json
import os
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

from optuna.distributions import distribution_to_json
from optuna.storages import BaseStorage, InMemoryStorage, JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState, create_trial

from softgauge.core.errors import UserError
from softgauge.search.plan import Plan, Space
from softgauge.search.training import TrainingOutcome

FORMAT = 1
STUDY_NAME = "search"
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
_REMEDY = "Choose another folder, or start afresh with `overwrite=True`."


class WrongJournal(UserError):
    """The file cannot be resumed from."""


class SearchJournal:
    """The trials of one search.

    Without a path, the record is kept in memory. The caller sees to it that there is one writer.
    """

    def __init__(self, path: Path | None, space: Space, plan: Plan) -> None:
        self._path = path
        self._space = dict(space)
        self._storage = InMemoryStorage() if path is None else _open(path)
        studies = self._storage.get_all_studies()
        if studies and studies[0].study_name != STUDY_NAME:
            raise WrongJournal(f"{path} holds a study that softgauge did not write.", _REMEDY)
        if not studies:
            self._storage.create_new_study([StudyDirection.MINIMIZE], STUDY_NAME)
        self._study_id = self._storage.get_study_id_from_name(STUDY_NAME)
        self._claim(_describe(space, plan))
        trials = self._storage.get_all_trials(self._study_id, deepcopy=False)
        self._ids = [trial._trial_id for trial in trials]

    def enter(self, number: int, params: dict[str, Any], notes: dict[str, Any]) -> TrainingOutcome | None:
        """Write down a trial that was asked for. If an earlier run did, return any outcome that it got."""
        if number == len(self._ids):
            trial = create_trial(
                state=TrialState.WAITING, params=params, distributions=self._space, user_attrs=notes
            )
            trial.datetime_start = datetime.now()
            self._ids.append(self._storage.create_new_trial(self._study_id, trial))
        trial = self._storage.get_trial(self._ids[number])
        if _plain(trial.user_attrs.get("setting")) != _plain(notes["setting"]):
            raise WrongJournal(
                f"trial {number} is not the one that this search asks for, so the journal "
                f"comes from other settings, software versions or hardware.",
                _REMEDY,
                place=str(self._path),
            )
        return _outcome(trial)

    def finish(self, number: int, outcome: TrainingOutcome) -> None:
        """Record an outcome, or what a kill left unwritten of it."""
        trial_id = self._ids[number]
        if self._storage.get_trial(trial_id).state.is_finished():
            return
        self._storage.set_trial_user_attr(trial_id, "outcome", asdict(outcome))
        for epoch, score in enumerate(outcome.curve, start=1):
            self._storage.set_trial_intermediate_value(trial_id, epoch, score)
        values = None if outcome.score is None else [outcome.score]
        self._storage.set_trial_state_values(trial_id, _STATES[outcome.state], values)

    def _claim(self, search: dict[str, Any]) -> None:
        """Write the search's description into a new journal, or check that an old one has the same."""
        stored = self._storage.get_study_user_attrs(self._study_id)
        if stored.get("format", FORMAT) > FORMAT:
            raise UserError(
                f"{self._path} has journal format {stored['format']}, and this softgauge reads up to "
                f"{FORMAT}.",
                "Upgrade softgauge to resume it.",
            )
        changed = [name for name in search if stored.get("search", search).get(name) != search[name]]
        if changed:
            raise WrongJournal(
                f"{self._path} records a search that differs in {', '.join(changed)}.", _REMEDY
            )
        if "search" not in stored:
            self._storage.set_study_user_attr(self._study_id, "format", FORMAT)
            self._storage.set_study_user_attr(self._study_id, "search", search)


class _SoleWriterFile(JournalFileBackend):
    """Optuna's journal file without its lock, which a kill leaves stale and which needs symlinks."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._path = path
        # A kill in mid-write leaves part of a line, to which the next record would be glued.
        content = path.read_bytes()
        self._whole_bytes: int | None = content.rfind(b"\n") + 1

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        if self._whole_bytes is not None:
            os.truncate(self._path, self._whole_bytes)
            self._whole_bytes = None
        with self._path.open("ab") as file:
            file.write("".join(json.dumps(log, separators=(",", ":")) + "\n" for log in logs).encode())
            # Only a training is dear enough to wait for the disk; the rest is written again on resuming.
            if any(log.get("user_attr", {}).get("outcome", {}).get("seconds", 0) > 0.1 for log in logs):
                file.flush()
                os.fsync(file.fileno())


def _open(path: Path) -> BaseStorage:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return JournalStorage(_SoleWriterFile(path))
    except OSError as error:
        raise UserError(f"{path} cannot be opened: {error.strerror}.", "Choose another folder.") from None
    except (ValueError, KeyError, TypeError):
        raise WrongJournal(f"{path} is damaged, or is not a search journal.", _REMEDY) from None


def _describe(space: Space, plan: Plan) -> dict[str, Any]:
    """All that decides which trials a search runs. The time limit only decides where it pauses."""
    search = asdict(plan) | {"ranges": [[name, distribution_to_json(space[name])] for name in space]}
    del search["time_limit_s"]
    return _plain(search)


def _plain(value: object) -> Any:
    """The value as it reads back from the file, where tuples are lists."""
    return json.loads(json.dumps(value))


def _outcome(trial: FrozenTrial) -> TrainingOutcome | None:
    saved = trial.user_attrs.get("outcome")
    return None if saved is None else TrainingOutcome(**saved | {"curve": tuple(saved["curve"])})
