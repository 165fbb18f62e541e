"""The ways in which a case ends early."""


class Failure(Exception):
    """The device broke the specification."""

    def __init__(self, expected: str, seen: object = "none") -> None:
        super().__init__(f"expected {expected}; saw {seen}")


class Absent(Failure):
    """What was awaited did not come."""

    def __init__(self, expected: str, seconds: float) -> None:
        super().__init__(expected, f"none in {seconds:g} s")


class Unsupported(Exception):
    """The device lacks an optional feature, and so is not bound by the case."""


class NotRun(Exception):
    """The case binds the device, but could not be carried out."""


class Disturbed(NotRun):
    """Too slow a moment spoiled a measurement. Another attempt may do."""


def require(condition: object, expected: str, seen: object = "none") -> None:
    if not condition:
        raise Failure(expected, seen)


def equal(what: str, seen: object, expected: object) -> None:
    if seen != expected:
        raise Failure(f"{what} {_brief(expected)}", _brief(seen))


def between(what: str, seen: float, least: float, most: float) -> None:
    require(least <= seen <= most, f"{what} from {least:.4g} to {most:.4g}", f"{seen:.4g}")


def _brief(value: object) -> str:
    if isinstance(value, bytes):
        return (
            value.hex()
            if len(value) <= 32
            else f"{value[:16].hex()}..{value[-8:].hex()} ({len(value)} bytes)"
        )
    return repr(value) if isinstance(value, (list, tuple)) else str(value)
