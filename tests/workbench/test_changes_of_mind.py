"""After any sequence of actions, the pages equal those of a fresh folder with the same files and choices.

The user answers truthfully whatever is asked, and nothing else. So an answer that passes to another file or
target shows as a question that was not asked, and then as other times or results.
"""

import json
import random
import re
from collections import defaultdict

import pandas as pd
import pytest

from softgauge.workbench.fits import StoredFit, WorkerProcess
from tests.workbench.user import User, csv, table

ROWS = table(240).drop(columns="density").assign(time=pd.date_range("2024-03-01", periods=240, freq="1h"))
RESULTS = ROWS[["time"]][::8].assign(Solids=30 + ROWS["flow"] / 10, P80=100 + ROWS["level"])
US, DAY_FIRST = "%m/%d/%Y %H:%M", "%d/%m/%Y %H:%M"


def written(frame, form):
    """Its content, and the habits that it shares with a corrected version of itself."""
    return csv(frame.assign(time=frame["time"].dt.strftime(form))), (form, tuple(frame))


FILES = {
    "exports": dict(written(rows, form) for rows in (ROWS, ROWS[72:]) for form in (US, DAY_FIRST)),
    "lab": dict(
        written(results, form)
        for results in (RESULTS, RESULTS.drop(columns="P80"), RESULTS.assign(Solids=RESULTS["Solids"] + 1))
        for form in (US, DAY_FIRST)
    ),
}
NAMES = ["a.csv", "b.csv"]
MEASURED_AS = {"density": "Solids", "size": "P80", "P80": "P80", "flow": None}
SHARED = {
    "derived": [[], ["ratio", "flow / level"]],
    "skip": [[], ["2024-03-04 00:00", "2024-03-04 12:00"]],
    "recipe": ["ridge", "pls"],
}
OF_A_TARGET = {
    "gains": [[], ["level", "rises"], ["level", "falls"]],
    "lab_delay": ["", "1h"],
    "tolerance": ["", "0,5"],
}


class Visit:
    """What a user does, with a record of the files and choices that should now count."""

    def __init__(self, folder):
        self.user = User(folder)
        self.files = {"exports": {}, "lab": {}}
        self.answered = {}
        """By kind and name, the content whose answers the user was last giving."""
        self.target = ""
        self.shared, self.of_target = {}, defaultdict(dict)

    def add(self, kind, name, content):
        self.user.adds(name, content, kind)
        self.files[kind][name] = content

    def choose_target(self, target):
        self.user.posts("/define", target=target)
        self.target = target

    def answer(self):
        """Returns whether anything was asked."""
        if not (buttons := self.user.is_asked()):
            return False
        labels = ["No", "March", MEASURED_AS[self.target], "None: leave this sheet out"]
        kind, digest = next(iter(buttons.values()))["file"].split("/")
        name = next(file.name for file in self.user.workspace.training.of(kind) if file.digest == digest)
        habits = FILES[kind][self.files[kind][name]]
        if self.answered.get((kind, name)) == {habits}:
            labels.insert(0, "Yes, read it the same way")
        self.user.posts("/reading/training", **next(buttons[label] for label in labels if label in buttons))
        return True

    def act(self, rng):
        user, kind, name = self.user, rng.choice(list(FILES)), rng.choice(NAMES)
        content = rng.choice(list(FILES[kind]))
        removed = [file for file in user.workspace.training.with_removed(kind) if file.removed]
        match rng.choice(["add", "copy in", "remove", "put back", "target", "choose", "answer", "restart"]):
            case "add":
                self.add(kind, name, content)
            case "copy in":
                (user.workspace.folder / kind).mkdir(exist_ok=True)
                (user.workspace.folder / kind / name).write_bytes(content)
                self.files[kind][name] = content
            case "remove":
                user.posts(f"/files/training/{kind}/take_out", name=name)
                self.files[kind].pop(name, None)
            case "put back" if removed:
                file = rng.choice(removed)
                self.files[kind][file.name] = file.path.read_bytes()
                user.posts(f"/files/training/{kind}/put_back", name=file.name, digest=file.digest)
            case "target":
                self.choose_target(rng.choice(list(MEASURED_AS)))
            case "choose":
                control, options = rng.choice([*SHARED.items(), *OF_A_TARGET.items()])
                record = self.shared if control in SHARED else self.of_target[self.target]
                record[control] = rng.choice(options)
                user.posts("/define", **{control: record[control]})
            case "restart":
                self.user = User(user.workspace.folder)
            case _:
                for _ in range(rng.randint(1, 4)):
                    self.answer()
        for kind, files in self.files.items():
            for name, content in files.items():
                self.answered.setdefault((kind, name), set()).add(FILES[kind][content])

    def outcome(self):
        """What the pages show once all is answered, and what a fit would be given."""
        assert not all(self.answer() for _ in range(20)), "A question keeps coming back."
        user, workspace = self.user, self.user.workspace
        pages = [user.client.get(url).text for url in ("/data/read", "/define/check", "/look/trend?tag=flow")]
        # Notes say how dates were settled, and one may have been asked for before other files could show it.
        pages[0] = re.sub('<ul class="notes">.*</ul>', "", pages[0])
        define = re.sub(
            r'name="revision" value="\w+"|<aside>.*', "", user.client.get("/define").text, flags=re.S
        )
        asked = None
        if user.client.post("/fit/start", json={}).status_code == 204:
            fit = StoredFit(workspace, max(int(path.name) for path in workspace.folder.glob("fits/*")))
            asked = fit.request().settings, json.dumps(fit.asked["contents"])
        return [*pages, define.partition("<main>")[2], asked]


def fresh_like(visit, folder):
    fresh = Visit(folder)
    for kind, files in visit.files.items():
        for name, content in files.items():
            fresh.add(kind, name, content)
    fresh.choose_target(visit.target)
    fresh.user.posts("/define", **visit.shared, **visit.of_target[visit.target])
    return fresh


@pytest.mark.parametrize("seed", range(4))
def test_the_pages_are_a_function_of_the_files_and_the_choices(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(WorkerProcess, "start", lambda *_: None)
    rng, visit = random.Random(seed), Visit(tmp_path / "used")
    visit.choose_target("density")
    for stage in range(2):
        for _ in range(25):
            visit.act(rng)
        if not visit.files["exports"]:
            visit.add("exports", NAMES[0], rng.choice(list(FILES["exports"])))
        outcome = visit.outcome()
        assert outcome == fresh_like(visit, tmp_path / f"fresh {stage}").outcome()
        assert "2024-03-10 23:00" in outcome[0]
