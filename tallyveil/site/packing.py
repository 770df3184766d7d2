"""A site's data, as scripts that each hand one value to `loaded`. A page on a disk may load nothing else.

Arrays are areas by values. A file has those of one chunk of areas, so a view loads little, however large the release.
"""

import base64
import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A number is stored in the first of these types that holds all of its array, by JavaScript's names.
TYPES = {"Uint8": "u1", "Uint16": "<u2", "Float32": "<f4", "Float64": "<f8"}


def write_data(site: Path, name: str, value: object) -> None:
    (path := site / "data" / f"{name}.js").parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'loaded("{name}",{json.dumps(value, separators=(",", ":"))})', encoding="ascii")


def packed(data: bytes, effort: int = 1) -> str:
    return base64.b64encode(zlib.compress(data, effort)).decode()


def _narrowed(array: NDArray[Any]) -> tuple[str, str]:
    blank = np.isnan(array)
    with np.errstate(invalid="ignore", over="ignore"):
        forms = ((name, array.astype(kind)) for name, kind in TYPES.items())
        name, narrow = next(form for form in forms if ((form[1] == array) | blank & np.isnan(form[1])).all())
    return name, packed(narrow.tobytes())


@dataclass
class Chunks:
    """Takes arrays of consecutive areas, and writes each `step` of them as the file `name`-NUMBER."""

    site: Path
    name: str
    step: int
    _held: list[NDArray[Any]] = field(default_factory=list)
    _written: int = 0

    def add(self, *arrays: NDArray[Any]) -> None:
        self._held = (
            [np.concatenate(pair) for pair in zip(self._held, arrays, strict=True)] if self._held else [*arrays]
        )
        while len(self._held[0]) >= self.step:
            self.flush()

    def flush(self) -> None:
        """Write one more file, if any areas are held."""
        if self._held and len(self._held[0]):
            write_data(self.site, f"{self.name}-{self._written}", [_narrowed(each[: self.step]) for each in self._held])
            self._held, self._written = [each[self.step :] for each in self._held], self._written + 1
