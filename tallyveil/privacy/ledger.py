"""The ledger: what each data set has been charged, its limit, and which measurements are committed.

Every decision is taken inside one write transaction, so processes that race see each other's charges.
"""

import json
import shlex
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from fractions import Fraction
from pathlib import Path

from tallyveil.errors import BudgetRefused, ConfigError, TallyveilError

FORMAT_VERSION = 1
SCHEMA = (
    """CREATE TABLE charges (key TEXT PRIMARY KEY, dataset TEXT NOT NULL, period TEXT NOT NULL,
       revision INTEGER NOT NULL, rho TEXT NOT NULL, fingerprints TEXT NOT NULL, at TEXT NOT NULL)""",
    "CREATE TABLE limits (dataset TEXT NOT NULL, rho TEXT NOT NULL, reason TEXT NOT NULL, at TEXT NOT NULL)",
    "CREATE TABLE cuts (key TEXT PRIMARY KEY REFERENCES charges, cuts TEXT NOT NULL)",
    """CREATE TABLE commits (key TEXT NOT NULL REFERENCES charges, name TEXT NOT NULL, sha256 TEXT NOT NULL,
       PRIMARY KEY (key, name))""",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


@dataclass(frozen=True)
class Charge:
    """One set of measurements. `key` is made of public facts alone."""

    key: str
    dataset: str
    period: str
    revision: int
    rho: Fraction
    at: str = ""

    def revising(self, revision: int) -> str:
        """What to change in the configuration for another revision of this period."""
        if not self.period:
            return f"set `revision = {revision}` at the top of the configuration"
        entry = f"{json.dumps(self.period, ensure_ascii=False)} = {revision}"
        return f"put `revisions = {{ {entry} }}` at the top of the configuration, keeping any other periods' entries"


@dataclass(frozen=True)
class Fingerprints:
    """Confidential digests, used only to refuse: of each measured universe's records, and of all the input."""

    records: tuple[str, ...]
    whole: str


@dataclass(frozen=True)
class Limit:
    rho: Fraction
    reason: str
    at: str


@dataclass(frozen=True)
class Account:
    """A data set's history. The last of `limits` is in force."""

    dataset: str
    charges: tuple[Charge, ...]
    limits: tuple[Limit, ...]

    @property
    def spent(self) -> Fraction:
        return sum((charge.rho for charge in self.charges), Fraction(0))

    @property
    def left(self) -> Fraction:
        return self.limits[-1].rho - self.spent if self.limits else Fraction(0)


class FingerprintConflict(Exception):
    """The records decide this refusal, so its text is for the operator alone."""


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path

    def check(self, charge: Charge, fingerprints: Fingerprints) -> bool:
        """Raise what `charge` would raise, and change nothing. True if the charge would be new."""
        with self._transaction() as database:
            return self._admit(database, charge, fingerprints)

    def charge(self, charge: Charge, fingerprints: Fingerprints) -> bool:
        """Record the charge durably, unless its key is charged already. True if it is new."""
        with self._transaction() as database:
            if not self._admit(database, charge, fingerprints):
                return False
            if not self._account(database, charge.dataset).limits:
                self._add_limit(database, charge.dataset, charge.rho, "the default: one release")
            stored = json.dumps({"records": fingerprints.records, "whole": fingerprints.whole})
            row = (charge.key, charge.dataset, charge.period, charge.revision, str(charge.rho), stored, _now())
            database.execute("INSERT INTO charges VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            return True

    def is_charged(self, key: str) -> bool:
        with self._transaction() as database:
            return database.execute("SELECT 1 FROM charges WHERE key = ?", (key,)).fetchone() is not None

    def set_limit(self, dataset: str, rho: Fraction, reason: str) -> None:
        with self._transaction() as database:
            spent = self._account(database, dataset).spent
            if rho <= 0 or rho < spent:
                raise ConfigError(f"A limit must be positive, and at least the rho {float(spent):.6g} spent.")
            self._add_limit(database, dataset, rho, reason)

    def account(self, dataset: str) -> Account:
        with self._transaction() as database:
            return self._account(database, dataset)

    def accounts(self) -> list[Account]:
        with self._transaction() as database:
            names = database.execute("SELECT DISTINCT dataset FROM limits ORDER BY dataset").fetchall()
            return [self._account(database, name) for (name,) in names]

    def fix_cuts(self, key: str, cuts: list[list[int]]) -> None:
        """Record where the levels are cut into partitions, unless that is recorded already.

        Commits name partitions, so finishing a run on other cuts would measure some areas twice.
        """
        with self._transaction() as database:
            database.execute("INSERT OR IGNORE INTO cuts VALUES (?, ?)", (key, json.dumps(cuts)))

    def cuts(self, key: str) -> list[list[int]] | None:
        with self._transaction() as database:
            row = database.execute("SELECT cuts FROM cuts WHERE key = ?", (key,)).fetchone()
            return list(json.loads(row[0])) if row else None

    def commit(self, key: str, name: str, sha256: str) -> None:
        """Make one file of measurements final. A second commit of the same name fails."""
        with self._transaction() as database:
            database.execute("INSERT INTO commits VALUES (?, ?, ?)", (key, name, sha256))

    def commits(self, key: str) -> Mapping[str, str]:
        with self._transaction() as database:
            return dict(database.execute("SELECT name, sha256 FROM commits WHERE key = ?", (key,)))

    def _admit(self, database: sqlite3.Connection, charge: Charge, fingerprints: Fingerprints) -> bool:
        earlier = database.execute("SELECT key, dataset, fingerprints FROM charges").fetchall()
        account = self._account(database, charge.dataset)
        for key, _, stored in earlier:
            if key == charge.key:
                if json.loads(stored)["whole"] == fingerprints.whole:
                    return False
                revision = 1 + max(own.revision for own in account.charges if own.period == charge.period)
                room = f" Then run {self._raising(account, charge)}" if charge.rho > account.left else ""
                raise FingerprintConflict(
                    f'"{charge.dataset}" was measured under this period and revision, and its records or spine '
                    "have changed since. To reuse those measurements, restore the earlier input, or move the new "
                    "one away so that the run goes on from what it froze. A corrected input is a second charge: "
                    f"{charge.revising(revision)}.{room}"
                )
        if account.limits and charge.rho > account.left:
            raise BudgetRefused(
                f'This release would charge "{charge.dataset}" rho {float(charge.rho):.6g}, and it has '
                f"{float(account.left):.6g} left of its lifetime limit of {float(account.limits[-1].rho):.6g}. "
                "Nothing was spent. More budget weakens everyone's protection; if that is decided, run "
                + self._raising(account, charge)
            )
        for _, dataset, stored in earlier:
            if dataset != charge.dataset and set(json.loads(stored)["records"]) & set(fingerprints.records):
                raise FingerprintConflict(
                    f'These records were already measured as the data set "{dataset}". Another name gives no '
                    f'fresh budget. Set dataset = "{dataset}" to reuse its measurements or to charge it again.'
                )
        return True

    def _raising(self, account: Account, charge: Charge) -> str:
        """The command that makes just enough room for the charge."""
        name, options = shlex.quote(account.dataset), f"--rho {account.spent + charge.rho} --reason TEXT"
        arguments = f"{options} -- {name}" if account.dataset.startswith("-") else f"{name} {options}"
        return f"this, with {self.path.parent} as the workspace:\n  tallyveil ledger limit {arguments}"

    def _account(self, database: sqlite3.Connection, dataset: str) -> Account:
        charges = database.execute(
            "SELECT key, period, revision, rho, at FROM charges WHERE dataset = ? ORDER BY rowid", (dataset,)
        ).fetchall()
        limits = database.execute(
            "SELECT rho, reason, at FROM limits WHERE dataset = ? ORDER BY rowid", (dataset,)
        ).fetchall()
        return Account(
            dataset,
            tuple(Charge(key, dataset, period, n, Fraction(rho), at) for key, period, n, rho, at in charges),
            tuple(Limit(Fraction(rho), reason, at) for rho, reason, at in limits),
        )

    def _add_limit(self, database: sqlite3.Connection, dataset: str, rho: Fraction, reason: str) -> None:
        database.execute("INSERT INTO limits VALUES (?, ?, ?, ?)", (dataset, str(rho), reason, _now()))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=120, isolation_level=None)) as database:
                database.execute("PRAGMA synchronous = EXTRA")
                database.execute("PRAGMA foreign_keys = ON")
                database.execute("BEGIN IMMEDIATE")
                (version,) = database.execute("PRAGMA user_version").fetchone()
                if version > FORMAT_VERSION:
                    raise ConfigError(f"{self.path} was written by a newer Tallyveil. Upgrade to use it.")
                for statement in SCHEMA if version == 0 else ():
                    database.execute(statement)
                yield database
                database.execute("COMMIT")
        except sqlite3.Error as error:
            raise TallyveilError(
                f"The ledger {self.path} cannot be used: {error}. If it is damaged, restore it from a backup; "
                "deleting it would forget what has been spent."
            ) from None


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
