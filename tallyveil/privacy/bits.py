"""Random bits: AES-256 in counter mode, under a key that is never stored."""

import hashlib
import json
import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import DTypeLike, NDArray

_ZEROS = memoryview(bytes(1 << 18))


class RandomBits:
    """One stream. Without a seed the operating system keys each stream afresh, so no two are related.

    A seed makes the stream a function of the seed and `label`, which gives no privacy.
    """

    def __init__(self, seed: int | None = None, label: Sequence[str | int] = ()) -> None:
        if seed is None:
            key = secrets.token_bytes(32)
        else:
            key = hashlib.sha256(json.dumps([seed, *label]).encode()).digest()
        self._cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()

    def words(self, count: int, dtype: DTypeLike) -> NDArray[Any]:
        """Uniform unsigned integers, such as "<u2" or "<u8"."""
        size = count * np.dtype(dtype).itemsize
        buffer = np.empty(size + 15, np.uint8)  # the cipher asks for a block of slack
        for start in range(0, size, len(_ZEROS)):
            self._cipher.update_into(_ZEROS[: size - start], buffer[start:].data)
        return buffer[:size].view(dtype)

    def integer(self, bits: int) -> int:
        """A uniform integer below 2 ** bits."""
        return int.from_bytes(self._cipher.update(bytes((bits + 7) // 8)), "little") >> (-bits % 8)

    def below(self, limit: int) -> int:
        """A uniform integer below `limit`."""
        while (value := self.integer(limit.bit_length())) >= limit:
            pass
        return value
