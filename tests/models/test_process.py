"""The Gaussian process's algebra, against textbook formulas and finite differences."""

from dataclasses import astuple, replace

import numpy as np
import pytest

from softgauge.core.times import HOUR
from softgauge.correction.experts import Posterior
from softgauge.correction.outlook import Outlook
from softgauge.models.evidence import (
    derivatives,
    newton_step,
    prior_kernel,
    target_variances,
    time_constants,
    tune,
    with_noise,
)
from softgauge.models.kernel import PARTS, Kernel, PointPairs, Points, softened
from softgauge.models.process import Process
from softgauge.models.windows import Spans

COUNT = 30


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def kernel(random):
    variances = dict(zip(PARTS, random.uniform(0.2, 1, len(PARTS)), strict=True))
    lengths = {"quick": 20 * HOUR, "fast": 50 * HOUR, "slow": 300 * HOUR, "smooth": 1.5}
    return Kernel(variances, 0.4, lengths, *(random.uniform(0.5, 2, count) for count in (2, 3, 2)))


@pytest.fixture
def points(random):
    lags, terms = random.normal(size=(COUNT, 6)).astype(np.float32), random.normal(size=(COUNT, 2))
    times, epoch = np.sort(random.integers(0, 500, COUNT)), np.arange(COUNT) // 20
    return Points(
        lags,
        terms,
        random.random(COUNT),
        random.integers(0, 2, COUNT) * 1.0,
        times * HOUR,
        epoch,
        times // 90,
        np.arange(COUNT) % 20 // 7 * 0.5,
    )


def test_a_variance_is_a_points_covariance_with_itself(kernel, points):
    covariance = kernel.between(points, points)
    np.testing.assert_allclose(kernel.variance(points), covariance.diagonal())
    assert np.linalg.eigvalsh(covariance).min() > 0


def test_the_derivatives_are_those_of_the_evidence(kernel, points, random):
    values, none = random.normal(size=COUNT), np.zeros(COUNT)

    def covariance(numbers):
        changed = kernel.with_hyperparameters(numbers)
        return with_noise(changed, changed.between(points, points), none)

    def loss(matrix):
        return (values @ np.linalg.solve(matrix, values) + np.linalg.slogdet(matrix)[1]) / 2

    unchanged = covariance(kernel.hyperparameters)
    dual_weights = np.linalg.solve(unchanged, values)
    gradient, variates = derivatives(PointPairs(kernel, points, points), np.linalg.inv(unchanged), values)
    nudged = [
        covariance(kernel.hyperparameters * np.exp(step))
        for step in 1e-6 * np.eye(len(kernel.hyperparameters))
    ]
    np.testing.assert_allclose(
        gradient, [(loss(matrix) - loss(unchanged)) / 1e-6 for matrix in nudged], atol=1e-4
    )
    np.testing.assert_allclose(
        variates.T, [(matrix - unchanged) @ dual_weights / 1e-6 for matrix in nudged], atol=1e-4
    )


def test_a_new_shift_changes_only_a_points_own_variance(kernel, points):
    plain = replace(points[-1:], shift_variance=points.shift_variance.max(keepdims=True))
    shifted = replace(plain, shift_variance=plain.shift_variance + 3)
    np.testing.assert_allclose(kernel.between(shifted, points[:-1]), kernel.between(plain, points[:-1]))
    np.testing.assert_allclose(
        kernel.variance(shifted), kernel.variance(plain) + 3 * kernel.shift_covariance(plain)[0]
    )


