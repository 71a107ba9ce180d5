import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softgauge.clean.cleaner import Cleaning
from softgauge.core.errors import UserError
from softgauge.core.settings import validated
from softgauge.fitting.data.dataset import make_dataset
from softgauge.fitting.families.linear import cross_fit_linear
from softgauge.fitting.families.recurrent import NetworkTrainer, first_settings
from softgauge.fitting.learning import Past
from softgauge.fitting.method import Resources
from softgauge.fitting.methods.papers.blocks import BLOCKS, make_blocks
from softgauge.fitting.methods.papers.fixed import FixedNetwork
from softgauge.fitting.methods.papers.searched import Fitness, changed
from softgauge.fitting.recipes import recipe_for
from softgauge.fitting.settings import Settings
from softgauge.historian.options import ReadOptions
from softgauge.jobs.read import read_sources
from softgauge.models.blend import Recurrent
from softgauge.parallel import open_workers
from softgauge.search.sampler import decode
from tests import plants
from tests.papers.conftest import TINY

ALL_GIVEN = "window = 4, units = [8], dense = [], learning_rate = 0.01, input_noise = 0, focus = 0"


def fit(frame=None, **changes):
    return plants.fit(plants.plant(500) if frame is None else frame, **tomllib.loads(TINY) | changes)


def recipe(name, toml=""):
    return recipe_for(validated(Settings, {"target": "density", "recipe": name} | tomllib.loads(toml)))


@pytest.mark.parametrize(
    ("name", "cell", "stages", "test_results", "inputs"),
    [
        ("ga-lstm", "lstm", {"ga"}, 100, 4),
        ("hga-lstm", "lstm", {"ga", "sqp"}, 100, 4),
        ("random-lstm", "lstm", {"random"}, 75, 3),
        ("pso-gru", "gru", {"pso"}, 75, 3),
    ],
)
def test_each_recipe_has_its_papers_cell_search_split_and_tags(name, cell, stages, test_results, inputs):
    frame = plants.plant(500)
    fitted = fit(frame.assign(twin=frame["flow"]), recipe=name)
    assert list(fitted.learned.chosen) == [cell]
    assert {trial.stage for trial in fitted.learned.search.trials} == stages
    assert (fitted.assessment.test["sensor"].count, len(fitted.sensor.inputs)) == (test_results, inputs)
    assert fitted.assessment.test["sensor"].rmse < 0.9 * fitted.assessment.test["mean"].rmse


def test_the_winner_gets_the_best_dropout_and_the_saved_sensor_learns_from_the_test_period_too():
    frame = plants.plant(500)
    frame.loc[400:, "density"] += 2 * frame["density"].std()
    fitted = fit(frame, recipe="hga-lstm", budget="normal")
    learned = fitted.learned
    assert list(learned.dropout_sweep) == [0.0, 0.2, 0.4]
    assert learned.dropout_sweep[0.2] == learned.search.best.score
    assert learned.chosen["lstm"]["dropout"] == min(learned.dropout_sweep, key=learned.dropout_sweep.get)
    tested, saved = (
        (frame["density"] - sensor.predict(frame)["estimate"])[400:].mean()
        for sensor in (fitted.assessment.sensor, fitted.sensor)
    )
    assert 0 < saved < 0.95 * tested
    first, second, _third = (each.weights[0] for each in fitted.sensor.blend.members[0].model.networks)
    assert not np.allclose(first, second)


def problem_of(frame, scaling="z-score"):
    settings = Settings(target="density")
    dataset = make_dataset(read_sources([frame], (), "density", ReadOptions()), settings, 0.2)
    return Past(dataset, dataset.test_from).training_set(dataset.wiring, Cleaning("none", scaling), 0.2)[1]


def learn(method, problem):
    return method.learn(problem, Resources(Settings(target="density"), open_workers(1)))


def small_network(toml=""):
    return recipe(
        "lstm", f"[network]\nunits = [6]\ndense = [6]\nepochs = 8\nlearning_rate = 0.01\n{toml}"
    ).method


def test_the_fitness_is_the_blocks_geometric_mean_in_the_targets_units_under_either_scaling():
    scores = []
    for scaling in "z-score", "min-max":
        problem = problem_of(plants.plant(500), scaling)
        learned = learn(small_network(), problem)
        errors = problem.scale.span * (learned.estimates[:, 0] - problem.targets)
        blocks = [np.sqrt(np.mean(errors[block.scored] ** 2)) for block in make_blocks(problem, 1024)]
        scores.append(min(learned.curve.validation))
        assert scores[-1] == pytest.approx(np.prod(blocks) ** (1 / 4), rel=1e-4)
    assert scores[0] == pytest.approx(scores[1], rel=1e-2)


def test_no_result_that_is_scored_sets_the_intervals_even_in_the_refit():
    longer = problem_of(plants.plant(600))
    problem = problem_of(plants.plant(600)[:500])
    scored = problem.times[np.concatenate([block.scored for block in make_blocks(problem, 1024)])]
    learned = learn(small_network(), problem)
    for each, examples in (learned, problem), (learn(learned.refit, longer), longer):
        assert set(examples.times[each.calibration.held_out]) == set(examples.times) - set(scored)


