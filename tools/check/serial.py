"""Arithmetic on numbers that wrap (§2)."""


def distance(a: int, b: int, bits: int = 16) -> int:
    """How far `a` lies after `b`; negative if it lies before."""
    half = 1 << bits - 1
    return (a - b + half) % (2 * half) - half


def wrap(number: int, bits: int = 16) -> int:
    return number % (1 << bits)


class Counter:
    """Gives the 16-bit numbers of one sequence their place on a line that does not wrap."""

    def __init__(self) -> None:
        self.highest: int | None = None

    def place(self, number: int) -> int:
        return number if self.highest is None else self.highest + distance(number, self.highest)

    def advance(self, number: int) -> int:
        place = self.place(number)
        self.highest = place if self.highest is None else max(place, self.highest)
        return place
