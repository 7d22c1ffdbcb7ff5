"""Text from a pipe, which gives it only once, and which on Windows has no path."""

from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class Piped:
    """What came through a pipe, to be read as often as a file."""

    name: str
    suffix: str
    content: bytes

    def read_bytes(self) -> bytes:
        return self.content

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        """For a report's script, whose reader must fill in a path."""
        return "..."
