"""Tables as SDMX-CSV 2.0, with their dataflows, structures and code lists in one SDMX-ML 2.1 message."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from tallyveil.errors import ConfigError
from tallyveil.outputs.seeded import NOT_PRIVATE
from tallyveil.published.cubes import AreaCodes, one_line
from tallyveil.published.delimited import export_folder
from tallyveil.published.figures import (
    APPROXIMATE,
    BLANK,
    FLAGS,
    UNASSESSED,
    UNBOUNDED,
    UNRELIABLE,
    Figures,
    figures_of,
)
from tallyveil.published.tables import Selection
from tallyveil.spec.dimensions import Dimension, distinct

AGENCY, VERSION, CONCEPTS = "TALLYVEIL", "1.0", "CONCEPTS"
NAMESPACES = {
    f"xmlns:{part[:3]}": f"http://www.sdmx.org/resources/sdmxml/schemas/v2_1/{part}"
    for part in ("message", "structure", "common")
}
# The periods that SDMX knows: a year, a half, a quarter, a month or a day.
TIME = re.compile(r"[0-9]{4}(-S[12]|-Q[1-4]|-(0[1-9]|1[0-2])(-(0[1-9]|[12][0-9]|3[01]))?)?")
STANDARD = {
    "REF_AREA": "Area",
    "TIME_PERIOD": "Period",
    "OBS_VALUE": "Value",
    "OBS_STATUS": "Observation status",
    "LOWER_BOUND": "Low end of the interval",
    "UPPER_BOUND": "High end of the interval",
    "WARNING": "Warning",
}
# An observation has one status: the first of these that applies. The codes are those of SDMX's own list.
STATUS = {BLANK: "Q", UNBOUNDED: "O", UNRELIABLE: "U", APPROXIMATE: "E", UNASSESSED: ""}
STATUS_NAMES = {"A": "Normal value", "E": "Approximate", "U": "Low reliability", "Q": "Suppressed: base too small"}
UNBOUNDED_NAME = {"O": "Missing value: in the open band"}


def export_sdmx(selection: Selection, out: Path, agency: str = AGENCY) -> None:
    if not re.fullmatch(r"[A-Za-z][\w-]*(\.[A-Za-z][\w-]*)*", agency, re.ASCII):
        raise ConfigError(f'"{agency}" is no SDMX agency id. Use letters, digits, _ and -, starting with a letter.')
    codes, structures = AreaCodes(selection), Structures(selection, agency)
    areas = selection.areas(max(selection.tables, key=lambda table: table.depth))
    area_list = structures.code_list("AREA", "Areas", map(_code, codes.codes(areas)), codes.labels(areas))
    for code, level in zip(area_list.iter("str:Code"), areas["level"].to_pylist(), strict=True):
        _text(code, "Description", level)
    statuses = STATUS_NAMES | (UNBOUNDED_NAME if any(each.may_be_unbounded for each in figures_of(selection)) else {})
    structures.code_list("OBS_STATUS", STANDARD["OBS_STATUS"], statuses, statuses.values())
    with export_folder(selection, out) as folder:
        flows = distinct(_name(table.name) for table in selection.tables)
        for figures, flow in zip(figures_of(selection), flows, strict=True):
            dimensions = selection.layout(figures.table).dimensions
            taken = [*STANDARD, "STRUCTURE", "STRUCTURE_ID", "STRUCTURE_NAME", "ACTION", "SERIES_KEY", "OBS_KEY"]
            named = dict(zip(distinct((_name(each.name) for each in dimensions), taken), dimensions, strict=True))
            structures.add(figures, flow, named)
            _write_data(figures, f"{agency}:{flow}({VERSION})", named, codes, folder / f"{figures.table.name}.csv")
        structures.write(folder / "structure.xml")


def _code(text: str) -> str:
    """The text as an SDMX id. Each byte of another character becomes $ and two hex digits, so codes stay distinct."""
    return re.sub(r"^-|[^A-Za-z0-9_-]", lambda found: "".join(f"${byte:02X}" for byte in found[0].encode()), text)


def _name(text: str) -> str:
    """The text as the id of a component, which is narrower than that of a code."""
    return re.sub(r"^(?![A-Z])", "X", _code(text).replace("$", "_").upper())


def _period(selection: Selection) -> str | None:
    return period if TIME.fullmatch(period := selection.release.manifest.period) else None


def _write_data(figures: Figures, flow: str, dimensions: Mapping[str, Dimension], codes: AreaCodes, path: Path) -> None:
    """Write a table's observations. Every text among them is an SDMX id, so none can run as a formula."""
    selection = figures.selection
    positions = zip(dimensions.items(), selection.layout(figures.table).positions.T, strict=True)
    lines = {name: pa.array(map(_code, dimension.codes)).take(at) for (name, dimension), at in positions}
    statuses = pa.array([next((code for bit, code in STATUS.items() if flag & bit), "A") for flag in range(len(FLAGS))])
    with path.open("wb") as file:
        for number, block in enumerate(figures.blocks()):
            area, line = np.indices(block.values.shape).reshape(2, -1)
            columns = {"STRUCTURE": "dataflow", "STRUCTURE_ID": flow, "ACTION": "I"}
            columns["REF_AREA"] = pa.array(map(_code, codes.codes(block.areas)), pa.string()).take(area)
            columns |= {name: texts.take(line) for name, texts in lines.items()}
            if period := _period(selection):
                columns["TIME_PERIOD"] = period
            columns["OBS_VALUE"] = figures.numbers(block.values.ravel())
            columns["OBS_STATUS"] = statuses.take(block.flags.ravel())
            if selection.has_intervals:
                columns["LOWER_BOUND"] = figures.numbers(block.low.ravel())
                columns["UPPER_BOUND"] = figures.numbers(block.high.ravel())
            if not selection.private:
                columns["WARNING"] = NOT_PRIVATE
            rows = pa.table({k: pa.repeat(v, len(area)) if isinstance(v, str) else v for k, v in columns.items()})
            options = arrow_csv.WriteOptions(include_header=number == 0, quoting_header="none", quoting_style="none")
            arrow_csv.write_csv(rows, file, options)


