"""The free response, as in model predictive control: a later estimate, if all inputs stay where they are.

It is what the dead times and lags have already settled.
"""

from dataclasses import replace

import numpy as np

from softgauge.core.arrays import Floats, Floats32, Ints
from softgauge.models.blend import Blend, Model, Recurrent
from softgauge.models.equation import Equation
from softgauge.models.process import Process
from softgauge.models.windows import Spans, batches


def free_response(blend: Blend, history: Floats32, ends: Ints, rows: int) -> Floats:
    """The blend's estimates [ends] for so many rows after each end."""
    pairs = zip(blend.members, blend.member_histories(history), strict=True)
    members = [_of_model(member.model, seen, ends, rows) for member, seen in pairs]
    return blend.bounded(np.column_stack(members)) @ blend.weights


def _of_model(model: Model, history: Floats32, ends: Ints, rows: int) -> Floats:
    """An equation is brought forward by its dead times alone."""
    if isinstance(model, Equation):
        terms = tuple(replace(term, dead_rows=max(0, term.dead_rows - rows)) for term in model.terms)
        return replace(model, terms=terms).estimate(history, ends)
    # By then, each span is partly rows that are known now, and for the rest repeats the latest.
    spans = model.spans
    known = Spans(
        tuple(max(age - rows, 0) for age in spans.newest), tuple(max(age - rows, 1) for age in spans.oldest)
    )
    share = (known.lengths / spans.lengths).astype(np.float32)

    def from_known(means: Floats32) -> Floats:
        by_span = means.reshape(len(means), len(spans) + 1, -1)
        latest = by_span[:, -1:]
        return model.from_features((latest + share * (by_span[:, :-1] - latest)).reshape(len(means), -1))

    with_latest = Spans((*known.newest, 0), (*known.oldest, 1))
    estimates = np.empty(len(ends))
    for group, windows in batches(history, ends, with_latest.window):
        estimates[group] = windows.apply(with_latest, from_known)
    if isinstance(model, Process | Recurrent) and model.under:
        return estimates + _of_model(model.under, history, ends, rows)
    return estimates
