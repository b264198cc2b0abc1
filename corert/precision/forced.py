"""The mix for `--precision`, which needs no search."""

from dataclasses import replace

import numpy as np

from corert.errors import RefusedError
from corert.precision import error, smoothing
from corert.precision.choice import Choice
from corert.precision.search import NO_LAYERS
from corert.precision.trials import PROBE_ROWS, Subject, results_under, seconds_per_row
from corert.runtime.mix import Rung


def force(subject: Subject, rung: str, tolerance: float, calibrates: bool = True) -> Choice:
    """Every layer that can be is on `rung`. A sample, if there is one, calibrates and tests it."""
    layers = subject.layers
    choice = Choice(mix=dict.fromkeys(layers, Rung(rung)), layers=len(layers), speed_up=None)
    if not layers:
        return replace(choice, reason=NO_LAYERS, speed_up=1.0)
    if not len(sample := subject.draw(16, 0.2)):
        return choice
    seen = smoothing.watching(layers) if rung == "int8" and calibrates else {}
    (exact,) = results_under(subject, [seen], sample)
    mix = smoothing.int8_mix(layers, seen) if seen else choice.mix
    typical = error.typical_norms(exact)
    if tolerance:
        errors = error.row_errors(results_under(subject, [mix], sample)[0], exact, typical)
        if (errors > tolerance).any():
            raise RefusedError(
                f"In {rung}, a row of the sample is {np.nanmax(errors):.2g} from float32, against "
                f"a tolerance of {tolerance:g}. Leave the precision out, or raise the tolerance."
            )
    cost = seconds_per_row(subject, subject.draw(PROBE_ROWS, 0.0), 0.0)
    return replace(choice, mix=mix, typical=typical, sample_rows=len(sample), seconds_per_row=cost)
