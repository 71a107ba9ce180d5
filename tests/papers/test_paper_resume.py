"""One seed gives one search, however it is run or interrupted."""

import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import distributed
import pandas as pd
import pytest
from optuna.distributions import IntDistribution

from softgauge.fitting.recipes import recipe_for
from softgauge.fitting.settings import Settings
from softgauge.search import Plan, open_workers, run_search
from tests import plants
from tests.papers.conftest import as_released, contents

FIT = ["fit", "plant.csv", "--target", "density", "--recipe", "hga-lstm", "--config", "tiny.toml"]
RELEASED_JOURNAL = Path(__file__).with_name("journal-format-1.jsonl")
RELEASED_SPACE = {
    "window": IntDistribution(1, 16),
    **dict.fromkeys(["layers", "dense_layers"], IntDistribution(1, 2)),
    **dict.fromkeys(["units_1", "units_2", "dense_units_1", "dense_units_2"], IntDistribution(16, 96)),
}
# The real command, stalled in its second generation so that the signal cannot come too late.
STALLING = """
import pathlib, signal, time
from softgauge.cli.main import main
from softgauge.search.journal import SearchJournal

finish = SearchJournal.finish
def stall(self, number, outcome):
    finish(self, number, outcome)
    if number >= 5:
        pathlib.Path("stalled").touch()
        time.sleep(100)
SearchJournal.finish = stall
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell hands it down ignored.
main()
"""


def outcome(folder):
    trials = pd.read_csv(Path(folder, "trials.csv")).drop(columns="seconds")
    return trials.to_csv(), Path(folder, "weights.safetensors").read_bytes()


@pytest.fixture
def unbroken(run, tmp_path_factory):
    """The outcome of a plain fit, which is made once and copied into the folder "unbroken"."""
    kept = tmp_path_factory.getbasetemp() / "unbroken-fit"
    if not kept.exists():
        run(*FIT, "--out", str(kept), "--workers", "1")
    shutil.copytree(kept, "unbroken")
    return outcome("unbroken")


def interrupt(how):
    """The exit code and the error output of a fit into "broken" that gets this signal in mid-search."""
    command = [sys.executable, "-c", STALLING, *FIT, "--out", "broken", "--workers", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as process:
        while not Path("stalled").exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        how(process)
        return process.wait(), process.stderr.read()


def test_two_workers_give_the_search_of_one(run, unbroken):
    run(*FIT, "--out", "two", "--workers", "2")
    assert outcome("two") == unbroken


def test_dask_gives_the_search_of_one_worker(run, unbroken):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        run(*FIT, "--out", "dask", "--scheduler", cluster.scheduler_address)
    assert outcome("dask") == unbroken


def test_a_killed_fit_resumes_but_not_with_other_data_or_settings(run, unbroken):
    interrupt(subprocess.Popen.kill)
    left, resume = contents("broken"), [*FIT, "--out", "broken", "--workers", "1"]
    assert "seed was 0" in run(*resume, "--seed", "1", code=2)
    plants.plant(500, seed=1).to_csv("other.csv", index=False)
    assert "unfinished fit of other data" in run("fit", "other.csv", *resume[2:], code=2)
    wider = Path("tiny.toml").read_text(encoding="utf-8").replace("[4, 9]", "[4, 10]")
    Path("wider.toml").write_text(wider, encoding="utf-8")
    assert "search was" in run(*plants.overriding(resume, "--config", "wider.toml"), code=2)
    assert contents("broken") == left

    assert "resumed" in run(*resume)
    assert outcome("broken") == unbroken
    assert contents("broken")["journal.log"].startswith(left["journal.log"])

    run(*resume, "--seed", "1", "--overwrite")
    run(*FIT, "--out", "fresh", "--workers", "1", "--seed", "1")
    assert outcome("broken") == outcome("fresh") != unbroken


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C there goes to the whole console")
def test_ctrl_c_exits_cleanly_and_the_fit_resumes(run, unbroken):
    code, errors = interrupt(lambda process: process.send_signal(signal.SIGINT))
    assert (code, errors.strip()) == (130, "Stopped. Run the same command again to resume.")
    assert "resumed" in run(*FIT, "--out", "broken", "--workers", "1")
    assert outcome("broken") == unbroken


class NearThePapersWinner:
    """Needs no training, so its scores are the same on every machine."""

    chromosome = recipe_for(Settings(target="density", recipe="ga-lstm")).method.chromosome

    def canonical(self, params):
        return self.chromosome.decode(params)

    def __call__(self, setting, seed, keep_going):
        return abs(setting["window"] - 11) + abs(sum(setting["units"]) - 141) / 8


def search_near_the_winner(journal):
    return run_search(NearThePapersWinner(), RELEASED_SPACE, Plan("ga", 4, 3), open_workers(1), journal)


def test_a_journal_of_format_1_resumes(tmp_path):
    journal = shutil.copy(RELEASED_JOURNAL, tmp_path)
    resumed = search_near_the_winner(Path(journal))
    assert resumed.resumed == 6
    assert resumed.trials == search_near_the_winner(None).trials


def test_a_fit_that_another_version_began_starts_anew_and_keeps_its_journals(run, unbroken):
    Path("older/unfinished-1").mkdir(parents=True)
    shutil.copy("unbroken/run.json", "older")
    as_released("older", finished=False)
    for name in "journal.log", "journal-dropout.log":
        shutil.copy(RELEASED_JOURNAL, Path("older", name))
    left = contents("older")
    printed = run(*FIT, "--out", "older", "--workers", "1")
    assert ("resumed" in printed, "unfinished-2" in printed) == (False, True)
    assert outcome("older") == unbroken
    assert contents("older/unfinished-2") == left
