"""Tables as SDMX-CSV 2.0, with their dataflows, structures and code lists in one SDMX-ML 2.1 message."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent, tostring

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
from tallyveil.runtime.arrays import Floats
from tallyveil.runtime.workers import ahead
from tallyveil.spec.dimensions import Dimension, distinct
from tallyveil.spec.period import standard_period

AGENCY, VERSION = "TALLYVEIL", "1.0"
NAMESPACES = {
    f"xmlns:{part[:3]}": f"http://www.sdmx.org/resources/sdmxml/schemas/v2_1/{part}"
    for part in ("message", "structure", "common")
}
STANDARD = {
    "REF_AREA": "Area",
    "TIME_PERIOD": "Period",
    "PERIOD": "Period",
    "OBS_VALUE": "Value",
    "OBS_STATUS": "Observation status",
    "LOWER_BOUND": "Low end of the interval",
    "UPPER_BOUND": "High end of the interval",
    "WARNING": "Warning",
}
# An observation has one status: the first of these that applies. The codes are those of SDMX's own list.
STATUS = {BLANK: "Q", UNBOUNDED: "O", UNRELIABLE: "U", APPROXIMATE: "E", UNASSESSED: ""}
STATUS_NAMES = {
    "A": "Normal value",
    "E": "Approximate",
    "U": "Low reliability",
    "Q": "Suppressed: base too small",
    "O": "Missing value: at least its low end, or at most its high end",
}


def export_sdmx(selection: Selection, out: Path, agency: str = AGENCY) -> None:
    if not re.fullmatch(r"[A-Za-z][\w-]*(\.[A-Za-z][\w-]*)*", agency, re.ASCII):
        raise ConfigError(f'"{agency}" is no SDMX agency id. Use letters, digits, _ and -, starting with a letter.')
    codes, structures = AreaCodes(selection), Structures(selection, agency)
    areas = selection.areas(max(selection.tables, key=lambda table: table.depth))
    levels = areas["level"].to_pylist()
    lists = {
        "REF_AREA": structures.code_list(
            "AREA", Dimension("Areas", (*codes.codes(areas),), (*codes.labels(areas),)), levels
        ),
        "OBS_STATUS": structures.code_list(
            "OBS_STATUS", Dimension("Status", (*STATUS_NAMES,), (*STATUS_NAMES.values(),))
        ),
    }
    with export_folder(selection, out) as folder:
        flows = distinct(_name(table.name) for table in selection.tables)
        for figures, flow in zip(figures_of(selection), flows, strict=True):
            dimensions = figures.layout.dimensions
            taken = [*STANDARD, "STRUCTURE", "STRUCTURE_ID", "STRUCTURE_NAME", "ACTION", "SERIES_KEY", "OBS_KEY"]
            named = dict(zip(distinct((_name(each.name) for each in dimensions), taken), dimensions, strict=True))
            version = structures.add(figures, flow, named, lists)
            _write_data(figures, f"{agency}:{flow}({version})", named, codes, folder / f"{figures.table.name}.csv")
        structures.write(folder / "structure.xml")


def _code(text: str) -> str:
    """The text as an SDMX id. Each byte of another character becomes $ and two hex digits, so codes stay distinct."""
    return re.sub(r"^-|[^A-Za-z0-9_-]", lambda found: "".join(f"${byte:02X}" for byte in found[0].encode()), text)


def _name(text: str) -> str:
    """The text as the id of a component, which is narrower than that of a code."""
    return re.sub(r"^(?![A-Z])", "X", _code(text).replace("$", "_").upper())


def _period(selection: Selection) -> dict[str, str]:
    """The period's column and value. One that SDMX does not know has a plain dimension, lest it replace another."""
    period = selection.release.manifest.period
    return {"TIME_PERIOD": time} if (time := standard_period(period)) else {"PERIOD": _code(period)} if period else {}


def _digest(element: Element) -> str:
    return hashlib.sha256(tostring(element)).hexdigest()[:8].upper()


def _write_data(figures: Figures, flow: str, dimensions: Mapping[str, Dimension], codes: AreaCodes, path: Path) -> None:
    """Write a table's observations. Every text among them is an SDMX id, so none can run as a formula."""
    selection = figures.selection
    positions = zip(dimensions.items(), figures.layout.positions.T, strict=True)
    lines = {name: pa.array(map(_code, dimension.codes)).take(at) for (name, dimension), at in positions}
    statuses = pa.array([next((code for bit, code in STATUS.items() if flag & bit), "A") for flag in range(len(FLAGS))])
    with path.open("wb") as file:
        for number, block in enumerate(ahead(figures.blocks(subtotals=True))):
            area, line = np.indices(block.values.shape).reshape(2, -1)
            columns = {"STRUCTURE": "dataflow", "STRUCTURE_ID": flow, "ACTION": "R"}
            columns["REF_AREA"] = pa.array(map(_code, codes.codes(block.areas)), pa.string()).take(area)
            columns |= {name: texts.take(line) for name, texts in lines.items()}
            columns |= _period(selection)
            columns["OBS_VALUE"] = _numbers(figures, block.values)
            columns["OBS_STATUS"] = statuses.take(block.flags.ravel())
            if _has_ends(figures):
                columns["LOWER_BOUND"] = _numbers(figures, block.low)
                columns["UPPER_BOUND"] = _numbers(figures, block.high)
            if not selection.private:
                columns["WARNING"] = NOT_PRIVATE
            rows = pa.table({k: pa.repeat(v, len(area)) if isinstance(v, str) else v for k, v in columns.items()})
            options = arrow_csv.WriteOptions(include_header=number == 0, quoting_header="none", quoting_style="none")
            arrow_csv.write_csv(rows, file, options)


