"""What a config's schedule for epsilon, or for the temperature, comes to at each step."""

from collections.abc import Callable

from ssjax._src.core import schedules
from ssjax._src.errors import UserError
from ssjax.config import Schedule, Temperature

# The fields that each kind of schedule reads, besides its floor and its unit.
_FIELDS = {
    "constant": (),
    "linear": ("begin", "end"),
    "exponential": ("rate",),
    "inverse_sigmoid": ("scale",),
    "staircase": ("every", "drop"),
}


def epsilon_schedule(settings: Schedule, epochs_a_step: float) -> schedules.Schedule:
    """Epsilon by the number of updates done."""
    return _decay("schedule", settings, settings.epsilon, epochs_a_step)


def temperature_schedule(settings: Temperature, epochs_a_step: float) -> schedules.Schedule:
    if settings.kind == "constant":
        return lambda step: settings.value
    if settings.value > settings.initial:
        raise UserError(
            "method.temperature.value is the floor of a decay, so it cannot be above .initial"
        )
    decay = _decay("temperature", settings, settings.value / settings.initial, epochs_a_step)
    return lambda step: settings.initial * decay(step)


def _decay(
    name: str, settings: Schedule | Temperature, floor: float, epochs_a_step: float
) -> schedules.Schedule:
    if settings.kind == "constant":
        return schedules.constant(floor)
    make: Callable[..., schedules.Schedule] = getattr(schedules, settings.kind)
    try:
        decay = make(floor=floor, **{f: getattr(settings, f) for f in _FIELDS[settings.kind]})
    except UserError as error:
        raise UserError(f"method.{name}: {error}") from None
    if settings.unit == "steps":
        return decay
    # Rounded, so that a whole epoch is not missed by the last bit of a product.
    return lambda step: decay(round(step * epochs_a_step, 9))


def fields_read(settings: Schedule | Temperature) -> list[str]:
    """The fields that a schedule of this kind reads, under their full names."""
    decays = settings.kind != "constant"
    if isinstance(settings, Schedule):
        group, own = "schedule", ["epsilon", "position_rate"]
    else:
        group, own = "temperature", ["value", *["initial"] * decays]
    names = ["kind", *["unit"] * decays, *_FIELDS[settings.kind], *own]
    return [f"method.{group}.{name}" for name in names]


def describe(schedule: Schedule) -> str:
    text = f"ε = {schedule.epsilon:g}"
    if schedule.kind != "constant":
        values = [f"{name} {getattr(schedule, name):g}" for name in _FIELDS[schedule.kind]]
        kind = schedule.kind.replace("_", " ")
        text = f"ε {kind} to {schedule.epsilon:g} ({', '.join(values)}, in {schedule.unit})"
    return text if schedule.position_rate == 1 else f"{text} times {schedule.position_rate:g}^t"


def horizon_warnings(schedule: Schedule, epsilon: schedules.Schedule, steps: int) -> list[str]:
    """No schedule depends on `train.steps`, so one that misses the run is usually an oversight."""
    if schedule.kind == "constant" or schedule.epsilon == 1:
        return []
    early, last = ((1 - epsilon(k)) / (1 - schedule.epsilon) for k in (steps // 20, steps))
    if last < 0.25:
        return [
            f"method.schedule has hardly acted by train.steps={steps}: "
            f"epsilon is still {epsilon(steps):.3f}"
        ]
    if early > 0.99:
        return [f"method.schedule reaches its floor in the first 5% of train.steps={steps}"]
    return []