def test_results_taken_in_turn_give_gaussian_process_regression(kernel, points, random):
    kernels, values = [kernel, replace(kernel, noise=0.1)], random.normal(size=COUNT)
    posterior = Posterior.of(kernels, points[:9], np.tile(values[:9], (2, 1)), np.zeros((2, 9)))
    outlook = Outlook.of(posterior, (), points[9:20], values[9:20], np.zeros((2, 11)))
    for place, shift_variance in (0, 0), (1, 2.0), (3, 0), (4, 0.3), (8, 0):
        outlook, extra_noise = outlook.taking(
            place, outlook.forecast(place), shift_variance, np.array([0.3, 9])
        )
        posterior = posterior.adding(outlook.point(place), values[[9 + place] * 2], extra_noise)
    assert posterior.extra_noise[0].any()

    together = Points.joined(posterior.held, outlook.point(10))
    from_outlook = outlook.forecast(10)
    from_posterior = posterior.completed().forecast(points[19:20], np.array([14]))
    for expert, own in enumerate(kernels):
        covariance = own.between(together, together) + np.diag(
            np.r_[posterior.extra_noise[expert], 0] + own.noise
        )
        weights = np.linalg.solve(covariance[:-1, :-1], covariance[:-1, -1])
        expected = weights @ posterior.residuals[expert], covariance[-1, -1] - weights @ covariance[:-1, -1]
        np.testing.assert_allclose(astuple(from_outlook[expert]), expected, rtol=1e-4)
        np.testing.assert_allclose(np.ravel(astuple(from_posterior[expert])), expected, rtol=1e-4)


def test_a_forecast_from_the_first_results_owes_nothing_to_the_later_ones(kernel, points, random):
    values, no_noise = random.normal(size=(1, 25)), np.zeros((1, 25))
    known = np.array([9, 9, 16, 21, 25])
    whole = Posterior.of([kernel], points[:25], values, no_noise).forecast(points[25:], known)
    for row, count in enumerate(known):
        first = Posterior.of([kernel], points[:count], values[:, :count], no_noise[:, :count])
        alone = first.forecast(points[25 + row : 26 + row], count[None])
        np.testing.assert_allclose(astuple(whole[:, row]), astuple(alone[:, 0]))


def test_a_result_from_before_maintenance_does_not_hide_the_shifts_since(kernel, points):
    held = replace(points[:3], epoch=np.array([0, 1, 0]), shift_variance=np.array([0.5, 2, 0.75]))
    posterior = Posterior.of([kernel], held, *np.zeros((2, 1, 3)))
    later = posterior.following(replace(points[3:7], epoch=np.array([1, 0, 1, 2])), np.array([1, 3, 3, 3]))
    assert later.shift_variance.tolist() == [0, 0.75, 2, 0]


def test_the_evidence_finds_one_tag_among_many_despite_a_drift_and_a_slip(random):
    lags, times = random.normal(size=(60, 50)).astype(np.float32), np.arange(60)
    values = lags[:, 7] + np.sin(times / 15) + 0.1 * random.normal(size=60) + 8 * (times == 30)
    points = Points.plain(lags, times, np.zeros(60), 0 * times)
    prior = prior_kernel(target_variances(1.0), 1.0, time_constants(1, 1), lags, 1)
    kernel, extra = tune(prior, prior, points, values, np.zeros(60), 14)
    assert kernel.relevance[7] > 0.5
    assert extra.argmax() == 30


def test_tall_bumps_that_nearly_cancel_are_not_lost_in_rounding(random):
    centres = np.repeat(random.normal(size=(20, 3)), 2, axis=0) + random.normal(0, 1e-4, (40, 3))
    centres, dual_weights = centres.astype(np.float32), np.tile([1e4, -1e4], 20)
    means = random.normal(size=(50, 3)).astype(np.float32)
    distance = np.linalg.norm(softened(means).astype(float)[:, None] - centres, axis=2)
    process = Process(Spans((0,), (1,)), np.zeros(3), 0.0, np.ones(3), centres, dual_weights)
    expected = (1 + distance) * np.exp(-distance) @ dual_weights
    np.testing.assert_allclose(process.from_features(means), expected, atol=1e-6)


@pytest.mark.parametrize("numbers", [3, 40])
def test_a_step_solves_for_the_whole_curvature(numbers):
    random = np.random.default_rng(0)
    variates, weight = random.normal(size=(8, numbers)), np.cov(random.normal(size=(8, 30)))
    diagonal, gradient = 0.5 + random.random(numbers), random.normal(size=numbers)
    step = newton_step(diagonal, variates, weight, gradient)
    np.testing.assert_allclose((np.diag(diagonal) + variates.T @ weight @ variates) @ step, gradient)
