"""Seeds derived from what is being made, never from the order in which jobs run."""

import random


def create_rng(*key: object) -> random.Random:
    return random.Random(repr(key))


def derive_seed(*key: object) -> int:
    return create_rng(*key).getrandbits(31)
