"""What a config's method and schedules come to: a feed, and its numbers at each step."""

import functools
import math
from collections.abc import Callable

from ssjax._src.core import feeds, schedules
from ssjax._src.errors import UserError
from ssjax.config import Config, Method, Optimizer, Schedule, Temperature

# The fields that each kind of schedule reads, besides its floor and its unit.
SCHEDULE_FIELDS = {
    "constant": (),
    "linear": ("begin", "end"),
    "exponential": ("rate",),
    "inverse_sigmoid": ("scale",),
    "staircase": ("every", "drop"),
}
SOFT_PICKS = ("softmax", "gumbel", "straight_through")


def pick_of(method: Method) -> str:
    if method.pick != "auto":
        return method.pick
    return "softmax" if method.feed == "soft_mix" else "sample"


def feed_of(method: Method) -> feeds.Feed:
    """Equal settings give the same object, so that it can key a compiled function."""
    pick = pick_of(method)
    if pick == "straight_through" and method.gumbel_noise:
        pick = "straight_through_gumbel"
    gate = method.gate_threshold if method.gate else None
    return _feed(method.feed, pick, method.per_sequence, gate)


@functools.cache
def _feed(name: str, pick: str, per_sequence: bool, gate: float | None) -> feeds.Feed:
    if name == "teacher_forcing":
        return feeds.teacher_forcing()
    if name == "soft_mix":
        return feeds.soft_mix(pick)
    return feeds.coin_flip(pick, per_sequence=per_sequence, gate=gate)


def epsilon_schedule(config: Config, captions: int) -> schedules.Schedule:
    """Epsilon by the number of updates done. An epoch is one pass over `captions`."""
    if config.method.feed == "teacher_forcing":
        return schedules.constant(1.0)
    schedule = config.method.schedule
    return _decay("schedule", schedule, schedule.epsilon, config.train.batch_size / captions)


def temperature_schedule(config: Config, captions: int) -> schedules.Schedule:
    settings = config.method.temperature
    if settings.kind == "constant":
        return lambda step: settings.value
    floor, epoch_share = settings.value / settings.initial, config.train.batch_size / captions
    decay = _decay("temperature", settings, floor, epoch_share)
    return lambda step: settings.initial * decay(step)


def _decay(
    name: str, settings: Schedule | Temperature, floor: float, epochs_a_step: float
) -> schedules.Schedule:
    if settings.kind == "constant":
        return schedules.constant(floor)
    make: Callable[..., schedules.Schedule] = getattr(schedules, settings.kind)
    try:
        decay = make(
            floor=floor, **{f: getattr(settings, f) for f in SCHEDULE_FIELDS[settings.kind]}
        )
    except UserError as error:
        raise UserError(f"method.{name}: {error}") from None
    if settings.unit == "steps":
        return decay
    # Rounded, so that a whole epoch is not missed by the last bit of a product.
    return lambda step: decay(round(step * epochs_a_step, 9))


def learning_rate(optimizer: Optimizer, step: int) -> float:
    """A linear warm-up, then a cosine down to `final_fraction` at `decay_steps`."""
    warmup, floor = optimizer.warmup_steps, optimizer.final_fraction
    if step < warmup:
        return optimizer.learning_rate * (step + 1) / warmup
    if not optimizer.decay_steps:
        return optimizer.learning_rate
    done = min((step - warmup) / max(optimizer.decay_steps - warmup, 1), 1)
    return optimizer.learning_rate * (floor + (1 - floor) * (1 + math.cos(math.pi * done)) / 2)


def describe(method: Method) -> str:
    """The method in a line, with its pick and schedule."""
    parts = [{"teacher_forcing": "teacher forcing", "coin_flip": "coin"}.get(method.feed, "blend")]
    if method.feed != "teacher_forcing":
        parts += [pick_of(method), _describe_schedule(method.schedule)]
        parts += ["one coin a sequence"] * method.per_sequence
        parts += [f"gate at {method.gate_threshold:g}"] * method.gate
        parts += [f"{method.passes} parallel passes"] * bool(method.passes)
    if method.sequences != "data":
        parts = ["DAgger" if method.sequences == "dagger" else "a frozen model's whole samples"]
    if method.target != "reference":
        labels = "drawn labels" if method.draw_labels else "targets"
        parts.append(f"{method.target.replace('_', ' ')} {labels}")
    return ", ".join(parts)


def _describe_schedule(schedule: Schedule) -> str:
    text = f"ε = {schedule.epsilon:g}"
    if schedule.kind != "constant":
        values = [f"{name} {getattr(schedule, name):g}" for name in SCHEDULE_FIELDS[schedule.kind]]
        kind = schedule.kind.replace("_", " ")
        text = f"ε {kind} to {schedule.epsilon:g} ({', '.join(values)}, in {schedule.unit})"
    return text if schedule.position_rate == 1 else f"{text} times {schedule.position_rate:g}^t"


def needs_checkpoint(method: Method) -> bool:
    return method.target == "checkpoint" or method.sequences == "samples"