def test_a_blocks_own_results_have_no_say_in_what_its_network_learns():
    problem = problem_of(plants.plant(500))
    block = make_blocks(problem, 1024)[1]
    targets = problem.targets.copy()
    targets[block.examples] = 5 * problem.history[problem.ends[block.examples], -1]
    one_epoch = changed(small_network(), {"epochs": 1})
    own, other = (learn(one_epoch, each).estimates for each in (problem, replace(problem, targets=targets)))
    assert np.array_equal(own[block.examples], other[block.examples])
    assert not np.allclose(own, other)


def test_focus_finds_a_few_tags_among_many_idle_ones():
    idle = np.random.default_rng(0).normal(size=(500, 60)).cumsum(axis=0)
    problem = problem_of(plants.plant(500).join(pd.DataFrame(idle).add_prefix("idle_")))
    alike, focused = (min(learn(small_network(f"focus = {n}"), problem).curve.validation) for n in (0, 2))
    assert focused < 0.8 * alike


@pytest.mark.parametrize(
    ("toml", "longest"),
    [
        ("", 5),
        ("search.ranges.stride = [1, 2]", 2),
        ("network.window = 4", 0),
        ("search.ranges.window = 4", 0),
    ],
)
def test_strides_reach_as_far_back_as_the_data_allows_unless_a_window_is_given(toml, longest):
    space = recipe("hga-lstm", toml).method.chromosome.within(80).space()
    assert (space["stride"].high if "stride" in space else 0) == longest


def test_the_test_period_has_no_say_in_the_search():
    frame = plants.plant(500)
    wild = frame.copy()
    wild.loc[400:, ["density", "flow"]] *= 1.5
    assert fit(frame, recipe="hga-lstm").learned.search == fit(wild, recipe="hga-lstm").learned.search


def test_a_diverging_setting_fails_and_the_search_goes_on(monkeypatch):
    def fragile(network, *rest):
        if len(network.architecture.units) == 2:
            network = changed(network, {"learning_rate": 1e38})
        return task(network, *rest)

    task = FixedNetwork.task
    monkeypatch.setattr(FixedNetwork, "task", fragile)
    monkeypatch.setattr("softgauge.assessment.tested_fit.earlier_periods", lambda *_: [])  # They train too.
    search = fit(recipe="pso-gru").learned.search
    assert {len(trial.setting["units"]) for trial in search.trials if trial.state == "failed"} == {2}
    assert len(search.best.setting["units"]) == 1


def test_a_search_that_trains_its_generations_together_has_the_same_trials(monkeypatch):
    alone = fit(recipe="hga-lstm", test_only=True).learned
    monkeypatch.setattr(Fitness, "group_size", 3)
    together = fit(recipe="hga-lstm", test_only=True).learned
    assert (together.search, together.dropout_sweep) == (alone.search, alone.dropout_sweep)
    assert fit(recipe="hga-lstm", test_only=True, time_limit="0s").learned.search.timed_out


@pytest.mark.parametrize("examples", [25, 1000])
def test_a_member_of_auto_that_trained_on_its_steps_alone_reads_the_history_alike(examples):
    training = problem_of(plants.plant()).thinned(examples)
    trainer = NetworkTrainer(training, cross_fit_linear(training), 4096)
    for window in 40, 8, 72:
        setting = first_settings(training)[1] | {"window": window, "epochs": 2}
        (network,), (estimates,) = trainer.fit(setting, [(0, 0)])
        assert len(trainer.series(setting).steps) < len(training.history)
        from_history = training.estimates(Recurrent((network,)), training.folds()[0][1])
        np.testing.assert_allclose(from_history, estimates, atol=1e-4)


def test_the_time_limit_ends_the_search_the_sweep_and_a_fixed_network():
    learned = fit(recipe="hga-lstm", time_limit="0s").learned
    assert (len(learned.search.trials), learned.search.timed_out, learned.dropout_sweep) == (1, True, {})
    assert len(fit(recipe="lstm", search=None, time_limit="0s").learned.curve.validation) == 1


def test_a_file_pairs_any_cell_search_ranges_and_cleaning():
    fitted = fit(
        recipe="lstm",
        cleaning={"outliers": "moving-median", "scaling": "z-score"},
        network={"cell": "peephole", "dense": [], "dropout": 0.1, "epochs": 3},
        search={"method": "tpe", "population": 3, "max_trainings": 5, "prune": False}
        | {"ranges": {"window": 4, "stride": [2, 3], "layers": 1, "units": [3, 9]}},
    )
    chosen, trials = fitted.learned.chosen["peephole"], fitted.learned.search.trials
    assert (chosen["window"], chosen["dense"], chosen["dropout"]) == (4, (), 0.1)
    assert chosen["stride"] in (2, 3)
    assert [trial.steps for trial in trials if trial.state != "repeat"] == [3] * 5
    assert fitted.learned.dropout_sweep == {}
    assert fitted.sensor.cleaner.spikes.rule.kind == "moving-median"


