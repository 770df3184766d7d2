"""What Tallyveil notices before it spends or publishes. Each finding is a note, or it stops the release.

There is nothing in between, since nobody reads a warning in time. `docs/findings.md` explains each name.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

# Stands for the reason where a message shows how to accept a finding.
REASON = "WHY"


class Stop(Enum):
    """Stops a release before its charge, unless `[accept]` gives its name and a reason. The value is for the report."""

    # What would be published exactly, or with less protection than is stated.
    units_match_persons = "The units, which are exact, match the number of persons in nearly every area."
    kind_is_a_count = "A kind of area, which is published as it is written, looks like a count."
    names_of_inhabited_areas = "The names of areas cover only those that are inhabited."
    boundaries_of_inhabited_areas = "The boundaries of areas cover only those that are inhabited."
    changed_invariants = "The exact figures differ from the last revision's, so the two can be subtracted."
    weights = "The counts look like survey weights."
    household_attribute = "The members of a household always share an attribute that is measured as a person's."
    selected_by_attribute = "Rows are selected by an attribute, so exact figures or whole households follow from it."
    # What would spend more than is stated.
    second_charge = "This period and revision were measured before, in another way."
    same_people = "Another data set has the same number of people in most areas."
    ledger_behind = "Published releases have charges that the ledger lacks."
    # What would be published wrong.
    unmeasured_attribute = "The microdata have an attribute that nothing measures, and its values there are arbitrary."
    unsettled_ties = "Larger areas may have been given tables that leave smaller ones far from their measurements."
    rows_of_totals = "Some rows look like totals of the others."
    rows_of_nobody = "Some rows say nothing of a person, and are counted as people."
    file_twice = "One file of the input has the same records as another."
    kind_in_two_areas = "A code of a kind of area lies in two larger areas, and is published as one area."
    guessed_encoding = "Published names or codes were read in a code page that was guessed."
    missing_counted = "A code that the file declares missing is counted as a number."
    labelled_code = "A code that the file labels as something else is counted as a number."
    no_maximum = "An open band with no maximum holds numbers so large that they may be codes."
    code_as_amount = "A number that is counted as an amount looks like a code for no answer."
    amount_too_coarse = "Most amounts are too small for their bands to tell apart."
    household_id_spellings = "Some households' ids differ only in case or leading zeros."
    household_id_digits = "The households' ids look as if they had been rounded."
    household_id_placeholder = "One household id looks as if it stood for no household."
    household_id_partial = "A further column seems to tell apart households that have one id."
    stated_once = "An attribute of persons is given for just one member of each household."
    households_of_one = "Every household has one member."


class Note(Enum):
    """Worth knowing, and no reason to stop."""

    rows_read = auto()
    count_by_name = auto()
    codes_rewritten = auto()
    code_page = auto()
    missing_listed = auto()
    columns_left_out = auto()
    large_household = auto()
    persons_contradict_units = auto()
    untied_attribute = auto()
    tables_left_out = auto()
    first_edition = auto()
    names_incomplete = auto()
    boundaries_incomplete = auto()
    published_exactly = auto()
    weak_protection = auto()
    new_ledger = auto()
    ledger_damaged = auto()
    already_charged = auto()
    only_seeded = auto()
    little_space = auto()
    accepted = auto()
    needless_acceptance = auto()
    # Surveys.
    untranslated_texts = auto()
    unfinished_line = auto()
    no_fingerprint = auto()
    no_report_id = auto()
    totals_left_out = auto()
    reports_misfit = auto()
    not_estimated = auto()


@dataclass(frozen=True)
class Finding:
    """Unless it is `public`, a finding depends on the records: only a terminal, or a file in the workspace, may get it.

    Its `text` names columns, lines and public areas, and quotes no record.
    """

    kind: Stop | Note
    text: str
    public: bool = False

    @property
    def stops(self) -> bool:
        return isinstance(self.kind, Stop)

    def __str__(self) -> str:
        return f"{'Stop' if self.stops else 'Note'} ({self.kind.name}): {self.text}"


Tell = Callable[[Finding], None]


def unaccepted(findings: Iterable[Finding], accepted: Container[str]) -> list[Finding]:
    """Those that stop a release which lets the names `accepted` through."""
    return [finding for finding in findings if finding.stops and finding.kind.name not in accepted]


def some(texts: Sequence[str], most: int = 10) -> str:
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")
