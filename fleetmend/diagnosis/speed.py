"""Whether a workload has become faster, and which nodes stand out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median, quantiles

from fleetmend.contracts.workloads import SAMPLES

_NEARLY_NORMAL = 0.9
# In median absolute deviations: 3.5 standard deviations of a normal spread.
_FAR_OUT = 5.2
_LEAST_DIFFERENCE = 0.05


@dataclass(frozen=True)
class Speed:
    """Turned so that more is always better, except for `shown`."""

    low: float
    typical: float
    high: float
    shown: float


def speed_of(samples: Sequence[float], *, lower_is_better: bool) -> Speed | None:
    """None if the job stood still, or showed nothing, for more than a tenth of the time."""
    running = [sample for sample in samples if sample > 0]
    if len(running) < 0.9 * SAMPLES:
        return None
    low, typical, high = quantiles([1 / sample if lower_is_better else sample for sample in running], n=4)
    return Speed(low, typical, high, float(f"{median(running):.4g}"))


def is_faster(before: Speed, after: Speed, least_gain: float) -> bool:
    """By more than noise: the middle halves of the two must not overlap."""
    return after.typical >= before.typical * (1 + least_gain) and after.low > before.high


def is_back_to_normal(after: Speed, normal: Speed | None) -> bool:
    return normal is None or after.typical >= _NEARLY_NORMAL * normal.typical


def outliers(values: Mapping[str, float]) -> dict[str, float]:
    """The furthest out first."""
    if len(values) < 3:
        return {}
    middle = median(values.values())
    limit = max(_FAR_OUT * median(abs(value - middle) for value in values.values()), _LEAST_DIFFERENCE * abs(middle))
    far = [(name, value) for name, value in values.items() if abs(value - middle) > limit]
    return dict(sorted(far, key=lambda entry: -abs(entry[1] - middle)))


@dataclass(frozen=True)
class SpeedChange:
    faster: bool
    restored: bool
    summary: str


def judge_change(moved: str, speeds: tuple[Speed, Speed, Speed], normal: Speed | None, gain: float) -> SpeedChange:
    """`speeds` are the first of all, and those before and after the move."""
    first, before, after = speeds
    faster = is_faster(before, after, gain)
    restored = faster and is_faster(first, after, gain) and is_back_to_normal(after, normal)
    verdict = "" if restored else ", which is still slow" if faster else ", which is no clear gain"
    return SpeedChange(
        faster, restored, f"Without {moved}, speed went from {before.shown:g} to {after.shown:g}{verdict}."
    )