def test_thorough_is_the_papers_search_and_can_reach_its_winners():
    method = recipe("hga-lstm", 'budget = "thorough"').method
    sampler, space = method.plan.sampler_for(0), method.chromosome.space()
    assert (sampler.population, method.plan.generations, sampler.crossover, sampler.mutation) == (
        30,
        20,
        0.5,
        0.1,
    )
    for first, second, dense in (94, 55, 70), (88, 53, 72):
        genes = {"window": 11, "layers": 2, "dense_layers": 1, "units_1": first, "units_2": second}
        genes["dense_units_1"] = dense
        assert all(space[name].low <= value <= space[name].high for name, value in genes.items())
        assert method.chromosome.decode(genes) == {"window": 11, "units": [first, second], "dense": [dense]}


@given(st.lists(st.floats(0, 1), min_size=14, max_size=14))
def test_every_chromosome_is_a_network_that_fits_the_declared_window(point):
    ranges = "search.ranges = {stride = [1, 5], layers = [1, 3], dense_layers = [0, 2]}"
    method = recipe("pso-gru", ranges).method
    space = method.chromosome.space()
    genes = {name: decode(x, space[name]) for name, x in zip(space, point, strict=False)}
    network = changed(method.chromosome.base, method.chromosome.decode(genes))
    assert network.window <= method.window
    assert len(network.architecture.units) == genes["layers"]
    assert len(network.architecture.dense) == genes["dense_layers"]


def test_only_a_pruned_search_gives_up_on_a_network_that_has_stopped_improving():
    assert recipe("hga-lstm").method.chromosome.base.schedule.patience == 6
    assert recipe("hga-lstm", "search.prune = false").method.chromosome.base.schedule.patience is None
    assert recipe("lstm").method.schedule.patience is None


@pytest.mark.parametrize(
    ("toml", "epochs", "kept"), [("patience = 2", 4, 2), ("patience = 3", 8, 5), ("", 8, 5)]
)
def test_patience_ends_a_training_so_many_epochs_after_its_best(monkeypatch, toml, epochs, kept):
    errors = iter(np.repeat([5.0, 3.0, 4.0, 4.0, 2.0, 4.0, 4.0, 4.0], BLOCKS))
    monkeypatch.setattr("softgauge.fitting.methods.papers.fixed.Validation._rmse", lambda *_: next(errors))
    curve = learn(small_network(toml), problem_of(plants.plant(500))).curve
    assert (len(curve.validation), curve.kept_epoch) == (epochs, kept)


def test_auto_takes_a_cleaning_and_a_search_can_be_turned_off():
    assert recipe("auto", 'cleaning.outliers = "none"').cleaning.outliers == "none"
    assert recipe("hga-lstm", 'search.method = "none"').method == recipe("lstm").method


@pytest.mark.parametrize(
    ("name", "toml", "message"),
    [
        ("hga", "", "Did you mean 'hga-lstm'"),
        ("auto", "search.population = 4", "auto chooses its own networks"),
        ("auto", "network.cell = 'gru'", "`network=` would have no effect"),
        ("lstm", "search.prune = false", "search.prune=` has no effect"),
        ("lstm", "network.cell = 'rnn'", "'lstm', 'gru' or 'peephole'|'peephole'"),
        ("lstm", "network.units = []", "network.units"),
        ("lstm", "network.dropout = 1", "less than 1"),
        ("lstm", "network.epochs = true", "network.epochs"),
        ("lstm", "cleaning.scaling = 'log'", "min-max"),
        ("ga-lstm", "search.populaton = 4", "Did you mean 'population'"),
        ("ga-lstm", "search.population = 1", "at least 2"),
        ("ga-lstm", "search.sqp_rounds = 2", 'needs `search.method="hga"`'),
        ("ga-lstm", "search.constants.inertia = 0.5", "no constant 'inertia'"),
        ("ga-lstm", "search.constants.mutation = 2.0", "mutation is 2.0"),
        ("ga-lstm", "search.ranges.units = [64, 8]", "lowest value first"),
        ("ga-lstm", "search.ranges.units = [8, 16, 32]", "the lowest and the highest"),
        ("ga-lstm", "search.ranges.units = [8, 100000]", "less than or equal to 512"),
        ("ga-lstm", "search.ranges.window = [0, 8]", "greater than or equal to 1"),
        ("ga-lstm", "search.ranges.layers = 2\nnetwork.units = [8]", "network.units=` fixes"),
        ("ga-lstm", "search.ranges.input_noise = [0, 1]", "greater than 0"),
        ("ga-lstm", "search.ranges.focus = 1\nnetwork.focus = 2", "network.focus=` fixes"),
        ("ga-lstm", f"network = {{{ALL_GIVEN}}}", "nothing to search"),
    ],
)
def test_settings_that_cannot_work_are_refused(name, toml, message):
    with pytest.raises(UserError, match=message):
        recipe(name, toml)
