"""Bytes as text, and text as whole lines.

Unicode is read as Unicode. Other text is in the code page that the user names, or else in Windows-1252 if
charset-normalizer finds that plausible. It is offered no other, because a few place names cannot tell one from another.
"""

import codecs
import io
import math
import re
from bisect import bisect
from collections.abc import Generator, Sequence
from typing import NamedTuple

from charset_normalizer import CharsetMatch, from_bytes

from tallyveil.errors import ConfigError, UnreadableFile
from tallyveil.readers.packing import Stored

MAX_LINE = 1 << 20
PIECE = 4 << 20
# Gives each byte the character of the same number, so that bytes can pass through a reader of text unchanged.
TRANSPARENT = "ISO-8859-1"
WESTERN = "Windows-1252"

_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
# Text is not Western if this share of it is odd, or if it has UTF-8's byte order mark or accented letters.
_ODD, _UTF8 = 0.2, re.compile(b"\xef\xbb\xbf|\xc3[\x80-\xbf]")
_FIX = (
    'Save it again as UTF-8 (in Excel, "CSV UTF-8"). A configuration can name its encoding instead, such as "gbk" or '
    '"cp1250": as input.encoding for a release, and as encoding for a survey. `tallyveil init` has --encoding.'
)


class Decoded(NamedTuple):
    """`guessed` names the code page in which the text was read, where it was not Unicode and none was given."""

    text: str
    guessed: str | None


def read_as(data: bytes, encodings: Sequence[str]) -> CharsetMatch | None:
    """The bytes in whichever of the `encodings` they are valid in, and in UTF-8 for choice."""
    pages = [codecs.lookup(name).name for name in encodings]
    readings = from_bytes(data, cp_isolation=pages, threshold=math.inf, preemptive_behaviour=False)
    return min(readings, key=lambda reading: reading.encoding != "utf_8", default=None)


def decode(raw: str, encoding: str | None, file: str, line: int | None = None) -> Decoded:
    """The text of bytes that were read as TRANSPARENT. `line` is where they start, in a file that has lines."""
    data = raw.encode(TRANSPARENT)
    if decoded := _decoded(data, encoding):
        return decoded
    lines = data.split(b"\n")
    readable = bisect(range(len(lines)), False, key=lambda at: not _decoded(b"\n".join(lines[: at + 1]), encoding))
    place = file if line is None else f"{file}, line {line + readable}"
    raise UnreadableFile(f"{place}: the text is not UTF-8, UTF-16 or {encoding or WESTERN}, or mixes them. {_FIX}")


def _decoded(data: bytes, encoding: str | None) -> Decoded | None:
    found = read_as(data, ["utf_8", encoding or WESTERN])
    if found and (encoding or found.encoding == "utf_8"):
        return Decoded(str(found), None)
    return Decoded(str(found), WESTERN) if found and found.chaos < _ODD and not _UTF8.search(data) else None


def pieces(stored: Stored, size: int, encoding: str | None, first_line: int = 1) -> Generator[Decoded, None, None]:
    """The text in pieces of about `size`, from `first_line` on. Every line, the last too, ends in one "\\n"."""
    start = stored.start(4096)
    # Only UTF-16 and UTF-32 have zero bytes, and only they cannot be cut into lines before they are decoded.
    found = read_as(start[: len(start) // 2 * 2], _WIDE) if b"\0" in start else None
    wide = found.encoding if found and (found.bom or found.chaos < _ODD) else None
    line = 1
    with stored.open() as stream, io.TextIOWrapper(stream, wide or TRANSPARENT) as lines:
        while piece := _next_piece(stored.name, lines, size):
            _check_lines(stored.name, piece, line)
            text, guessed = (piece, None) if wide else decode(piece, encoding, stored.name, line)
            text = text.removeprefix("\ufeff") if line == 1 else text
            yield Decoded(text.split("\n", max(first_line - line, 0))[-1], guessed)
            line += piece.count("\n")


def _next_piece(file: str, text: io.TextIOWrapper, size: int) -> str:
    try:
        piece = text.read(size) + text.readline(MAX_LINE + 1)
    except UnicodeDecodeError:
        raise UnreadableFile(f"{file} is UTF-16 text that is cut short or damaged. Copy it again.") from None
    if not piece.endswith("\n"):
        piece = piece.removesuffix("\x1a")  # The end-of-file mark of DOS.
    return piece + "\n" if piece and not piece.endswith("\n") else piece


def _check_lines(file: str, piece: str, line: int) -> None:
    if (at := piece.find("\0")) >= 0:
        raise UnreadableFile(
            f"{_place(file, piece, line, at)}: there is a zero byte, so the file is damaged or is not text. "
            "Save it again as CSV, xlsx or Parquet."
        )
    at = 0
    while at < len(piece):
        end = piece.rfind("\n", at, at + MAX_LINE + 1)
        if end < 0:
            raise UnreadableFile(
                f"{_place(file, piece, line, at)}: the line is longer than {MAX_LINE:,} characters. "
                "Save the table with one row a line."
            )
        at = end + 1


def _place(file: str, piece: str, first_line: int, at: int) -> str:
    line = first_line + piece.count("\n", 0, at)
    return f"{file}, line {line}"


def check_encoding(key: str, name: str | None) -> None:
    """Refuse all but Unicode and the code pages that keep ASCII, by which lines and delimiters are found."""
    if name is None:
        return
    plain = b"\\u0041 \x1b$B" + bytes(range(1, 128)).replace(b"\\", b"")  # Escapes can leave ASCII.
    try:
        usable = codecs.lookup(name).name.startswith(("utf-8", "utf-16", "utf-32")) or (
            str(read_as(plain, [name])) == plain.decode()
        )
    except (LookupError, ValueError):
        usable = False
    if not usable:
        raise ConfigError(
            f'{key}: "{name}" is not an encoding that can be read. Name one such as "cp1250", "cp1251", "gbk" or '
            '"shift_jis", or save the files as UTF-8 and remove the key.'
        )
