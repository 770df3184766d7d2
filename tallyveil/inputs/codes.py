"""From text as people save it to declared values and area codes. Each distinct text is read once."""

import re
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tallyveil.readers import fold
from tallyveil.readers.column import matching
from tallyveil.runtime.arrays import Bools, Floats, Ints
from tallyveil.spec.cells import Cube
from tallyveil.spec.domain import Axis
from tallyveil.spec.ranges import Range, closed, code_range, label_range, lies_in, number_range

BLANK, UNKNOWN = -1, -2
NUMBER = re.compile(r"[+-]?[0-9]{1,18}([.,][0-9]{1,18})?")
# "1,000" and "1.000" are one in some countries and a thousand in others.
AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(([ '][0-9]{3})+|(,[0-9]{3}){2,}|(\.[0-9]{3}){2,})")
BOTH_MARKS = re.compile(r"([+-]?[1-9][0-9]{0,2}([ ',.])[0-9]{3}(?:\2[0-9]{3}){0,4})(?!\2)[.,]([0-9]{1,18})")
IN_LABEL = re.compile(r"[0-9]{1,3}(?:[ ',.][0-9]{3})+(?![0-9])|[0-9]+(?:[.,][0-9]+)?")
# The numbers that questionnaires keep for no answer, such as 98, 999 and 888.
RESERVED_CODE = r"(?:9+[6-9]|6{2,}|7{2,}|8{2,})"
# Programs put a code in front of its label: "9. Refused", "[9] Refused", "99 Refused".
ECHO = re.compile(
    rf"^[\[(]?-?[0-9]+ ?(?:[\]).:=]|- )\s*(?=[^\s0-9])|^[\[(]?-?[0-9]+[\]).:=] |^{RESERVED_CODE} (?=[A-Z])"
)
SCIENTIFIC = re.compile(r"[+-]?[0-9]([.,][0-9]{1,18})?[Ee][+-][0-9]{1,2}")
ROUNDED = r"^[0-9]([.,][0-9]+[Ee]\+?|[Ee]\+)[0-9]+$"
ZERO_DECIMALS = r"^([0-9]+)[.,]0{1,2}$"
# A program that stores numbers in double precision keeps this many digits.
EXACT_DIGITS = 15
# What word processors make of plain punctuation.
TYPESET = {"-": "\u2010\u2011\u2013\u2014\u2212", "'": "\u2018\u2019", '"': "\u201c\u201d"}
PUNCTUATION = {ord(mark): plain for plain, marks in TYPESET.items() for mark in marks}
MISSING = r"(?i)^(na|nan|n/a|null|none|<na>|\.)$"
_TOTAL = r"(grand |sub-?)?(totals?|totale?s?|totaux|totalt|totaal|insgesamt|gesamt|summe)"
TOTAL_WORDS = rf"(?i)^(sum|all|{_TOTAL}([ :,].*)?|.*[ (]{_TOTAL}\)?):?$"


def number(text: str, below: int | None = None) -> Decimal | None:
    """The one number that a folded text can mean, given that it is `below` some bound."""
    if THOUSANDS.fullmatch(text):
        return Decimal(re.sub(r"\D", "", text))
    if found := BOTH_MARKS.fullmatch(text):
        return Decimal(f"{found[1].replace(found[2], '')}.{found[3]}")
    if SCIENTIFIC.fullmatch(text):
        return _exact(text.upper())  # folding has lost the case, and `tidy_id` has read what the case settles
    if AMBIGUOUS.fullmatch(text) and (below is None or int(re.sub(r"[.,]", "", text)) < below):
        return None
    return Decimal(text.replace(",", ".")) if NUMBER.fullmatch(text) else None


def _exact(text: str) -> Decimal | None:
    """A number in scientific notation, unless digits may be lost: a spreadsheet shows 1,234 as 1.2E+03.

    It is exact if every digit is written. So is R's way with round numbers: a small e, at most three digits, no
    zero after the point, and only where that is shorter than the plain digits.
    """
    value = Decimal(text.replace(",", "."))
    _, digits, exponent = value.as_tuple()
    is_round = "e" in text and len(digits) <= 3 and digits[-1] and len(text) <= value.adjusted()
    return value if value.adjusted() < EXACT_DIGITS and (int(exponent) <= 0 or is_round) else None


def folded(text: str) -> str:
    """The form in which values are compared."""
    return fold(text).translate(PUNCTUATION)


def read_values(axis: Axis, texts: pa.Array) -> NDArray[np.int32]:
    """Each text's position on the axis, or BLANK, or UNKNOWN."""
    # Where the column has dates of birth, a text such as 0 is no age.
    own = sorted(axis.blanks) if axis.births else range(len(axis.values))
    codes = {axis.values[at]: at for at in own}
    blank = BLANK if axis.unknown is None else axis.values.index(axis.unknown)
    codes |= {code: blank for code in axis.unknowns if axis.bands or code not in codes}
    labels = {folded(axis.labels[at]): at for at in own}
    if any(label.isdecimal() and codes.get(label, at) != at for label, at in labels.items() if label in axis.values):
        # The numbers are codes, so a file of labels is refused and not read one value off.
        labels = {label: at for label, at in labels.items() if not label.isdecimal()}
    named = labels | {folded(code): at for code, at in codes.items()}
    numbered: dict[Decimal | None, int] = {}
    for code, at in codes.items():
        numbered[number(code)] = at if numbered.get(number(code), at) == at else UNKNOWN
    numbered.pop(None, None)
    below = None if axis.maximum is None else axis.maximum + 1

    def band(low: Decimal | int, high: Decimal | int) -> int:
        if bounds := axis.amount:
            low, high = (round(min(max(end, bounds.low), bounds.high)) for end in (low, high))
        first, last = (bisect_right(axis.bands, end) - 1 for end in (low, high))
        return first if first == last >= 0 and (below is None or low < below) else UNKNOWN

    reserved = [*filter(None, map(code_range, axis.unknowns))] if axis.bands and axis.scale.by_meaning else []
    placeholders = [*filter(None, map(axis.births.days, axis.unknowns))] if axis.births else []

    def is_unstated(text: str, value: Decimal | None) -> bool:
        """Whether the text is another spelling of a number or date in `unknown`, or lies in a range there."""
        days = placeholders and axis.births and axis.births.days(text)
        if days and any(first <= days[0] and days[1] <= last for first, last in placeholders):
            return True
        if reserved and AMBIGUOUS.fullmatch(text) and re.sub("[.,]", "", text) in axis.unknowns:
            return True
        return value is not None and any(lies_in((value, value), span) for span in reserved)

    def position(written: str, text: str) -> int:
        value = number(text, below)
        if not text or is_unstated(text, value):
            return blank
        if (found := named.get(written, named.get(text, numbered.get(value)))) is not None:
            return found
        if axis.births:
            return band(*ages) if (ages := axis.births.ages(text)) else UNKNOWN
        if value is not None:
            return band(value, value)
        if axis.bands and (span := number_range(text)):
            return band(axis.bands[0] if span[0] is None else span[0], closed(span)[1])
        return UNKNOWN

    positions, slow = np.zeros(len(texts), np.int32), np.ones(len(texts), bool)
    if axis.amount:  # nearly every text may be distinct
        plain = plain_numbers(texts, axis.decimal)
        slow = np.isnan(plain)
        for first, last in map(closed, reserved):
            slow |= (float(first) <= plain) & (plain <= float(last))
        positions[~slow] = np.searchsorted(axis.bands, np.rint(plain[~slow].clip(*axis.amount)), "right") - 1
    pairs = zip(texts.filter(slow).to_pylist(), tidy(texts.filter(slow)).to_pylist(), strict=True)
    positions[slow] = [position(folded(written), folded(text)) for written, text in pairs]
    return positions


def plain_numbers(texts: pa.Array, decimal: str | None) -> Floats:
    """The numbers that are written in the usual way, given any `decimal` mark. The rest are NaN.

    Without it, 1,234 is NaN. Other records must not settle that, or one person could change everybody's value.
    """
    if decimal:
        groups = "[ ',.]".replace(decimal, "")
        is_plain = matching(
            texts, rf"^-?([0-9]{{1,18}}|[1-9][0-9]{{0,2}}({groups}[0-9]{{3}}){{1,5}})([{decimal}][0-9]+)?$"
        )
        texts = pc.replace_substring_regex(texts, groups, "")
    else:
        is_plain = matching(texts, r"^-?[0-9]{1,18}([.,][0-9]+)?$") & ~matching(texts, f"^{AMBIGUOUS.pattern}$")
    numbers: Floats = pc.if_else(is_plain, pc.replace_substring(texts, ",", "."), "nan").cast(pa.float64()).to_numpy()
    return numbers


def amounts_in(axis: Axis, texts: pa.Array, values: NDArray[np.int32]) -> Floats:
    """The numbers of the texts that were read as these `values` of an amount, before clipping. No answer is NaN."""
    numbers, answered = plain_numbers(texts, axis.decimal).copy(), (values >= 0) & (values < len(axis.bands))
    others = tidy(texts.filter(rest := np.isnan(numbers) & answered)).to_pylist()
    numbers[rest] = [np.nan if (found := number(folded(text))) is None else found for text in others]
    return np.where(answered, numbers, np.nan)


def labelled_ranges(labels: Mapping[str, str], texts: Iterable[str] = ()) -> dict[str, Range]:
    """For each code whose label holds that same number, all the numbers that it stands for.

    Words of its own beyond a unit, as in "85 ans et plus", open the range of the least or greatest of the `texts`.
    """
    plain = {code: folded(ECHO.sub("", label)) for code, label in labels.items()}
    spans, wordings = dict[str, Range](), Counter(IN_LABEL.sub("", label) for label in plain.values())
    for code, label in plain.items():
        held = [n if (n := number(t)) is not None else Decimal(re.sub(r"\D", "", t)) for t in IN_LABEL.findall(label)]
        value = number(folded(code))
        span = label_range(label) or ((min(held), max(held)) if value in held or len(held) == 2 else None)
        if span and value is not None and lies_in((value, value), span):
            spans[code] = span
        elif value is not None and span == (value + 1, None) and value in held:  # 85 for "Over 85"
            spans[code] = value, None
    numbers = [n for text in texts if (text in spans or text not in labels) and (n := number(folded(text))) is not None]
    for code, (low, high) in spans.items():
        wording = IN_LABEL.sub("", plain[code])
        is_worded = not label_range(plain[code]) and re.search(r"[+<>]|\w\W+\w", wording)
        if low == high and is_worded and wordings[wording] == 1 and numbers:
            spans[code] = (low, None) if low == max(numbers) else (None, high) if low == min(numbers) else (low, high)
    return spans


def names_value(axis: Axis, texts: pa.Array) -> Bools:
    """Which texts are a declared code or label, and do not merely fall in a band."""
    return read_values(replace(axis, bands=(), births=None, amount=None), texts) >= 0


def read_counts(texts: pa.Array) -> Ints:
    """Each text as a count, or UNKNOWN."""
    values = [number(folded(text)) for text in tidy(texts).to_pylist()]
    return np.array([UNKNOWN if v is None or v % 1 or not 0 <= v <= Cube.most_records else int(v) for v in values])


def tidy(texts: pa.Array) -> pa.Array:
    """Values as `tidy_id` gives them, and without the ".0" that a spreadsheet adds."""
    return pc.replace_substring_regex(tidy_id(texts), ZERO_DECIMALS, r"\1")


def tidy_id(texts: pa.Array) -> pa.Array:
    """Ids without stray spaces, Unicode variants or spreadsheet guards ('01, ="01"). Exact exponents become digits."""
    if pc.all(pc.ascii_is_alnum(texts)).as_py():
        return texts
    if not pc.all(pc.string_is_ascii(texts)).as_py():
        texts = pa.array([_plain(text) for text in texts.to_pylist()], pa.string())
    texts = pc.replace_substring_regex(pc.utf8_trim_whitespace(texts), r"\s+", " ")
    texts = pc.replace_substring_regex(texts, r"""^(?:="([^"]*)"|'([0-9]+))$""", r"\1\2")
    if matching(texts, r"^[0-9][0-9.,]*[Ee]\+").any():
        texts = pa.array([_written_out(text) for text in texts.to_pylist()], pa.string())
    return texts


def _written_out(text: str) -> str:
    value = _exact(text) if SCIENTIFIC.fullmatch(text or "") else None
    return str(int(value)) if value is not None and value >= 1 and not value % 1 else text


def _plain(text: str) -> str:
    """Full-width forms and the digits of any script become ASCII. Other letters keep their form."""
    letters = []
    for letter in unicodedata.normalize("NFC", text):
        if letter.isdecimal():
            letters.append(str(int(letter)))
        elif letter.isspace() or "\uff01" <= letter <= "\uff5e":
            letters.append(unicodedata.normalize("NFKC", letter))
        elif fold(letter):
            letters.append(letter)
    return "".join(letters)


def read_area_codes(
    texts: pa.Array, width: int | None, may_lose: int, digits_only: bool
) -> tuple[pa.Array, dict[str, Bools]]:
    """The codes at their declared width, and which of them break each rule.

    Only `may_lose` leading zeros are restored: a whole code that is shorter still belongs to a higher level.
    """
    if width and _all_digits(texts, width):
        return texts, {}
    codes = unpadded(texts, width, digits_only)
    malformed = np.zeros(len(codes), bool)
    if width:
        short = matching(codes, rf"^[0-9]{{{width - may_lose},{width}}}$")
        codes = pc.if_else(short, pc.utf8_lpad(codes, width, "0"), codes)
        malformed = pc.utf8_length(codes).to_numpy() != width
    if digits_only:
        malformed |= ~matching(codes, r"^[0-9]+$")
    faults = {
        "blank_area": matching(codes, "^$"),
        "scientific_code": matching(codes, ROUNDED),
        "total_row": matching(codes, TOTAL_WORDS),
    }
    return codes, faults | {"malformed_area": malformed & ~np.any(list(faults.values()), axis=0)}


def unpadded(texts: pa.Array, width: int | None, digits_only: bool) -> pa.Array:
    """Codes as text. Decimals of zero are dropped only from a column of numbers, as 7770004.00 can be a code.

    A column is one of numbers if no code has other decimals, and either they are written `.0` or they do not fit.
    """
    codes = tidy_id(texts)
    if width:
        codes = pc.replace_substring_regex(codes, rf"(?i)^[0-9]{{3}}[0-9A-Z]{{2,4}}US(.{{{width}}})$", r"\1")
    zeros, decimals = matching(codes, ZERO_DECIMALS), matching(codes, r"^[0-9]+[.,][0-9]+$")
    if not zeros.any() or (decimals & ~zeros).any():
        return codes
    misfit = width and (pc.utf8_length(codes).to_numpy()[zeros] != width).any()
    numbers = digits_only or misfit or not matching(codes, "[.,]00$").any()
    return pc.replace_substring_regex(codes, ZERO_DECIMALS, r"\1") if numbers else codes


def invents_area(written: pa.Array, codes: pa.Array, prefixes: list[int]) -> Bools:
    """Which padded codes may just as well have lost their end, so that padding would make up an area.

    Unpadded, each begins like the parent of whole codes. Padded, they are all that their largest area has.
    """
    if codes.equals(written):
        return np.zeros(len(codes), bool)
    plain = tidy(written)
    padded = pc.less(pc.utf8_length(plain), pc.utf8_length(codes)).to_numpy(zero_copy_only=False)
    if len(prefixes) < 2 or not padded.any():
        return np.zeros(len(codes), bool)
    parents = pc.utf8_slice_codeunits(codes.filter(~padded), 0, prefixes[-2])
    doubtful = padded & pc.is_in(pc.utf8_slice_codeunits(plain, 0, prefixes[-2]), parents).to_numpy(
        zero_copy_only=False
    )
    largest = pc.utf8_slice_codeunits(codes, 0, prefixes[0]).dictionary_encode().indices.to_numpy()
    sizes = np.bincount(largest)
    # With two levels the parents are so few that a real area's codes can all begin like one.
    suspect = (np.bincount(largest, doubtful) == sizes) & (len(prefixes) > 2 or padded.sum() == 1)
    invented: Bools = suspect[largest]
    return invented


def blank_missing(texts: pa.Array) -> pa.Array:
    """Among codes that are numbers, R's NA and its like are blanks. Among names, NA may be Naples."""
    codes = tidy_id(texts)
    missing, numeric = matching(codes, MISSING), matching(codes, r"^[0-9]+([.,][0-9]+)?$")
    settled = numeric.any() and (missing | numeric | matching(codes, "^$")).all()
    return pc.if_else(missing, "", codes) if settled else codes


def _all_digits(texts: pa.Array, width: int) -> bool:
    return bool(pc.all(pc.and_(pc.ascii_is_decimal(texts), pc.equal(pc.binary_length(texts), width))).as_py())
