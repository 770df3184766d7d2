"""How to ask for a second charge, and for a higher limit, in words that can be followed as they are written."""

import json
import shlex
from decimal import ROUND_CEILING, Context
from fractions import Fraction


def revision_advice(period: str, revision: int) -> str:
    if not period:
        return f"set `revision = {revision}` at the top of the configuration"
    entry = f"{json.dumps(period, ensure_ascii=False)} = {revision}"
    return f"add the line `revisions = {{ {entry} }}` to the configuration, or that entry to the line if it has one"


def limit_command(dataset: str, rho: Fraction) -> str:
    """The command for a limit with room for `rho`, which is rounded up to six digits."""
    limit = Context(prec=6, rounding=ROUND_CEILING).divide(rho.numerator, rho.denominator)
    name, options = shlex.quote(dataset), f"--rho {limit:f} --reason TEXT"
    return "tallyveil ledger limit " + (f"{options} -- {name}" if dataset.startswith("-") else f"{name} {options}")