def _numbers(figures: Figures, values: Floats) -> pa.Array:
    """SDMX writes a missing decimal as NaN. An empty field is one that was not given, and sdmx1 cannot convert it."""
    numbers = figures.numbers(values.ravel())
    return numbers if figures.whole else numbers.cast(pa.string()).fill_null("NaN")


def _text(parent: Element, tag: str, text: str) -> None:
    SubElement(parent, f"com:{tag}", {"xml:lang": "en"}).text = one_line(text) or "-"


class Structures:
    """The structure message. Each id ends in a digest of its content, so a changed list never replaces another."""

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
        self.flows, self.lists, self.schemes, self.structures = (
            SubElement(body, f"str:{tag}") for tag in ("Dataflows", "Codelists", "Concepts", "DataStructures")
        )

    def code_list(self, name: str, dimension: Dimension, descriptions: Sequence[str] = ()) -> str:
        listed, codes = self._maintained("Codelist", dimension.name), [*map(_code, dimension.codes)]
        for at, label in enumerate(dimension.labels):
            _text(code := SubElement(listed, "str:Code", id=codes[at]), "Name", label)
            if descriptions:
                _text(code, "Description", descriptions[at])
            if dimension.parents and dimension.parents[at] >= 0:
                SubElement(SubElement(code, "str:Parent"), "Ref", id=codes[dimension.parents[at]])
        return self._keep(self.lists, listed, f"CL_{name}")

    def add(self, figures: Figures, flow: str, dimensions: Mapping[str, Dimension], lists: Mapping[str, str]) -> str:
        """Add a table, given the `lists` that all share. Returns its dataflow's version, which follows from it."""
        selection, title = self.selection, figures.table.title
        title, number = title if selection.private else f"{NOT_PRIVATE}: {title}", "Long" if figures.whole else "Double"
        lists = {**lists, **{name: self.code_list(name, dimension) for name, dimension in dimensions.items()}}
        scheme = self._maintained("ConceptScheme", "Concepts")
        for concept, name in (STANDARD | {name: each.name for name, each in dimensions.items()}).items():
            _text(SubElement(scheme, "str:Concept", id=concept), "Name", name)
        component = partial(_component, self.agency, self._keep(self.schemes, scheme, "CONCEPTS"), lists)
        structure = self._maintained("DataStructure", figures.table.name)
        components = SubElement(structure, "str:DataStructureComponents")
        keys = SubElement(components, "str:DimensionList", id="DimensionDescriptor")
        for position, name in enumerate(["REF_AREA", *dimensions, *_period(selection)], 1):
            kind = ("TimeDimension", "ObservationalTimePeriod") if name == "TIME_PERIOD" else ("Dimension", "String")
            component(keys, name, *kind).set("position", str(position))
        attributes = SubElement(components, "str:AttributeList", id="AttributeDescriptor")
        ends = dict.fromkeys(("LOWER_BOUND", "UPPER_BOUND") if _has_ends(figures) else (), number)
        for name, form in ({"OBS_STATUS": ""} | ends | ({} if selection.private else {"WARNING": "String"})).items():
            (attribute := component(attributes, name, "Attribute", form)).set("assignmentStatus", "Conditional")
            measure = SubElement(SubElement(attribute, "str:AttributeRelationship"), "str:PrimaryMeasure")
            SubElement(measure, "Ref", id="OBS_VALUE")
        component(
            SubElement(components, "str:MeasureList", id="MeasureDescriptor"), "OBS_VALUE", "PrimaryMeasure", number
        )
        identity, dataflow = self._keep(self.structures, structure, f"DSD_{flow}"), self._maintained("Dataflow", title)
        dataflow.attrib |= {"id": flow, "version": f"1.{int(identity[-7:], 16)}"}
        _text(dataflow, "Description", " ".join([f"Unit: {figures.unit}.", *selection.notes, *figures.notes]))
        _refer(dataflow, "Structure", self.agency, "datastructure.DataStructure", id=identity, version=VERSION)
        self.flows.append(dataflow)
        return dataflow.attrib["version"]

    def write(self, path: Path) -> None:
        indent(self.root)
        ElementTree(self.root).write(path, encoding="utf-8", xml_declaration=True)

    def _maintained(self, tag: str, title: str) -> Element:
        element = Element(f"str:{tag}", agencyID=self.agency, version=VERSION)
        _text(element, "Name", title)
        return element

    def _keep(self, parent: Element, element: Element, name: str) -> str:
        """Give the element its id, and add it unless an equal one is there."""
        element.set("id", identity := f"{name}_{_digest(element)}")
        if all(each.get("id") != identity for each in parent):
            parent.append(element)
        return identity


def _has_ends(figures: Figures) -> bool:
    return figures.selection.has_intervals or figures.may_be_unbounded


def _refer(parent: Element, tag: str, agency: str, kind: str, **place: str) -> None:
    package, name = kind.split(".")
    SubElement(SubElement(parent, f"str:{tag}"), "Ref", place | {"agencyID": agency, "package": package, "class": name})


def _component(
    agency: str, scheme: str, lists: Mapping[str, str], parent: Element, name: str, tag: str, form: str
) -> Element:
    """A dimension, attribute or measure. Its values are those of its code list, or else of this `form`."""
    component = SubElement(parent, f"str:{tag}", id=name)
    within = {"maintainableParentID": scheme, "maintainableParentVersion": VERSION}
    _refer(component, "ConceptIdentity", agency, "conceptscheme.Concept", id=name, **within)
    representation = SubElement(component, "str:LocalRepresentation")
    if name in lists:
        _refer(representation, "Enumeration", agency, "codelist.Codelist", id=lists[name], version=VERSION)
    else:
        SubElement(representation, "str:TextFormat", textType=form)
    return component
