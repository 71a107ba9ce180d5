"""What every family must do to be a member of the blend."""

from dataclasses import replace

import numpy as np
import pytest

from softgauge.core.storage import pack, unpack
from softgauge.core.times import NEVER
from softgauge.fitting.data.dataset import make_dataset
from softgauge.fitting.influence import measure_influence, sample_windows
from softgauge.fitting.learning import Past
from softgauge.fitting.method import Resources
from softgauge.fitting.methods.auto import FAMILIES
from softgauge.fitting.recipes import recipe_for
from softgauge.fitting.settings import Settings
from softgauge.historian.options import ReadOptions
from softgauge.jobs.read import read_sources
from softgauge.models.blend import Blend, Member
from softgauge.models.windows import Linear, Spans
from softgauge.search import open_workers
from tests import plants

SETTINGS = Settings(
    target="density", budget="quick", formula="a - b * flow", constants={"a": [50, 30], "b": [0.01, 0.02]}
)


def fit_all(training, chosen=None):
    by_family, earlier = {}, {}
    with open_workers(1) as workers:
        for name, family in FAMILIES.items():
            by_family[name] = family.fit(training, Resources(SETTINGS, workers), earlier, chosen)
            earlier = earlier | by_family[name]
    return by_family


@pytest.fixture(scope="module")
def training():
    dataset = make_dataset(read_sources([plants.plant(600)], (), "density", ReadOptions()), SETTINGS, 0.15)
    return Past(dataset, NEVER).training_set(dataset.wiring, recipe_for(SETTINGS).cleaning, 0.2)[1]


@pytest.fixture(scope="module")
def fitted(training):
    return fit_all(training)


@pytest.fixture(scope="module")
def refitted(training, fitted):
    return fit_all(training, {name: fit.setting for fits in fitted.values() for name, fit in fits.items()})


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


def test_a_training_set_knows_its_tags(training):
    assert training.tags == ("current", "flow", "level")
    np.testing.assert_allclose(
        training.input_scale.invert(training.history).mean(axis=0), [80, 1200, 50], rtol=0.1
    )


def test_a_member_is_no_worse_than_guessing(training, fitted, family):
    assert fitted[family]
    for fit in fitted[family].values():
        assert training.error(fit.out_of_block) < 1.1
        assert training.error(fit.model.estimate(training.history, training.ends)) < 1.1


def test_an_estimate_depends_on_its_window_alone(training, fitted, family):
    for fit in fitted[family].values():
        model, end = fit.model, training.ends[300]
        alone = model.estimate(
            training.history[end + 1 - model.window : end + 1], np.array([model.window - 1])
        )
        assert alone == pytest.approx(model.estimate(training.history, training.ends)[300], abs=1e-5)


def test_a_member_is_stored_whole_and_a_refit_repeats_it(training, fitted, refitted, family):
    for name, fit in fitted[family].items():
        stored = unpack(Member, *pack(Member(name, 1.0, fit.model))).model
        for model in stored, refitted[family][name].model:
            np.testing.assert_array_equal(
                *(each.estimate(training.history, training.ends) for each in (model, fit.model))
            )


def test_no_member_finds_skill_in_noise(family, on_noise):
    for fit in on_noise[1][family].values():
        assert on_noise[0].error(fit.out_of_block) > 0.9


@pytest.fixture(scope="module")
def on_noise(training):
    noise = replace(training, targets=np.random.default_rng(77).standard_normal(len(training)))
    return noise, fit_all(noise)


def test_an_input_s_influence_is_what_changing_its_column_does(training, fitted, family):
    blend = Blend(tuple(Member(name, 0.5, fit.model) for name, fit in fitted[family].items()), -9, 9)
    history, ends = sample_windows(training, blend.window)
    at_mean = history.copy()
    at_mean[:, 1] = history[:, 1].mean()
    change = blend.estimate(at_mean, ends) - blend.estimate(history, ends)
    found = measure_influence(blend, training, 0.1).effect[1]
    assert found == pytest.approx(np.sqrt(np.mean(change**2)), abs=1e-5)


def test_among_very_many_inputs_the_strong_ones_are_still_measured_alone(training):
    weights = np.full(3000, 1e-4)
    weights[[7, 2222]] = 2, -1
    history = np.random.default_rng(0).normal(size=(len(training.history), 3000)).astype(np.float32)
    wide = replace(training, history=history, input_scale=training.scale).thinned(60)
    blend = Blend((Member("linear", 1.0, Linear(Spans((0,), (1,)), weights, 0.0)),), -99, 99)
    influence = measure_influence(blend, replace(wide, running_rows=wide.ends), 0.1)
    np.testing.assert_allclose(influence.gain[[7, 2222]], [2, -1], rtol=1e-3)
    np.testing.assert_allclose(influence.effect, np.abs(weights), rtol=0.5)


def test_the_linear_member_of_thousands_of_inputs_learns_from_their_components(training):
    mix = np.random.default_rng(0).normal(0, 0.6, (3, 5000))
    wide = replace(training, history=(training.history @ mix).astype(np.float32))
    fit = FAMILIES["linear"].fit(wide, Resources(SETTINGS, None), {}, None)["linear"]
    assert wide.error(fit.out_of_block) < 0.5
    np.testing.assert_allclose(wide.estimates(fit.model), fit.by_fold[-1], atol=1e-3)


def test_the_sparse_member_finds_two_inputs_among_very_many(training):
    history = np.random.default_rng(0).normal(size=(len(training.history), 900)).astype(np.float32)
    wide = replace(training, history=history, targets=history[training.ends] @ (np.arange(900) % 800 == 77))
    fit = FAMILIES["sparse"].fit(wide, Resources(SETTINGS, None), {}, None)["sparse"]
    np.testing.assert_allclose(wide.estimates(fit.model), wide.targets, atol=0.05)


def test_the_sparse_member_finds_one_late_tag_and_does_not_shrink_its_gain(training):
    random = np.random.default_rng(0)
    history = random.normal(size=(len(training.history), 30)).astype(np.float32)
    targets = history[training.ends - 2, 7] + 0.3 * random.normal(size=len(training))
    few = replace(training, history=history, targets=targets).thinned(100)
    weights = FAMILIES["sparse"].fit(few, None, {}, None)["sparse"].model.weights.reshape(-1, 30)
    assert np.abs(weights).sum(axis=0).argmax() == 7
    assert weights[:, 7].sum() == pytest.approx(1, abs=0.35)


@pytest.mark.parametrize("seed", range(4))
def test_of_lags_that_the_examples_cannot_tell_apart_the_sparse_member_prefers_the_newest(training, seed):
    random = np.random.default_rng(seed)
    few = training.keeping(training.ends % 10 == 9)
    history = random.normal(size=(len(training.history), 5)).astype(np.float32)
    history[:, 4] = history[::10, 4].repeat(10)[: len(history)]
    targets = history[few.ends, 4] + 0.3 * history[few.ends, 0] + 0.1 * random.normal(size=len(few))
    fit = FAMILIES["sparse"].fit(replace(few, history=history, targets=targets), None, {}, None)["sparse"]
    assert (np.diff(fit.model.weights.reshape(-1, 5)[:8, 4]) <= 1e-9).all()
