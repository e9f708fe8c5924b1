"""A walk on a ring of 32 that now and then leaps. Some of its valid tokens are rare."""

from ssjax._src.tasks.automaton import Move, Task

RING = 32
LENGTH = 10
STRIDES = {1: 0.48, 2: 0.48, 3: 0.01, 4: 0.01, 5: 0.01, 6: 0.01}


def _moves(state: tuple[int, int]) -> list[Move]:
    taken, place = state
    if taken == LENGTH:
        return []
    strides = STRIDES if taken else dict.fromkeys(range(RING), 1 / RING)
    options = {(place + stride) % RING: chance for stride, chance in strides.items()}
    return [(str(option), chance, (taken + 1, option)) for option, chance in options.items()]


TASK = Task(start=(0, 0), moves=_moves)
