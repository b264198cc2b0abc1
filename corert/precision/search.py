"""The search for a mix, in a time that is sized to the job."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from corert.precision import error, smoothing
from corert.precision.choice import Choice
from corert.precision.error import Results
from corert.precision.groups import Group, fastest_within
from corert.precision.remembered import recalled, remembered
from corert.precision.trials import (
    PROBE_ROWS,
    Sample,
    Subject,
    Trial,
    results_under,
    seconds_per_row,
    timed_trials,
)
from corert.runtime import native
from corert.runtime.mix import Mix, Rung

SHORTEST_JOB_SECONDS = 5.0
_SHARE_OF_JOB = 0.05
_SHARE_OF_GAIN = 0.15
"""What finding the sensitive layers may take beyond that."""
_MOST_SECONDS = 120.0
_LEAST_ROWS, _MOST_ROWS = 9, 4096
_FEWEST_ROWS_IN_TURN = 400
"""For each worker, or half that if two trials can run at once: what repays the least sample."""
_LEAST_GAIN = 0.05
"""Less than this may be noise, and would go on the checks."""
_LEAST_PLACES = 4
_LEAST_TOLERANCE = {"bf16": 0.002, "int8": 0.005}
_LEAST_ROOM = {"bf16": 4, "int8": 20}
"""The tolerance over int16's error. bf16 errs some 10 times as much, and int8 60 times."""
_ATTEMPTS = 3

NO_LAYERS = "the model has no float32 layer that is wide enough to be lowered"
NO_RESULTS = "the sample gave no float results to compare"
NOT_FASTER = "nothing lower is faster on this CPU"
NOT_INSIDE = "nothing lower stays inside the tolerance"
TOO_SHORT = "the job is too short to repay a search"


@dataclass(frozen=True)
class Scale:
    """What the mix is for. By default: a model that is kept for many calls."""

    rows: int = 1_000_000
    workers: int | None = None
    """None where the rows are only a guess. The search then takes up to `seconds`."""
    cores: int = 1
    """How many trials may run at once."""
    seconds: float = 10.0


def search(subject: Subject, tolerance: float, scale: Scale, key: object = None) -> Choice:
    """A `key` stands for all that the choice depends on. It lets a search be cached."""

    def float32(reason: str) -> Choice:
        return Choice(layers=len(subject.layers), reason=reason)

    if key is not None and (known := recalled(key)):
        return known
    began = time.monotonic()
    if not subject.layers:
        return float32(NO_LAYERS)
    if scale.workers and scale.rows * min(scale.cores, 2) < _FEWEST_ROWS_IN_TURN * scale.workers:
        return float32(TOO_SHORT)
    rows_in_turn = scale.rows / (scale.workers or 1)
    least_cost = SHORTEST_JOB_SECONDS / rows_in_turn if scale.workers else 0.0
    first_rows = subject.draw(PROBE_ROWS, 0.0)
    reading = _LEAST_PLACES * (time.monotonic() - began)
    cost = seconds_per_row(subject, first_rows, least_cost)
    job_seconds = cost * rows_in_turn if scale.workers else scale.seconds / _SHARE_OF_JOB
    if cost < least_cost or reading > _SHARE_OF_JOB * job_seconds:
        return float32(TOO_SHORT)
    seconds = min(_SHARE_OF_JOB * job_seconds, _MOST_SECONDS)
    count = int(np.clip(seconds / 5 / max(cost, 1e-9), _LEAST_ROWS, _MOST_ROWS))

    def find() -> Choice:
        # Where even the least sample is dear and a gain is in doubt, one row has to show it first.
        in_doubt = count == _LEAST_ROWS and not native.HAS_VNNI
        if in_doubt and not _may_gain(subject, first_rows[:1], tolerance, scale.cores):
            return replace(float32(NOT_FASTER), sample_rows=1)
        if not len(sample := subject.draw(count, seconds / 10)):
            return float32(NO_RESULTS)
        return _Search(subject, sample, tolerance, scale, began, job_seconds).run()

    return find() if key is None else remembered(key, find)