def _text(parent: Element, tag: str, text: str) -> None:
    SubElement(parent, f"com:{tag}", {"xml:lang": "en"}).text = one_line(text) or "-"


class Structures:
    """The structure message. Tables with the same categories of a dimension share its code list."""

    def __init__(self, selection: Selection, agency: str) -> None:
        self.selection, self.agency = selection, agency
        self.root = Element("mes:Structure", NAMESPACES)
        header, now = SubElement(self.root, "mes:Header"), datetime.now(UTC).isoformat(timespec="seconds")
        identity = f"R{selection.release.digest[:16]}"
        for tag, text in ("ID", identity), ("Test", str(not selection.private).lower()), ("Prepared", now):
            SubElement(header, f"mes:{tag}").text = text
        SubElement(header, "mes:Sender", id=agency.rpartition(".")[2])
        SubElement(header, "mes:Receiver", id="ALL")
        body = SubElement(self.root, "mes:Structures")
        self.flows, self.lists, concepts, self.structures = (
            SubElement(body, f"str:{tag}") for tag in ("Dataflows", "Codelists", "Concepts", "DataStructures")
        )
        self.scheme = self._maintained(concepts, "ConceptScheme", CONCEPTS, "Concepts")
        self.concepts: dict[str, str] = {}
        self.listed: dict[Dimension, str] = {}

    def code_list(self, name: str, title: str, codes: Iterable[str], labels: Iterable[str]) -> Element:
        listed = self._maintained(self.lists, "Codelist", f"CL_{name}", title)
        for code, label in zip(codes, labels, strict=True):
            _text(SubElement(listed, "str:Code", id=code), "Name", label)
        return listed

    def add(self, figures: Figures, flow: str, dimensions: Mapping[str, Dimension]) -> None:
        selection, title = self.selection, figures.table.title
        title = title if selection.private else f"{NOT_PRIVATE}: {title}"
        dataflow = self._maintained(self.flows, "Dataflow", flow, title)
        _text(dataflow, "Description", " ".join([f"Unit: {figures.unit}.", *selection.notes, *figures.notes]))
        self._refer(dataflow, "Structure", f"DSD_{flow}", "DataStructure", "datastructure")
        structure = self._maintained(self.structures, "DataStructure", f"DSD_{flow}", title)
        components = SubElement(structure, "str:DataStructureComponents")
        keys = SubElement(components, "str:DimensionList", id="DimensionDescriptor")
        self._component(keys, "Dimension", "REF_AREA", codes="AREA")
        for name, dimension in dimensions.items():
            if dimension not in self.listed:
                (self.listed[dimension],) = distinct([name], ["AREA", *self.listed.values()])
                self.code_list(self.listed[dimension], dimension.name, map(_code, dimension.codes), dimension.labels)
            self.concepts.setdefault(name, dimension.name)
            self._component(keys, "Dimension", name, codes=self.listed[dimension])
        if _period(selection):
            self._component(keys, "TimeDimension", "TIME_PERIOD", "ObservationalTimePeriod")
        for position, key in enumerate(keys, 1):
            key.set("position", str(position))
        attributes = SubElement(components, "str:AttributeList", id="AttributeDescriptor")
        number = "Long" if figures.whole else "Double"
        self._component(attributes, "Attribute", "OBS_STATUS", codes="OBS_STATUS")
        for name in ("LOWER_BOUND", "UPPER_BOUND") if selection.has_intervals else ():
            self._component(attributes, "Attribute", name, number)
        if not selection.private:
            self._component(attributes, "Attribute", "WARNING")
        for attribute in attributes:
            attribute.set("assignmentStatus", "Conditional")
            measure = SubElement(SubElement(attribute, "str:AttributeRelationship"), "str:PrimaryMeasure")
            SubElement(measure, "Ref", id="OBS_VALUE")
        measures = SubElement(components, "str:MeasureList", id="MeasureDescriptor")
        self._component(measures, "PrimaryMeasure", "OBS_VALUE", number)

    def write(self, path: Path) -> None:
        for concept, name in self.concepts.items():
            _text(SubElement(self.scheme, "str:Concept", id=concept), "Name", name)
        indent(self.root)
        ElementTree(self.root).write(path, encoding="utf-8", xml_declaration=True)

    def _maintained(self, parent: Element, tag: str, name: str, title: str) -> Element:
        element = SubElement(parent, f"str:{tag}", id=name, agencyID=self.agency, version=VERSION)
        _text(element, "Name", title)
        return element

    def _refer(self, parent: Element, tag: str, name: str, kind: str, package: str) -> None:
        within = {"maintainableParentID": CONCEPTS, "maintainableParentVersion": VERSION}
        place = {"id": name, "agencyID": self.agency, "package": package, "class": kind}
        SubElement(
            SubElement(parent, f"str:{tag}"), "Ref", place | (within if kind == "Concept" else {"version": VERSION})
        )

    def _component(self, parent: Element, tag: str, name: str, form: str = "String", codes: str | None = None) -> None:
        component = SubElement(parent, f"str:{tag}", id=name)
        self.concepts.setdefault(name, STANDARD.get(name, name))
        self._refer(component, "ConceptIdentity", name, "Concept", "conceptscheme")
        representation = SubElement(component, "str:LocalRepresentation")
        if codes:
            self._refer(representation, "Enumeration", f"CL_{codes}", "Codelist", "codelist")
        else:
            SubElement(representation, "str:TextFormat", textType=form)
