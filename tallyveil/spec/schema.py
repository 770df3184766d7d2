"""The configuration language: every key, its type and its default. `docs/configuration.md` explains them."""

from collections.abc import Callable, Iterable
from datetime import date
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from typing import Annotated, Final, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, PlainValidator, WrapValidator

from tallyveil.spec.ranges import label_range

LONGEST_RUN = 10_000


def exact(value: object) -> Fraction:
    """A number as written, with no binary rounding: 0.1 is one tenth."""
    try:
        if isinstance(value, bool) or not isinstance(value, int | float | str | Decimal | Fraction):
            raise ValueError
        if "/" not in str(value) and abs(Decimal(str(value)).adjusted()) > 300:
            raise ValueError
        return Fraction(str(value).replace(" ", ""))
    except (ValueError, ArithmeticError):
        raise ValueError('must be a number, or a fraction in quotes such as "1/3"') from None


def _code(value: object) -> object:
    return str(value) if isinstance(value, int | Decimal | date) and not isinstance(value, bool) else value


def _labels(value: object) -> object:
    if isinstance(value, dict):
        raise ValueError('give a list in the order of `values`, such as ["Female", "Male"]')
    return value


def _book(value: object) -> object:
    return {"file": value} if isinstance(value, str) else value


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _numbers(value: object, validate: Callable[[object], object]) -> object:
    try:
        return validate(value)
    except ValueError:
        raise ValueError('give "codes", or the number or range of each code, as in { 1 = 0, 9 = "8+" }') from None


def _bounds(value: object, validate: Callable[[object], object]) -> object:
    try:
        return validate(value)
    except ValueError:
        raise ValueError("give the least and the greatest value as whole numbers, as in [0, 1_000_000]") from None


def _spelt_out(value: object) -> list[object]:
    """A list, with the numbers of each run such as `{ from = 0, to = 85, step = 5 }` in its place."""
    items: list[object] = []
    for item in value if isinstance(value, Iterable) and not isinstance(value, str | dict) else [value]:
        if not isinstance(item, dict):
            items.append(item)
            continue
        first, last, step = numbers = item.get("from"), item.get("to"), item.get("step", 1)
        if item.keys() - {"from", "to", "step"} or any(type(number) is not int for number in numbers):
            raise ValueError("a run of whole numbers is written { from = 0, to = 85, step = 5 }")
        if not 0 <= last - first < step * LONGEST_RUN or (last - first) % step:  # type: ignore[operator]
            raise ValueError(f"a run must rise to its `to` in whole steps, and have at most {LONGEST_RUN:,} numbers")
        items += range(first, last + 1, step)  # type: ignore[arg-type, operator]
    return items


def _starts(value: object) -> list[object]:
    """Each band's first value, where bands may also be written as tables print them: "0-14", "15-64", "65+"."""
    items = _spelt_out(value)
    if all(not isinstance(item, str) or item.lstrip("-").isdecimal() for item in items):
        return items
    spans = [span for item in items if (span := label_range(str(item)))]
    if len(spans) < len(items) or spans[-1][1] is not None or any(a[1] != (b[0] or 0) - 1 for a, b in pairwise(spans)):
        raise ValueError(
            "give each band's first value, as in [0, 15, 65], or bands with no gap or overlap of which the last is "
            'open, as in ["0-14", "15-64", "65+"]. `maximum` ends the last'
        )
    return [int(low or 0) for low, _ in spans]