def _may_gain(subject: Subject, rows: Sample, tolerance: float, cores: int) -> bool:
    rungs = ["int16", "int8"] if tolerance >= _LEAST_TOLERANCE["int8"] else ["int16"]
    mixes = [dict.fromkeys(subject.layers, Rung(rung)) for rung in rungs]
    exact, *trials = timed_trials(subject, [{}, *mixes], rows, cores)

    def gain(rung: str, trial: Trial) -> float:
        """Errors add in squares, so only so much of a coarse rung is likely to fit."""
        saved = sum(max(saving, 0) for saving in trial.savings(exact, subject.layers).values())
        off = np.nanmax(error.row_errors(trial.results, exact.results, {}), initial=tolerance)
        return saved if rung == "int16" else saved * float(tolerance / off) ** 2

    return max(map(gain, rungs, trials)) > _LEAST_GAIN


@dataclass
class _Search:
    subject: Subject
    sample: Sample
    tolerance: float
    scale: Scale
    began: float
    job_seconds: float
    share: float = _SHARE_OF_JOB

    def run(self) -> Choice:
        self.sample, self._least_tokens = self.subject.without_short_texts(self.sample)
        weights = self.subject.layers
        # Layers of one shape tend to be alike in sensitivity, so they stay together in groups.
        layers = sorted(weights, key=lambda layer: weights[layer].shape)
        int16 = dict.fromkeys(layers, Rung("int16"))
        began = time.monotonic()
        exact, trial = self._timed(int16)
        self._trial_seconds = time.monotonic() - began
        self._exact, self._seconds_per_row = exact.results, exact.seconds_per_row
        self._few_exact: Results | None = None
        self._typical = error.typical_norms(self._exact)
        if not len(self._errors(self._exact, self._exact)):
            return self._choice({}, {}, NO_RESULTS)

        # Rough trials and calibration use a few rows, the hardest among them.
        errors = error.row_errors(trial.results, self._exact, self._typical)
        hardest = int(np.nanargmax(errors))
        self._few = self.subject.few(self.sample, max(2, len(self.sample) // 5), hardest)
        self._groups: list[Group] = []
        self._allowed = np.inf
        best = self._descend(int16, exact, trial, self._choice({}, {}))
        worst = error.likely_worst(self._errors(trial.results, self._exact), self.scale.rows)
        # Only AMX multiplies bf16 faster than int16.
        has_a_use = native.HAS_AMX or (native.HAS_BFLOAT16 and worst > self.tolerance)
        if has_a_use and self._is_worth_trying("bf16", worst):
            best = self._try_lower("bf16", dict.fromkeys(layers, Rung("bf16")), best)
        if self._is_worth_trying("int8", worst):
            seen = smoothing.watching(weights)
            (self._few_exact,) = self._results([seen], self._few)
            int8 = smoothing.int8_mix({layer: weights[layer] for layer in layers}, seen)
            best = self._try_lower("int8", int8, best)
        if best.mix:
            return best
        faster = sum(fastest_within(self._groups, np.inf)[1].values())
        return replace(best, reason=NOT_INSIDE if faster > _LEAST_GAIN else NOT_FASTER)

    def _is_worth_trying(self, rung: str, int16_worst: float) -> bool:
        """Where int16 fails a loose tolerance, channels differ in size, which the others bear."""
        promising = not int16_worst <= self.tolerance < _LEAST_ROOM[rung] * int16_worst
        return self.tolerance >= _LEAST_TOLERANCE[rung] and self._has_time(1 if promising else 20)

    def _try_lower(self, rung: str, whole: dict[str, Rung], best: Choice) -> Choice:
        lower = self._descend(whole, *self._timed(whole), best)
        return replace(lower, fallback=best if best.mix else None) if rung in lower.rungs else best

    def _has_time(self, trials: int, seconds: float = 0.0) -> bool:
        """For so many runs of the whole sample, and some seconds more."""
        deadline = self.began + min(self.share * self.job_seconds, _MOST_SECONDS)
        return time.monotonic() + trials * self._trial_seconds + seconds < deadline

    def _descend(self, whole: dict[str, Rung], exact: Trial, trial: Trial, best: Choice) -> Choice:
        """The fastest mix that fits once this rung may be used too. `trial` ran `whole`."""
        savings = trial.savings(exact, whole)
        shares = exact.shares(whole)
        faster = {k: rung for k, rung in whole.items() if savings[k] > _LEAST_GAIN * shares[k]}
        if not faster:
            return best
        errors = self._errors(trial.results, self._exact)
        self._groups.append(Group(faster, savings, _variance(errors)))
        worst = error.likely_worst(errors, self.scale.rows)
        if worst <= self.tolerance and not best.mix:
            # Lowering only some of the layers errs no more than lowering them all.
            return self._better(self._choice(faster, savings), best)
        self._aim(errors, _variance(errors))
        self._refine()
        for _ in range(_ATTEMPTS):
            mix, saved, variance = fastest_within(self._groups, self._allowed)
            if self._better(self._choice(mix, saved), best) is best:
                break
            errors = self._errors(self._results([mix], self.sample)[0], self._exact)
            if error.likely_worst(errors, self.scale.rows) <= self.tolerance:
                return self._choice(mix, saved)
            self._aim(errors, 0.8 * variance)
        return best

    def _aim(self, errors: np.ndarray, variance: float) -> None:
        """Allow the variance at which errors like these, which came of `variance`, just fit."""
        worst = error.likely_worst(errors, self.scale.rows)
        # Errors that are far out say nothing about how the ordinary ones are spread.
        if 0 < worst < 50 * self.tolerance:
            self._allowed = 0.9 * variance * (self.tolerance / worst) ** 2
        else:
            self._allowed = min(variance / 4, (self.tolerance / 4) ** 2)

    def _refine(self) -> None:
        """Split the group with the most to gain: once, and then while that may repay its time."""
        if self.scale.workers:
            in_sight = sum(fastest_within(self._groups, np.inf)[1].values())
            self.share = _SHARE_OF_JOB + _SHARE_OF_GAIN * in_sight
        taken = 0.0
        while not taken or self._has_time(1, taken):
            began = time.monotonic()
            mix, saved, _ = fastest_within(self._groups, self._allowed)
            group = max(self._groups, key=lambda group: group.at_stake(mix, saved))
            if group.at_stake(mix, saved) * self.job_seconds <= 4 * taken:
                return
            if self._few_exact is None:
                (self._few_exact,) = self._results([{}], self._few)
            halves = group.halves()
            results = self._results(halves, self._few)
            self._groups.remove(group)
            self._groups += group.split(
                [_variance(self._errors(got, self._few_exact)) for got in results]
            )
            taken = max(time.monotonic() - began, 1e-9)

    def _timed(self, mix: Mix) -> tuple[Trial, Trial]:
        """The sample in float32, and under the mix."""
        exact, trial = timed_trials(self.subject, [{}, mix], self.sample, self.scale.cores)
        return exact, trial

    def _results(self, mixes: Sequence[Mix], rows: Sample) -> list[Results]:
        return results_under(self.subject, mixes, rows, self.scale.cores)

    def _errors(self, got: Results, exact: Results) -> np.ndarray:
        errors = error.row_errors(got, exact, self._typical)
        if error.PROBABILITIES in exact.floats:
            pair = (each.floats[error.PROBABILITIES] for each in (got, exact))
            errors = np.maximum(errors, error.errors_at_even_odds(*pair))
        return errors[~np.isnan(errors)]

    def _choice(
        self, mix: dict[str, Rung], savings: Mapping[str, float], reason: str | None = None
    ) -> Choice:
        return Choice(
            mix=mix,
            layers=len(self.subject.layers),
            reason=reason,
            speed_up=1 / max(1 - sum(savings[layer] for layer in mix), 0.01),
            sample_rows=len(self._exact.skipped),
            typical=self._typical,
            seconds_per_row=self._seconds_per_row,
            least_tokens=self._least_tokens,
        )

    @staticmethod
    def _better(choice: Choice, best: Choice) -> Choice:
        assert choice.speed_up and best.speed_up
        return choice if choice.speed_up > best.speed_up * (1 + _LEAST_GAIN) else best


def _variance(errors: np.ndarray) -> float:
    """Finite, so that it can be added up. An error of 1 is outside every tolerance."""
    return float(np.mean(np.minimum(errors, 1e3) ** 2)) if len(errors) else 1.0
