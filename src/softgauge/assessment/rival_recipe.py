"""What a simple recipe gives up: a richer one, learned from the same past and put to the same test."""

from dataclasses import replace

import numpy as np

from softgauge.assessment.assessment import Assessment, assess
from softgauge.assessment.scores import RIVAL, RIVAL_WITH_LAB, SENSOR, WITH_LAB, Scoreboard, scoreboard
from softgauge.clean.wiring import Wiring
from softgauge.core.times import values_at
from softgauge.fitting.assembly import assemble
from softgauge.fitting.data.stage import Stage
from softgauge.fitting.learning import learn, pose
from softgauge.fitting.method import Resources
from softgauge.fitting.recipes import recipe_for


def beside_rival(
    tested: Assessment, name: str, training: Stage, wiring: Wiring, resources: Resources
) -> Scoreboard:
    """Both sensors, with and without lab results, on the judged results that both have estimated."""
    dataset, settings = training.dataset, resources.settings.model_copy(update={"recipe": name})
    recipe, resources = recipe_for(settings), replace(resources, settings=settings)
    posed = pose(training, wiring, recipe, settings, recipe.method.window)
    sensor = assemble(dataset, settings, *learn(training, posed, recipe, recipe.method, resources))
    theirs = assess(
        sensor, dataset.samples, dataset.measured, dataset.test_from, settings, resources.progress
    ).test
    ours = tested.test.judged
    estimates: dict[str, np.ndarray] = {way: ours.estimates[way] for way in (SENSOR, WITH_LAB)}
    for way, label in (SENSOR, RIVAL), (WITH_LAB, RIVAL_WITH_LAB):
        estimates[label] = values_at(theirs.measured.sampled, theirs.estimates[way], ours.measured.sampled)
    return scoreboard(ours.measured, estimates, replace(sensor.profile, has_off_state=False))
