from dataclasses import replace

import numpy as np
import pytest

from softgauge.clean.scale import Scale
from softgauge.models.recurrent.kernels.sweep import sweep
from softgauge.models.recurrent.network import Architecture
from softgauge.models.recurrent.training import Diverged, Examples, Schedule, Task, Trainer, train

SERIES = np.random.default_rng(0).normal(size=(1500, 3)).astype(np.float32)
SMALL = Architecture("lstm", 5, (8,), (4,))
SHORT = Schedule(epochs=3, learning_rate=0.01)


def examples(start, stop):
    """A delayed tag plus a product of two others, which no linear model can follow."""
    ends = np.arange(start, stop)
    return Examples(ends, 5.0 + SERIES[ends - 3, 0] + (SERIES[ends, 1] * SERIES[ends - 1, 2]).astype(float))


TRAINING, VALIDATION = examples(10, 1200), examples(1200, 1500)


def run(schedule=SHORT, training=TRAINING, seed=0, series=SERIES, architecture=SMALL):
    return train([Task(architecture, schedule, training, seed)], series).network(0)


def bits(network):
    return b"".join(array.tobytes() for array in network.weights)


def rmse(network, examples):
    return np.sqrt(np.mean((network.estimate(SERIES, examples.ends) - examples.targets) ** 2))


@pytest.mark.parametrize("cell", ["lstm", "gru", "peephole"])
def test_learns_a_delay_and_a_product(cell):
    network = run(Schedule(40, learning_rate=0.01), architecture=Architecture(cell, 5, (24,), (16,)))
    assert rmse(network, VALIDATION) < 0.3 * VALIDATION.targets.std()


@pytest.mark.parametrize("average", [0.0, 1.0])
def test_neither_estimating_nor_other_networks_change_a_training(average):
    schedule = replace(SHORT, average=average, dropout=0.1)
    many = Examples(np.tile(TRAINING.ends, 5), np.tile(TRAINING.targets, 5))
    trainer = Trainer([Task(SMALL, schedule, many, 1), Task(SMALL, schedule, TRAINING, 0)], SERIES)
    for _ in range(3):
        trainer.epoch([0, 1])
        estimates = trainer.estimate({1: VALIDATION.ends})[1]
    assert bits(trainer.network(1)) == bits(run(schedule))
    assert estimates == pytest.approx(trainer.network(1).estimate(SERIES, VALIDATION.ends), abs=1e-4)


@pytest.mark.parametrize(
    "option",
    [
        {"dropout": 0.2},
        {"input_noise": 0.1},
        {"max_windows": 100},
        {"huber": 0.5},
        {"average": 2},
        {"weight_decay": 0.1},
        {"clip_norm": 0.01},
        {"batch": 5000},
    ],
    ids=str,
)
def test_each_option_acts_and_repeats_with_its_seed(option):
    schedule = replace(SHORT, **option)
    assert bits(run(schedule)) == bits(run(schedule))
    assert len({bits(run(schedule)), bits(run(schedule, seed=1)), bits(run())}) == 3


@pytest.mark.parametrize("windows", [1, 20, 33])
def test_tiny_sets_are_learned(windows):
    few = examples(10, 10 + windows)
    assert rmse(run(Schedule(200, learning_rate=0.02), few), few) < 0.2


def test_the_output_starts_at_the_mean_or_at_zero():
    still = Schedule(1, learning_rate=1e-12)
    assert run(still).weights[-1] == pytest.approx(TRAINING.targets.mean())
    network = run(replace(still, zero_output=True))
    assert network.estimate(SERIES, VALIDATION.ends) == pytest.approx(0.0, abs=1e-8)


def test_examples_without_weight_change_nothing():
    weights = np.arange(len(TRAINING.ends)) % 2.0
    spoiled = Examples(TRAINING.ends, np.where(weights, TRAINING.targets, 1e3), 4 * weights)
    assert bits(run(training=spoiled)) == bits(run(training=replace(TRAINING, weights=weights)))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_loss_that_is_not_finite_is_reported(value):
    with pytest.raises(Diverged):
        run(training=replace(TRAINING, targets=np.append(TRAINING.targets[1:], value)))


def test_runaway_weights_are_reported():
    with pytest.raises(Diverged):
        run(replace(SHORT, learning_rate=1e30))


def test_windows_outside_the_series_never_reach_the_kernel():
    for end in 3, len(SERIES):
        outside = Examples(np.array([end]), np.zeros(1))
        with pytest.raises(ValueError, match="whole window"):
            run(training=outside)
        with pytest.raises(ValueError, match="whole window"):
            Trainer([Task(SMALL, SHORT, TRAINING, 0)], SERIES).estimate({0: outside.ends})


def test_one_compiled_kernel_serves_any_kind_of_array():
    other = Examples(np.repeat(TRAINING.ends, 2).astype(np.int32)[::2], TRAINING.targets)
    assert bits(run(training=other, series=np.asfortranarray(SERIES, float))) == bits(run())
    assert len(sweep.signatures) == 1


@pytest.mark.parametrize("cell", ["lstm", "gru", "peephole"])
def test_reading_through_a_scale_is_training_on_scaled_rows_and_can_be_folded_into_the_weights(cell):
    inputs = Scale(np.array([3.0, -1.0, 0.0]), np.array([2.0, 0.5, 100.0]))
    target, raw = Scale(np.array([7.0]), np.array([3.0])), inputs.invert(SERIES).astype(np.float32)
    shape, noisy = replace(SMALL, cell=cell), replace(SHORT, input_noise=0.3)
    plain = Trainer([Task(shape, noisy, TRAINING, 0)], SERIES)
    scaled = Trainer([Task(shape, noisy, TRAINING, 0, inputs)], raw)
    assert scaled.epoch([0]) == pytest.approx(plain.epoch([0]), rel=1e-4)
    folded = scaled.network(0).unscaled(inputs, target).estimate(raw, VALIDATION.ends)
    assert folded == pytest.approx(target.invert(plain.estimate({0: VALIDATION.ends})[0]), abs=1e-3)
