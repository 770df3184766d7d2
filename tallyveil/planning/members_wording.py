"""What a plan says of the tables of persons by their household."""

from collections.abc import Iterator, Mapping

from tallyveil.planning.members import Informed
from tallyveil.planning.parts import Grid, Text
from tallyveil.planning.plan import Plan

NOTES = {
    "uninformed": "No measured query informs {}. Who lives with whom is left to chance there, at any budget, and a "
    "margin of error does not show it.",
    "partly": "Only partly informed: {}. What the measured tables do not tell apart is left to chance.",
}


def members_parts(plan: Plan) -> Iterator[Text | Grid]:
    levels = plan.specification.hierarchy.names
    yield Text(
        "paragraph",
        "These tables are counted from the linked records and never measured, so their error is not predicted. One is "
        "informed where a measured table of households crosses its household attributes with attributes that count "
        "the members of its groups of persons.",
    )
    yield Grid(["table", *levels], [[name, *(at.get(n, "-") for n in levels)] for name, at in plan.informed.items()])
    for status, note in NOTES.items():
        if places := _places(plan.informed, status):
            yield Text("note", note.format(places))
    additions = plan.additions
    if additions:
        delete = " Delete `levels`, `queries` and `queries_at` from [households.budget], as they leave those out."
        yield Text(
            "paragraph",
            "The tables below would inform them. Their budget comes from the other tables of households."
            f"{delete * additions.replaces_shares} Add this at the end of the configuration, and plan again before you "
            "paste any shares:",
        )
        yield Text("code", additions.configuration)
    after = additions.informed if additions else plan.informed
    if left := [name for name, at in after.items() if set(at.values()) != {"informed"}]:
        yield Text(
            "paragraph",
            f"Too detailed to inform in full: {', '.join(left)}. Publish fewer groups, by a coarser recode, or read "
            "the finer detail as a guess.",
        )


def _places(informed: Mapping[str, Mapping[str, Informed]], wanted: str) -> str:
    found = {name: [level for level, status in at.items() if status == wanted] for name, at in informed.items()}
    return "; ".join(f"`{name}` at {', '.join(levels)}" for name, levels in found.items() if levels)
