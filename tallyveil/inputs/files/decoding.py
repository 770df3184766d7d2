"""Bytes as pieces of text that end at a line end, in any of the encodings that offices use.

A byte-order mark or a pattern of zero bytes settles UTF-16. Otherwise each piece is UTF-8 if it can be, and
Windows-1252 (which covers Latin-1) if not. All pieces must agree, so the choice needs no first pass. A
statistical guess is not used: a few place names cannot tell one code page from another.
"""

import codecs
import io
import re
from collections.abc import Generator

from tallyveil.errors import UnreadableFile
from tallyveil.inputs.files.packing import Stored

MAX_LINE = 1 << 20
PIECE = 4 << 20

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UNDECODED = re.compile("[\udc80-\udcff]")
# Windows-1252 text almost never spells these by accident: Latin letters, punctuation, or a foreign word.
_REAL_UTF8 = re.compile("[\u00a0-\u017f\u2010-\u2027]|[\u0180-\ud7ff]{2}")
_LETTER = "a-z\u00e0-\u00f6\u00f8-\u00ff"
_OTHER_CODE_PAGE = re.compile(
    "\ufffd"  # an unassigned byte
    "|[\u00c0-\u00ff]{5}"  # a whole word of accented letters: Cyrillic, Greek
    # A sign inside a word, or at its start: DOS, Mac, and the Polish, Slovak and Romanian of Windows-1250.
    f"|(?<=[A-Z{_LETTER}])[\u201a\u0192\u2020\u2021\u02c6\u2030\u00a1-\u00a5\u00b3\u00b9\u00be\u00bf](?=[{_LETTER}])"
    f"|(?<=[{_LETTER}])\u00ba(?=[{_LETTER}])|[\u00a3\u00af\u00bc](?=[{_LETTER}]{{2}})"
    f"|(?<=[{_LETTER}])\u0178"  # a capital after a small letter
    "|\u00f8\u00ed|\u00ec\u00f8|[\u00e1\u00ed]\u00f8"  # Czech letters, in pairs that no Western word has
)
_SAVE_AS_UTF8 = 'Save it again as UTF-8 (in Excel, "CSV UTF-8").'


def pieces(stored: Stored, size: int) -> Generator[str, None, None]:
    """The text in pieces of about `size`. Every line, the last too, ends in one "\\n"."""
    start = stored.start(4096)
    encoding = _wide_encoding(start) or "utf-8-sig"
    utf8 = True if start.startswith(codecs.BOM_UTF8) else None
    errors = "surrogateescape" if encoding == "utf-8-sig" else "strict"
    line = 1
    with stored.open() as stream, io.TextIOWrapper(stream, encoding, errors) as text:
        while piece := _next_piece(stored.name, text, size):
            _check_lines(stored.name, piece, line)
            if encoding == "utf-8-sig" and not piece.isascii():
                piece, utf8 = _settle(stored.name, piece, line, utf8)
            yield piece
            line += piece.count("\n")


def _wide_encoding(start: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 8 and min(even, odd) < max(even, odd) / 10:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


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


def _settle(file: str, piece: str, line: int, utf8: bool | None) -> tuple[str, bool]:
    """The piece decoded for good, and whether it was UTF-8. `utf8` is what earlier pieces showed."""
    undecoded = _UNDECODED.search(piece)
    if not undecoded and utf8 is not False:
        return piece, True
    real = _REAL_UTF8.search(piece)
    clash = real if utf8 is False else undecoded
    if clash and (utf8 or real):
        raise UnreadableFile(
            f"{_place(file, piece, line, clash.start())}: the file mixes UTF-8 with another encoding. {_SAVE_AS_UTF8}"
        )
    piece = piece.encode("utf-8", "surrogateescape").decode("cp1252", "replace")
    if odd := _OTHER_CODE_PAGE.search(piece):
        raise UnreadableFile(
            f"{_place(file, piece, line, odd.start())}: the text is not UTF-8, UTF-16, Latin-1 or "
            f"Windows-1252. {_SAVE_AS_UTF8}"
        )
    return piece, False


def _place(file: str, piece: str, first_line: int, at: int) -> str:
    line = first_line + piece.count("\n", 0, at)
    return f"{file}, line {line}"
