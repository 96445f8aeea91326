"""The exceptions that mean something to whoever catches them."""


class UserError(Exception):
    """Bad usage, bad input or a missing prerequisite. The command prints it and exits with 3."""


class Mistake(UserError):
    """What is wrong, and where: a path of keys such as `cells[3].verdict`."""

    def __init__(self, cause: str, place: str = "", word: object = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.place = place
        #: Text that is likely to stand on the faulty line.
        self.word = word

    def within(self, step: str) -> "Mistake":
        dot = "" if self.place[:1] in ("", "[") else "."
        return Mistake(self.cause, f"{step}{dot}{self.place}", self.word)

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}" if self.place else self.cause


class Unavailable(Exception):
    """The cell cannot run here, which says nothing about UCX."""


class Corrupt(Exception):
    """Wrong bytes arrived."""
