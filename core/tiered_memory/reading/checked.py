"""Any reader, with its answers checked, its failures named, and its latest readings kept."""

from collections.abc import Mapping
from functools import partial
from typing import Final

from tiered_memory.arguments import Check
from tiered_memory.errors import InvalidInputError, blaming
from tiered_memory.reading.reader import Comparison, Needs, Reader, Reading
from tiered_memory.reading.trained import TrainedReader
from tiered_memory.threads import Latest, unforked

_READINGS: Final = 256
_MOST_DAYS: Final = 100_000
_blamed: Final = partial(blaming, "The reader", "Its methods must return what `Reader` describes.")
_reading: Final = Check[Reading](Reading)


class CheckedReader:
    """A message is read before the model replies, and that reading is used again when the turn is stored."""

    def __init__(self, reader: Reader | None) -> None:
        if reader is not None and (isinstance(reader, type) or not isinstance(reader, Reader)):
            raise InvalidInputError(
                "reader must be an object with the methods read, compare, concerns, needs and subjects, "
                f"such as a subclass of TrainedReader, not {type(reader).__name__}."
            )
        self.is_ours, self._reader = reader is None, reader or TrainedReader()
        self._readings = Latest[Reading](_READINGS)

    def read(self, message: str, before: str) -> Reading:
        return self._readings.kept((message, before), lambda: self._read(message, before))

    def compare(self, earlier: str, later: str) -> Comparison:
        with unforked, _blamed():
            return Comparison(*map(float, self._reader.compare(earlier, later)))

    def concerns(self, topic: str, text: str) -> float:
        with unforked, _blamed():
            return float(self._reader.concerns(topic, text))

    def needs(self, request: str) -> Needs:
        with unforked, _blamed():
            return Needs(*self._reader.needs(request))

    def subjects(self, note: str) -> Mapping[str, float]:
        with unforked, _blamed():
            return {subject: float(chance) for subject, chance in self._reader.subjects(note).items()}

    def _read(self, message: str, before: str) -> Reading:
        with unforked, _blamed():
            given, done = tuple(self._reader.read(message, before)), 0
            for said in (reading := tuple(sorted(_reading("read", given)))):
                if not done <= said.start < said.end <= len(message):
                    raise ValueError("a statement lies outside its message, or overlaps another")
                if not (0 <= said.confidence <= 1 and 0 <= (said.days or 0) <= _MOST_DAYS):
                    raise ValueError("a statement's confidence or its days are out of range")
                done = said.end
            return reading
