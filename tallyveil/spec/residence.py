"""How persons, and their households, live in units."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tallyveil.errors import ConfigError
from tallyveil.runtime.arrays import Bools, Ints
from tallyveil.spec.cells import Cube
from tallyveil.spec.domain import Axis, Domain
from tallyveil.spec.households import Linkage
from tallyveil.spec.schema import ResidenceSection

MAX_TYPES = 32


@dataclass(frozen=True, eq=False)
class Residence:
    """The residence types, how many people a unit of each holds, and which unit cells are lived in."""

    codes: tuple[str, ...]
    labels: tuple[str, ...]
    least: Ints
    most: Ints
    occupied: Bools | None

    def capacity(self, units: Ints, kind: int | slice = slice(None)) -> Ints:
        """The most people that units hold, by type or of one. Where that would overflow, a number past any count."""
        most = self.most[kind]
        return np.minimum(units, (1 << 50) // most) * most


def type_axis(section: ResidenceSection, domains: Mapping[str, Domain]) -> Axis | None:
    if section.attribute is None:
        if section.unit_attribute:
            raise ConfigError("residence.unit_attribute needs `attribute`, its counterpart among persons.")
        return None
    names = {"persons": section.attribute, "units": section.unit_attribute or section.attribute}
    axes = [domains[universe].axis("residence", name) for universe, name in names.items()]
    for (universe, name), axis in zip(names.items(), axes, strict=True):
        if axis is not domains[universe].attributes[0]:
            raise ConfigError(f"{name} is the residence type, so list it first among {universe}.attributes.")
    if axes[0].values != axes[1].values or len(axes[0].values) > MAX_TYPES:
        raise ConfigError(
            f"residence: persons and units must list the same types in the same order, at most {MAX_TYPES}."
        )
    return axes[0]


def resolve_residence(section: ResidenceSection, axis: Axis | None, units: Cube) -> Residence:
    def per_type(name: str) -> Ints:
        given, default = getattr(section, name), ResidenceSection.model_fields[name].default
        if isinstance(given, int):
            return np.full(units.types, given)
        if axis is None:
            raise ConfigError(f"residence.{name} is given by type. Name the type's `attribute` too.")
        values = np.full(units.types, default)
        values[axis.positions(f"residence.{name}", given)] = list(given.values())
        return values

    least, most = per_type("min_per_unit"), per_type("max_per_unit")
    if (least > most).any() or (most < 1).any():
        raise ConfigError("residence.max_per_unit must be at least 1, and at least min_per_unit.")
    occupied = None
    if section.occupied is not None:
        occupied = units.domain.select("residence.occupied", section.occupied) & units.allowed
        types = np.unique(units.type_of_cell[occupied])
        if len(types) != 1 or not (units.allowed & ~occupied)[units.type_of_cell == types[0]].any():
            raise ConfigError("residence.occupied must pick some, not all, cells of one type of unit.")
        if least[types[0]]:
            raise ConfigError("residence.min_per_unit must be 0 for the type of unit that can be vacant.")
    codes, labels = (axis.values, axis.labels) if axis else (("unit",), ("Units",))
    return Residence(codes, labels, least, most, occupied)


def housed(linkage: Linkage, residence: Residence, units: Cube) -> tuple[Linkage, Residence]:
    """One household to each occupied unit. So both have one largest size, and the other types have no households."""
    if residence.occupied is None:
        raise ConfigError(
            "With a unit file, households fill the occupied units. Say which those are as `residence.occupied`."
        )
    kind, most = int(units.type_of_cell[residence.occupied][0]), residence.most.copy()
    others = frozenset(range(units.types)) - {kind}
    outside = {linkage.persons.attributes[0].name: others} if others else None
    if linkage.outside not in (None, outside):
        raise ConfigError(
            "With a unit file, the residence type says who lives in a household: those of the type that "
            "`residence.occupied` picks. Remove `households.outside`."
        )
    most[kind] = min(most[kind], linkage.largest or most[kind])
    return replace(linkage, outside=outside, largest=int(most[kind]), unit_type=kind), replace(residence, most=most)
