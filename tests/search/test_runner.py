import json
import math
import os
import time
from dataclasses import replace

import optuna
import psutil
import pytest
from optuna.distributions import FloatDistribution, IntDistribution
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from softgauge import Cancelled
from softgauge.core.errors import UserError
from softgauge.search import SAMPLERS, HGASampler, Plan, run_search, seed_for
from softgauge.search.training import Job, TrainingOutcome, pruning_limits, train
from tests.search.toys import SPACE, FirstHangs, Learning, Table, small_plan, trainings

THREE = {"k": IntDistribution(0, 2), "inactive": FloatDistribution(0, 1)}
each_sampler = pytest.mark.parametrize("sampler", SAMPLERS)


def trained(result):
    return [trial for trial in result.trials if trial.state != "repeat"]


def read_study(path):
    return optuna.load_study(study_name=None, storage=JournalStorage(JournalFileBackend(str(path))))


@each_sampler
def test_two_workers_give_the_trials_of_one(one, two, sampler):
    result = run_search(Learning(), SPACE, small_plan(sampler), one)
    assert run_search(Learning(), SPACE, small_plan(sampler), two) == result
    assert run_search(Learning(), SPACE, small_plan(sampler, seed=6), one).trials != result.trials
    assert [trial.number for trial in result.trials] == list(range(23 if sampler == "hga" else 18))
    assert result.best.score == min(trial.score for trial in result.trials if trial.score is not None)


@pytest.fixture(scope="module")
def killed(python, tmp_path_factory):
    """A folder with a search by each sampler, all killed in their second generation."""
    script = """
import pathlib, sys, threading, time
from softgauge.search import SAMPLERS, open_workers, run_search
from tests.search.toys import SPACE, Learning, small_plan
for sampler in SAMPLERS:
    path, stalled = pathlib.Path(sys.argv[1], sampler), threading.Event()
    objective = Learning(log=path.with_suffix(".log"), stall_after=8, on_stall=stalled.set)
    search = objective, SPACE, small_plan(sampler), open_workers(1), path
    threading.Thread(target=run_search, args=search, daemon=True).start()
    assert stalled.wait(60)
print("stalled", flush=True)
time.sleep(600)
"""
    folder = tmp_path_factory.mktemp("killed")
    process = python("-c", script, folder)
    assert process.stdout.readline() == "stalled\n"
    process.kill()
    process.wait()
    return folder


@each_sampler
def test_a_killed_search_resumes_and_loses_no_training(one, killed, sampler):
    path, log = killed / sampler, killed / f"{sampler}.log"
    path.with_suffix(".lock").touch()
    resumed = run_search(Learning(log=log), SPACE, small_plan(sampler), one, path)
    unbroken = run_search(Learning(), SPACE, small_plan(sampler), one)
    assert resumed == replace(unbroken, resumed=8)
    assert trainings(log) == len(trained(unbroken))
    assert all(trial.state.is_finished() for trial in read_study(path).trials)