Exact = Annotated[Fraction, PlainValidator(exact), PlainSerializer(str)]
Code = Annotated[str, BeforeValidator(_code), Field(min_length=1)]
Codes = Annotated[list[Code], BeforeValidator(_listed), Field(min_length=1)]
Values = Annotated[list[Code], BeforeValidator(_spelt_out), Field(min_length=1)]
Day = Annotated[str, BeforeValidator(lambda value: value.isoformat() if isinstance(value, date) else _code(value))]
Name = Annotated[str, Field(pattern=r"^[^\W\d]\w*$", max_length=60)]
Where = dict[str, Codes]
Shares = dict[str, Exact]
Count = Annotated[int, Field(ge=0, le=10**9, strict=True)]
Base = Annotated[int, Field(ge=1, le=10**9, strict=True)]
Bands = Annotated[list[int], BeforeValidator(_starts), Field(min_length=1, max_length=LONGEST_RUN)]
Flag = Annotated[bool, Field(strict=True)]
Width = Annotated[int, Field(ge=1, le=60, strict=True)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class LevelSection(Section):
    name: Name
    column: str | None = None
    width: Width | None = None
    prefix: Width | None = None
    within_parent: bool = False


class GeographySection(Section):
    root: Name = "nation"
    root_id: Code = "all"
    code: str | None = None
    digits_only: bool = False
    levels: Annotated[list[LevelSection], Field(min_length=1, max_length=12)]
    cut_by: Codes | None = None


class CodeBookSection(Section):
    """A file of codes and labels, and its columns. `label` is optional unless it is named."""

    file: str
    code: str = "code"
    label: str | None = None


class AttributeSection(Section):
    """`values_from` is replaced by its `values` and `labels` when a configuration is loaded."""

    column: str | None = None
    values: Values | None = None
    values_from: Annotated[CodeBookSection | None, BeforeValidator(_book)] = None
    labels: Annotated[Codes | None, BeforeValidator(_labels)] = None
    numbers: Annotated[Literal["codes"] | dict[Code, Code] | None, WrapValidator(_numbers)] = None
    bands: Bands | None = None
    amount: Annotated[tuple[int, int], WrapValidator(_bounds)] | None = None
    decimal: Literal[".", ","] | None = None
    maximum: int | None = None
    unknown: Annotated[Values, PlainSerializer(lambda codes: codes if codes[1:] else codes[0])] | None = None
    age_on: Day | None = None
    date_format: str | None = None
    from_data: Flag | None = None


class RecodeSection(Section):
    of: str
    groups: Annotated[dict[str, Codes], Field(min_length=1)] | None = None
    bands: Bands | None = None
    column: str | None = None


class UniverseBudgetSection(Section):
    rho: Exact | None = None
    epsilon: Exact | None = None
    levels: Shares | None = None
    queries: Shares | None = None
    queries_at: dict[str, Shares] = {}


class UniverseSection(Section):
    attributes: dict[Name, AttributeSection] = {}
    recodes: dict[Name, RecodeSection] = {}
    structural_zeros: list[Where] = []
    rounding_order: list[str] | None = None
    totals_first: list[str] | None = None
    keep_spread: list[str] | None = None
    budget: UniverseBudgetSection = UniverseBudgetSection()


class PersonsSection(UniverseSection):
    invariant_total: str | None = None
    measure: Literal["cells", "tables"] | None = None


class HouseholdAttributeSection(AttributeSection):
    """One that is `implied` was added for a table of persons by their household, and not by a user."""

    members: Where | None = None
    member: Where | None = None
    of: str | None = None
    implied: Flag | None = None


# The second edition gives each query of households the noise of its own sensitivity, and adds the queries that
# determine the tables of persons by their household. A charge from before it has none, and keeps its noise and queries.
EDITION = 2


class HouseholdsSection(UniverseSection):
    """Tallyveil sets `edition`, and never a user. Only an extension may leave out the `id`."""

    attributes: dict[Name, HouseholdAttributeSection] = {}  # type: ignore[assignment]
    id: str | Annotated[list[Code], Field(min_length=1, max_length=12)] = ""
    id_repeats: Flag = False
    outside: Annotated[Where, Field(min_length=1)] | None = None
    max_size: Annotated[int, Field(ge=1, le=10**9, strict=True)] | None = None
    edition: Literal[2] | None = None

    @property
    def key(self) -> tuple[str, ...]:
        """The columns that together name a household."""
        return tuple(self.id) if isinstance(self.id, list) else (self.id,)


class ResidenceSection(Section):
    """How persons live in units."""

    attribute: str | None = None
    unit_attribute: str | None = None
    min_per_unit: Count | dict[str, Count] = 0
    max_per_unit: Count | dict[str, Count] = 99_999
    occupied: Where | None = None


class LinesSection(Section):
    label: str | None = None
    where: Where = {}
    by: list[str] = []
    table: str | None = None


STATISTICS = ("share", "ratio", "sum", "mean", "median", "quantile")


class TableSection(Section):
    title: str = ""
    universe: Literal["persons", "households", "units"] = "persons"
    prefix: Name | None = None
    where: Where = {}
    by: list[str] | None = None
    lines: list[LinesSection] | None = None
    down_to: str | None = None
    share: Annotated[str | Annotated[Where, Field(min_length=1)] | None, Field(union_mode="left_to_right")] = None
    ratio: Annotated[Where, Field(min_length=1)] | None = None
    to: Annotated[Where, Field(min_length=1)] | None = None
    per: Base | None = None
    sum: str | None = None
    mean: str | None = None
    median: str | None = None
    quantile: str | None = None
    at: Annotated[float, Field(gt=0, lt=1)] | None = None
    min_base: Base | None = None

    @property
    def statistics(self) -> dict[str, str | Where]:
        """Empty for a table of counts."""
        return {key: value for key in STATISTICS if (value := getattr(self, key)) is not None}

    @property
    def quantity(self) -> str | None:
        """The axis whose values are taken for numbers, if any."""
        return self.sum or self.mean or self.median or self.quantile


class QualitySection(Section):
    """When exports flag a value, and when they leave a share, mean or median blank."""

    unreliable_above: Annotated[float, Field(gt=0, le=1)] = 0.3
    min_base: Base = 20


class BudgetSection(Section):
    rho: Exact | None = None
    epsilon: Exact | None = None
    delta: Exact = Fraction(1, 10**10)
    mechanism: Literal["discrete_gaussian", "discrete_laplace"] = "discrete_gaussian"


class SolverSection(Section):
    name: str = "highs"
    pyomo_rounds_down_to: str | None = None


class EarlierSection(Section):
    """The release that `extends` names. It is filled in from that release's manifest, and never by a user."""

    manifest_sha256: str
    specification: "SpecificationDocument"


# In the first edition of the language, ranges, means and medians took every code for a number, and a median could
# lie in an open band. A stored specification with no `edition` is of the first, and keeps that meaning.
FIRST_LANGUAGE: Final = 1
LANGUAGE: Final = 2


class SpecificationDocument(Section):
    """What is counted, where, and at what privacy. A release's manifest carries it, fully resolved."""

    edition: Literal[1, 2] | None = None
    geography: GeographySection
    persons: PersonsSection
    households: HouseholdsSection | None = None
    units: UniverseSection | None = None
    residence: ResidenceSection = ResidenceSection()
    budget: BudgetSection = BudgetSection()
    tables: dict[Name, TableSection] = {}
    quality: QualitySection | None = None
    solver: SolverSection = SolverSection()
    earlier: EarlierSection | None = None
    # By universe, the columns of `input.keep` and `input.skip`. Their values may be somebody's id, so they stay out.
    selected_by: dict[str, list[str]] | None = None

    @property
    def by_meaning(self) -> bool:
        """Whether ranges, means and medians go by what the values stand for."""
        return self.edition == LANGUAGE

    @property
    def _universes(self) -> dict[str, UniverseSection]:
        return {name: section for name, section in self if isinstance(section, UniverseSection)}

    @property
    def attributes(self) -> dict[str, AttributeSection]:
        """The attributes of every universe, by their whole keys."""
        sections = self._universes.items()
        return {
            f"{of}.attributes.{name}": each for of, section in sections for name, each in section.attributes.items()
        }

    def with_attributes(self, changes: Callable[[str, AttributeSection], dict[str, object]]) -> Self:
        """The document with the `changes` that each attribute gets, given its whole key."""
        sections = {}
        for of, section in self._universes.items():
            attributes = {
                name: each.model_copy(update=changes(f"{of}.attributes.{name}", each))
                for name, each in section.attributes.items()
            }
            sections[of] = section.model_copy(update={"attributes": attributes})
        return self.model_copy(update=sections)


SELECTABLE = ("persons", "households", "units", "areas")
INPUTS = (*SELECTABLE, "names", "boundaries")


def span(value: object) -> tuple[int, int]:
    """The first and the last character of a column of fixed width."""
    first, _, last = str(value).replace(" ", "").partition("-")
    if not (first.isdecimal() and (last or first).isdecimal() and 1 <= int(first) <= int(last or first)):
        raise ValueError('must be a position counted from 1, such as 7, or a first and a last, such as "7-9"')
    return int(first), int(last or first)


def _of_inputs(section: object) -> object:
    if isinstance(section, dict) and not section.keys() <= set(SELECTABLE):
        raise ValueError(f"must first name the input, such as persons = {{ ... }}: one of {', '.join(SELECTABLE)}")
    return section


Span = Annotated[tuple[int, int], PlainValidator(span), PlainSerializer(lambda ends: f"{ends[0]}-{ends[1]}")]
Texts = Annotated[list[Annotated[str, BeforeValidator(_code)]], BeforeValidator(_listed), Field(min_length=1)]


class InputSection(Section):
    persons: str
    households: str | None = None
    units: str | None = None
    areas: str | None = None
    names: str | None = None
    boundaries: str | None = None
    count: str | None = None
    encoding: str | None = None
    layout: Annotated[dict[str, dict[str, Span]], BeforeValidator(_of_inputs)] = {}
    keep: Annotated[dict[str, dict[str, Texts]], BeforeValidator(_of_inputs)] = {}
    skip: Annotated[dict[str, dict[str, Texts]], BeforeValidator(_of_inputs)] = {}
    no_totals: list[str] = []
    areas_from_data: Flag = False
    count_guessed: Flag = False
    geography_guessed: Flag = False
    household_guessed: Flag = False
    rows_guessed: Flag = False
    encoding_guessed: Flag = False


class ServiceSection(Section):
    """How `tallyveil serve` releases. The two folders are all that its forms can reach."""

    releases: Annotated[str, Field(min_length=1)] = "releases"
    evaluations: Annotated[str, Field(min_length=1)] | None = None
    approval: Flag = False
    review_days: Annotated[float, Field(gt=0, le=3650, strict=True)] = 90
    estimator: str | None = None
    solver: str | None = None
    replicates: Count | None = None
    workers: Annotated[int, Field(ge=1, strict=True)] | None = None


class ScheduleSection(Section):
    cron: str
    timezone: str = "UTC"
    quiet_seconds: Count = 300


class EvaluationSection(Section):
    """`children` lets `tallyveil evaluate` count the leaves whose households have no adult."""

    children: Where = {}


class ConfigDocument(SpecificationDocument):
    """A user's file, after the preset has been merged in."""

    dataset: Annotated[str, Field(min_length=1, max_length=200, pattern=r"^\S(.*\S)?$")]
    preset: str | None = None
    extends: Annotated[str, Field(min_length=1)] | None = None
    period: Annotated[str, BeforeValidator(_code), Field(max_length=100)] = ""
    revision: Annotated[int, Field(ge=1, strict=True)] = 1
    revisions: dict[str, Annotated[int, Field(ge=1, strict=True)]] = {}
    accept: dict[str, str] = {}
    input: InputSection
    area_kinds: list[str] | None = None
    area_widths: dict[str, Width] = {}
    area_within: dict[str, str] = {}
    split_by: list[str] | None = None
    evaluation: EvaluationSection = EvaluationSection()
    service: ServiceSection = ServiceSection()
    schedule: ScheduleSection | None = None
