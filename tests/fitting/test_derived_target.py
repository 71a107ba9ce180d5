"""A derived tag as the target of a fit."""

import numpy as np
import pytest

import softgauge
from softgauge import slurry
from tests import plants

QUICK = {"recipe": "ridge", "workers": 1}
DRY = {"dry": "dry_tph(density, flow, 2.7)", "twice": "2 * density"}


def test_it_is_learned_without_the_tags_that_give_it_away():
    sensor = softgauge.fit(plants.plant(400), "dry", derived=DRY, **QUICK)
    assert set(sensor.tags) <= {"current", "level"}
    assert softgauge.evaluate(sensor, plants.later(plants.plant(200, seed=1))).summary.verdict.count > 100


def test_it_equals_a_column_of_the_same_values_even_from_a_rare_tag():
    frame = plants.plant(600)
    frame.loc[frame.index % 10 > 0, "density"] = np.nan
    options = {"inputs": ["current", "flow"], **QUICK}
    derived = softgauge.fit(frame, "dry", derived=DRY, **options)
    logged = softgauge.fit(frame.assign(dry=slurry.dry_tph(frame.density, frame.flow, 2.7)), "dry", **options)
    assert derived.verdict == logged.verdict


@pytest.mark.parametrize(
    ("target", "derived", "finding"),
    [
        ("density", {"sg": "pulp_sg(level, 2.7)"}, "for a plant's outputs and a derived target"),
        ("dry", {"dry": "dry_tph(density, flow)"}, "The slurry formulas are"),
        ("dry", {"dry": "density * flw"}, "Did you mean 'flow'"),
        ("density", {"density": "2 * flow"}, "name of another tag"),
    ],
)
def test_mistakes_are_named(target, derived, finding):
    with pytest.raises(softgauge.UserError, match=finding):
        softgauge.fit(plants.plant(100), target, derived=derived, **QUICK)