def test_a_journal_cut_at_any_byte_resumes(one, tmp_path):
    path, plan, objective = tmp_path / "journal", small_plan("hga", generations=2), Learning(epochs=5)
    unbroken = run_search(objective, SPACE, plan, one, path)
    whole = path.read_bytes()
    first_lines = [len(b"".join(whole.splitlines(keepends=True)[:count])) for count in range(4)]
    for size in [*first_lines, 9, *range(len(whole) - 1, 0, -len(whole) // 12)]:
        path.write_bytes(whole[:size])
        assert run_search(objective, SPACE, plan, one, path).trials == unbroken.trials
        assert [t.value for t in read_study(path).trials] == [t.score for t in unbroken.trials]


def test_a_training_is_kept_although_an_earlier_one_is_still_running(one, two, tmp_path):
    def interrupt(done, total, best_score):
        if done == 2:
            raise KeyboardInterrupt

    plan = Plan("random", 3, 1, first=[{"k": k} for k in range(3)])
    with pytest.raises(KeyboardInterrupt):
        run_search(FirstHangs((1, 2, 3)), THREE, plan, two, tmp_path / "journal", interrupt)
    result = run_search(Table((1, 2, 3)), THREE, plan, one, tmp_path / "journal")
    assert (result.resumed, result.best.number) == (2, 0)


@pytest.mark.parametrize("workers", ["one", "two"])
def test_a_cancel_stops_trainings_that_would_never_end(request, tmp_path, workers):
    class Endless(Table):
        def __call__(self, setting, seed, keep_going):
            (tmp_path / str(os.getpid())).touch()
            while keep_going(0, 1.0):
                time.sleep(0.01)

    def cancel(done, total, best_score):
        if len(list(tmp_path.iterdir())) == workers.count:
            raise Cancelled

    workers = request.getfixturevalue(workers)
    with pytest.raises(Cancelled):
        run_search(Endless(()), THREE, small_plan("ga", first=[{"k": 0}, {"k": 1}]), workers, progress=cancel)
    pids = {int(path.name) for path in tmp_path.iterdir()}
    assert not any(map(psutil.pid_exists, pids - {os.getpid()}))


def test_the_journal_is_an_optuna_study(one, tmp_path):
    result = run_search(Learning(), SPACE, small_plan("hga"), one, tmp_path / "journal")
    study = read_study(tmp_path / "journal")
    assert study.user_attrs["format"] == 1
    assert study.best_trial.number == result.best.number
    assert [len(t.intermediate_values) for t in study.trials] == [t.steps for t in result.trials]
    assert [t.user_attrs["stage"] for t in study.trials] == ["ga"] * 18 + ["sqp"] * 5
    assert {t.state.name for t in study.trials} == {"COMPLETE", "PRUNED", "FAIL"}


def test_a_journal_that_does_not_fit_is_refused_and_left_alone(one, tmp_path):
    path, plan = tmp_path / "journal", small_plan("pso", generations=1)
    run_search(Learning(), SPACE, plan, one, path)
    whole = path.read_bytes()
    for content, space, other_plan, message in [
        (whole, SPACE, replace(plan, seed=9, prune=False), "differs in seed, prune"),
        (whole, SPACE | {"units_1": IntDistribution(8, 9)}, plan, "differs in ranges"),
        (whole.replace(b'{"format":1}', b'{"format":2}'), SPACE, plan, "format 2"),
        (whole.replace(b'"units":[', b'"units":[1,'), SPACE, plan, "trial 0 is not the one"),
        (b"time,flow\n1,2\n3,4", SPACE, plan, "not a search journal"),
    ]:
        path.write_bytes(content)
        with pytest.raises(UserError, match=message):
            run_search(Learning(), space, other_plan, one, path)
        assert path.read_bytes() == content


@each_sampler
def test_three_settings_cost_three_trainings_and_nan_harms_nothing(one, sampler):
    result = run_search(Table((2.0, math.nan, 1.0)), THREE, small_plan(sampler, population=10), one)
    assert sorted((t.setting["k"], t.state) for t in trained(result)) == [
        (0, "complete"),
        (1, "failed"),
        (2, "complete"),
    ]
    assert (result.best.setting, result.best.score) == ({"k": 2}, 1.0)


@each_sampler
def test_a_search_in_which_everything_fails_says_so(one, sampler):
    with pytest.raises(UserError, match="not a finite number"):
        run_search(Table((math.inf, math.nan, -math.inf)), THREE, small_plan(sampler), one)


def test_a_training_that_diverges_on_the_way_has_failed():
    def diverge(setting, seed, keep_going):
        assert keep_going(0, 1.0)
        assert not keep_going(1, math.nan)
        return 1.0

    assert train(diverge, Job({}, 0, {}, math.inf)) == TrainingOutcome("failed", None, (1.0,), 0.0)


def test_pruning_saves_most_epochs_and_finds_as_good_a_winner(one):
    pruned, full = (run_search(Learning(), SPACE, Plan("ga", prune=p), one) for p in (True, False))
    assert not any(trial.state == "pruned" for trial in full.trials + pruned.trials[:30])
    assert {trial.steps for trial in pruned.trials if trial.state == "pruned"} == {2, 4, 8, 16}
    assert sum(t.steps for t in pruned.trials) < 0.45 * sum(t.steps for t in full.trials)
    assert pruned.best.score < 1.01 * full.best.score


def test_slow_starters_are_kept_where_they_win():
    quick = [TrainingOutcome("complete", 1.0, (1.0,) * 8, 0.0)] * 9
    slow = TrainingOutcome("complete", 0.5, (5.0, 4.0, 3.0, 2.0, 1.0, 0.7, 0.6, 0.5), 0.0)
    assert pruning_limits(quick) == {2: 1.0, 4: 1.0}
    assert pruning_limits([*quick, slow]) == {2: 4.0, 4: 2.0}


@pytest.mark.parametrize("workers", ["one", "two"])
def test_the_time_limit_cuts_a_training_short_and_the_search_can_resume(request, one, tmp_path, workers):
    class FirstIsQuick(Learning):
        def __call__(self, setting, seed, keep_going):
            return Learning(100, 0.0 if setting["rate"] == 0.01 else 1.0)(setting, seed, keep_going)

    plan, path = small_plan("pso", first=[{"rate": 0.01}]), tmp_path / "journal"
    cut = run_search(
        FirstIsQuick(), SPACE, replace(plan, time_limit_s=0.1), request.getfixturevalue(workers), path
    )
    assert (cut.timed_out, cut.best.number) == (True, 0)
    assert [trial.number for trial in cut.trials if trial.state != "failed"] == [0]
    unbroken = run_search(Learning(100), SPACE, plan, one)
    assert run_search(Learning(100), SPACE, plan, one, path) == replace(unbroken, resumed=len(cut.trials))


def test_the_time_limit_waits_for_one_training_and_no_more(two):
    plan = Plan("random", 2, 1, time_limit_s=0, first=[{"k": 0}, {"k": 1}])
    result = run_search(FirstHangs((1, 2)), THREE, plan, two)
    assert (result.timed_out, result.best.number, len(result.trials)) == (True, 1, 1)


@each_sampler
def test_a_cap_gives_every_sampler_the_same_number_of_trainings(one, sampler):
    seen = []
    plan = small_plan(sampler, generations=99, max_trainings=20)
    result = run_search(Learning(), SPACE, plan, one, progress=lambda *report: seen.append(report))
    assert len(trained(result)) == 20
    assert sum(trial.stage == "sqp" for trial in result.trials) == 5 * (sampler == "hga")
    assert seen[-1] == (20, 20, result.best.score)
    assert [done for done, *_ in seen] == sorted(done for done, *_ in seen)


def test_first_settings_come_first_and_a_trainings_seed_can_be_recovered(one):
    first = {"layers": 1, "units_1": 90, "rate": 3e-3, "cell": "gru"}
    trial = run_search(Learning(), SPACE, small_plan("ga", first=[first]), one).trials[0]
    assert trial.setting == {"units": (90,), "rate": 3e-3, "cell": "gru"}
    saved = json.loads(json.dumps(trial.setting, sort_keys=True))
    assert Learning()(saved, seed_for(5, saved), lambda step, score: True) == trial.score


def test_the_hybrid_search_is_the_public_sampler(one):
    class Bowl:
        def canonical(self, params):
            return params

        def __call__(self, setting, seed=0, keep_going=None):
            return (setting["a"] - 70) ** 2 + 0.7 * (setting["b"] - 20) ** 2

    space = dict.fromkeys("ab", IntDistribution(1, 200))
    study = optuna.create_study(sampler=HGASampler(population=6, generations=3, seed=5))
    study.optimize(lambda trial: Bowl()({name: trial.suggest_int(name, 1, 200) for name in space}), 28)
    result = run_search(Bowl(), space, small_plan("hga", sqp_rounds=2), one)
    assert [trial.setting for trial in result.trials] == [trial.params for trial in study.trials]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sampler": "psoo"}, "Did you mean 'pso'"),
        ({"generations": 0}, "generations is 0"),
        ({"time_limit_s": -1}, "time limit is -1"),
        ({"constants": {"mutaton": 0.2}}, "Did you mean 'mutation'"),
        ({"constants": {"mutation": 2}}, "from 0 to 1"),
        ({"constants": {"mutation": "high"}}, "from 0 to 1"),
        ({"sampler": "tpe", "constants": {"inertia": 0.5}}, "takes none"),
        ({"first": [{"unit_1": 9}]}, "Did you mean 'units_1'"),
        ({"first": [{"units_1": 999}]}, "outside"),
        ({"first": [{"cell": "rnn"}]}, "outside"),
    ],
)
def test_a_bad_plan_is_refused(one, changes, message):
    with pytest.raises(UserError, match=message):
        run_search(Learning(), SPACE, Plan(**changes), one)
