"""The ledger: what each data set has been charged, its limit, and which measurements are committed.

Every decision is taken inside one write transaction, so processes that race see each other's charges.
"""

import hashlib
import json
import re
import sqlite3
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from fractions import Fraction
from functools import reduce
from operator import itemgetter
from pathlib import Path
from typing import Any

from tallyveil.errors import BudgetRefused, ConfigError, LedgerDamaged, TallyveilError
from tallyveil.findings import Finding, Note
from tallyveil.privacy.advice import limit_command, revision_advice

# Version 2 adds the seal, and version 3 the chained tables. An earlier ledger gets them when it is next written.
FORMAT_VERSION = 3
# Tables that say what has been drawn. Each has a running hash of its rows, which a new row extends at once.
CHAINED = ("terms", "cuts", "commits")
SCHEMA = (
    """CREATE TABLE charges (key TEXT PRIMARY KEY, dataset TEXT NOT NULL, period TEXT NOT NULL,
       revision INTEGER NOT NULL, rho TEXT NOT NULL, fingerprints TEXT NOT NULL, at TEXT NOT NULL)""",
    "CREATE TABLE limits (dataset TEXT NOT NULL, rho TEXT NOT NULL, reason TEXT NOT NULL, at TEXT NOT NULL)",
    "CREATE TABLE cuts (key TEXT PRIMARY KEY REFERENCES charges, cuts TEXT NOT NULL)",
    """CREATE TABLE commits (key TEXT NOT NULL REFERENCES charges, name TEXT NOT NULL, sha256 TEXT NOT NULL,
       PRIMARY KEY (key, name))""",
    "PRAGMA user_version = 1",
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


@dataclass(frozen=True)
class Fingerprints:
    """Confidential digests, used only to refuse: of each measured universe's records, and of all the input."""

    records: tuple[str, ...]
    whole: str


@dataclass(frozen=True)
class Headcounts:
    """Confidential digests, used only to refuse, of how many records each area has, whatever their attributes.

    `leaves` has one for each measured universe, and `levels` one for each of its levels below the root.
    """

    leaves: tuple[str, ...] = ()
    levels: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, stored: Mapping[str, list[str]]) -> "Headcounts":
        return cls(tuple(stored["leaves"]), tuple(stored["levels"]))

    def match(self, other: "Headcounts") -> bool:
        """Whether they agree in every area of the lowest level that either one has."""
        return bool({*self.leaves} & {*other.levels} or {*other.leaves} & {*self.levels})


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

    def charge(
        self, charge: Charge, fingerprints: Fingerprints, headcounts: Headcounts | None = None, terms: str = ""
    ) -> bool:
        """Record the charge durably, with its public `terms`, unless its key is charged already. True if it is new."""
        with self._transaction() as database:
            if not self._admit(database, charge, fingerprints):
                return False
            self._upgrade(database)
            if not self._account(database, charge.dataset).limits:
                self._add_limit(database, charge.dataset, charge.rho, "the default: one release")
            stored = json.dumps(asdict(fingerprints) | ({"headcounts": asdict(headcounts)} if headcounts else {}))
            row = (charge.key, charge.dataset, charge.period, charge.revision, str(charge.rho), stored, _now())
            database.execute("INSERT INTO charges VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            self._append(database, "terms", charge.key, terms)
            self._seal(database)
            return True

    def is_charged(self, key: str) -> bool:
        with self._transaction() as database:
            return database.execute("SELECT 1 FROM charges WHERE key = ?", (key,)).fetchone() is not None

    def terms(self, dataset: str, period: str, revision: int) -> dict[str, str]:
        """The terms of each charge of this subject, by its key. They are blank where it is older than their table.

        Damage elsewhere is not looked for, so that what was charged can finish.
        """
        with self._transaction() as database:
            asked = "SELECT key FROM charges WHERE (dataset, period, revision) = (?, ?, ?) ORDER BY rowid"
            keys = [key for (key,) in database.execute(asked, (dataset, period, revision))]
            stored = dict(database.execute("SELECT key, terms FROM terms")) if _version(database) > 2 else {}
            return {key: stored.get(key, "") for key in keys}

    def fingerprints(self, key: str) -> Fingerprints:
        with self._transaction() as database:
            return self._fingerprints(self._stored(database, key))

    def headcounts(self, key: str) -> Headcounts | None:
        """A charge's headcounts, or None if it was made without them."""
        with self._transaction() as database, self._reading("a fingerprint"):
            kept = json.loads(self._stored(database, key)).get("headcounts")
            return Headcounts.from_json(kept) if kept else None

    def set_limit(self, dataset: str, rho: Fraction, reason: str) -> None:
        with self._transaction() as database:
            self._require_own_name(database, dataset)
            spent = self._account(database, dataset).spent
            if rho <= 0 or rho < spent:
                raise ConfigError(f"A limit must be positive, and at least the rho {float(spent):.6g} spent.")
            self._upgrade(database)
            self._add_limit(database, dataset, rho, reason)
            self._seal(database)

    def account(self, dataset: str) -> Account:
        with self._transaction() as database:
            return self._account(database, dataset)

    def accounts(self) -> list[Account]:
        with self._transaction() as database:
            return list(self._accounts(database).values())

    def fix_cuts(self, key: str, cuts: list[list[int]]) -> None:
        """Record where the levels are cut into partitions, unless that is recorded already.

        Commits name partitions, so finishing a run on other cuts would measure some areas twice. So would a lost
        commit, and this comes before every draw.
        """
        with self._transaction() as database:
            self._require_sound_file(database)
            self._upgrade(database)
            self._require_chains(database)
            if not database.execute("SELECT 1 FROM cuts WHERE key = ?", (key,)).fetchone():
                self._append(database, "cuts", key, json.dumps(cuts))

    def cuts(self, key: str) -> list[list[int]] | None:
        with self._transaction() as database:
            row = database.execute("SELECT cuts FROM cuts WHERE key = ?", (key,)).fetchone()
            with self._reading("a record of partitions"):
                return [[int(cut) for cut in level] for level in json.loads(row[0])] if row else None

    def commit(self, key: str, name: str, sha256: str) -> None:
        """Make one file of measurements final. A second commit of the same name fails."""
        with self._transaction() as database:
            self._upgrade(database)
            self._append(database, "commits", key, name, sha256)

    def commits(self, key: str) -> Mapping[str, str]:
        with self._transaction() as database:
            return dict(database.execute("SELECT name, sha256 FROM commits WHERE key = ?", (key,)))

    def key_of(self, measurements: Mapping[str, str]) -> str | None:
        """The key of the charge that committed exactly these files, given with their hashes."""
        with self._transaction() as database:
            asked = "SELECT DISTINCT key FROM commits WHERE (name, sha256) = (?, ?)"
            keys = database.execute(asked, min(measurements.items(), default=("", ""))).fetchall()
        return next((key for (key,) in keys if self.commits(key) == measurements), None)

    def _stored(self, database: sqlite3.Connection, key: str) -> str:
        return str(database.execute("SELECT fingerprints FROM charges WHERE key = ?", (key,)).fetchone()[0])

    def _admit(self, database: sqlite3.Connection, charge: Charge, fingerprints: Fingerprints) -> bool:
        """What is charged already is admitted whatever else is damaged, so that its release can finish."""
        charged = database.execute("SELECT fingerprints FROM charges WHERE key = ?", (charge.key,)).fetchone()
        if charged and self._fingerprints(charged[0]).whole == fingerprints.whole:
            return False
        account = self._account(database, charge.dataset)
        if charged:
            revision = 1 + max((c.revision for c in account.charges if c.period == charge.period), default=1)
            room = f" Then run {self._raising(account, charge)}" if charge.rho > account.left else ""
            raise FingerprintConflict(
                f'"{charge.dataset}" was measured under this period and revision, and its records or spine '
                "have changed since. To reuse those measurements, restore the earlier input, or move the new "
                "one away so that the run goes on from what it froze. A corrected input is a second charge: "
                f"{revision_advice(charge.period, revision)}.{room}"
            )
        if not account.limits:
            self._require_own_name(database, charge.dataset)
        elif charge.rho > account.left:
            raise BudgetRefused(
                f'This release would charge "{charge.dataset}" rho {float(charge.rho):.6g}, and it has '
                f"{float(account.left):.6g} left of its lifetime limit of {float(account.limits[-1].rho):.6g}. "
                "Nothing was spent. More budget weakens everyone's protection; if that is decided, run "
                + self._raising(account, charge)
            )
        for dataset, stored in database.execute("SELECT dataset, fingerprints FROM charges").fetchall():
            if dataset != charge.dataset and set(self._fingerprints(stored).records) & set(fingerprints.records):
                raise FingerprintConflict(
                    f'These records were already measured as the data set "{dataset}". Another name gives no '
                    f'fresh budget. Set dataset = "{dataset}" to reuse its measurements or to charge it again.'
                )
        return True

    def _require_own_name(self, database: sqlite3.Connection, dataset: str) -> None:
        """A slip of the shift key must not open a second account. Names that the ledger already holds stay in use."""
        accounts = self._accounts(database)
        alike = [name for name in accounts if _folded(name) == _folded(dataset)]
        if alike and dataset not in accounts:
            raise BudgetRefused(
                f'The ledger has the data set "{alike[0]}", and "{dataset}" differs from it only by case, or by how '
                f'its letters are encoded. That gives no fresh budget, and nothing was spent. Write "{alike[0]}", '
                "or, if these are other people, choose a name that is clearly different."
            )

    def _raising(self, account: Account, charge: Charge) -> str:
        """The command that makes just enough room for the charge."""
        where = f"with {self.path.parent} as the workspace and your reason in place of TEXT"
        return f"this, {where}:\n  {limit_command(account.dataset, account.spent + charge.rho)}"

    def _account(self, database: sqlite3.Connection, dataset: str) -> Account:
        return self._accounts(database).get(dataset, Account(dataset, (), ()))

    def _accounts(self, database: sqlite3.Connection) -> dict[str, Account]:
        """Every account, unless any part of the ledger is damaged: a garbled name could hide anyone's charge."""
        self._require_sound_file(database)
        charges: dict[str, list[Charge]] = defaultdict(list)
        limits: dict[str, list[Limit]] = defaultdict(list)
        for key, dataset, period, revision, rho, stored, at in self._rows(database, "charges"):
            self._fingerprints(stored)
            charges[dataset].append(Charge(key, dataset, period, revision, self._amount(rho), at))
        for dataset, rho, reason, at in self._rows(database, "limits"):
            limits[dataset].append(Limit(self._amount(rho), reason, at))
        accounts = {
            name: Account(name, tuple(charges[name]), tuple(limits[name])) for name in sorted({*charges, *limits})
        }
        for name, account in accounts.items():
            if not account.limits:
                raise self._damaged(f'"{name}" has been charged, and its limit is missing')
            if account.left < 0:
                raise self._damaged(f'"{name}" has been charged more than its limit')
        sealed = _version(database) > 1
        if sealed and database.execute("SELECT sha256 FROM seal").fetchall() != [(self._digest(database),)]:
            raise self._damaged("a charge or a limit has been changed or removed")
        self._require_chains(database)
        return accounts

    def _require_chains(self, database: sqlite3.Connection) -> None:
        if _version(database) < 3:
            return
        if dict(database.execute("SELECT name, sha256 FROM chains")) != self._chains(database):
            raise self._damaged("its record of what was measured has been changed, or a part of it removed")

    def _chains(self, database: sqlite3.Connection) -> dict[str, str]:
        return {table: reduce(_linked, self._rows(database, table), "") for table in CHAINED}

    def _append(self, database: sqlite3.Connection, table: str, *row: str) -> None:
        """The stored hash is extended and never worked out anew, so that no write can hide earlier damage."""
        database.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
        for (head,) in database.execute("SELECT sha256 FROM chains WHERE name = ?", (table,)).fetchall():
            database.execute("UPDATE chains SET sha256 = ? WHERE name = ?", (_linked(str(head), row), table))

    def _upgrade(self, database: sqlite3.Connection) -> None:
        if (version := _version(database)) < 2:
            database.execute("CREATE TABLE seal (sha256 TEXT NOT NULL)")
            self._seal(database)
        if version < 3:
            database.execute("CREATE TABLE terms (key TEXT PRIMARY KEY REFERENCES charges, terms TEXT NOT NULL)")
            database.execute("CREATE TABLE chains (name TEXT PRIMARY KEY, sha256 TEXT NOT NULL)")
            database.executemany("INSERT INTO chains VALUES (?, ?)", self._chains(database).items())
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _require_sound_file(self, database: sqlite3.Connection) -> None:
        if database.execute("PRAGMA integrity_check").fetchall() != [("ok",)]:
            raise self._damaged("its file is corrupt")
        if database.execute("PRAGMA foreign_key_check").fetchone():
            raise self._damaged("it has measurements whose charge is missing")

    def _digest(self, database: sqlite3.Connection) -> str:
        rows = [self._rows(database, table) for table in ("charges", "limits")]
        return hashlib.sha256(json.dumps(rows).encode()).hexdigest()

    def _seal(self, database: sqlite3.Connection) -> None:
        """Record a checksum of the charges and limits, so that damage which still reads well is noticed too."""
        database.execute("DELETE FROM seal")
        database.execute("INSERT INTO seal VALUES (?)", (self._digest(database),))

    def _rows(self, database: sqlite3.Connection, table: str) -> list[tuple[Any, ...]]:
        """A table's rows in order. None is ever deleted, so their numbers have no gap."""
        cursor = database.execute(f"SELECT rowid, * FROM {table} ORDER BY rowid")
        types, rows = (
            [int if name in ("rowid", "revision") else str for name, *_ in cursor.description],
            cursor.fetchall(),
        )
        if any(list(map(type, row)) != types for row in rows):
            raise self._damaged(f"one of its {table} cannot be read")
        if rows and rows[-1][0] != len(rows):
            raise self._damaged(f"one of its {table} is missing")
        return [row[1:] for row in rows]

    def _amount(self, text: str) -> Fraction:
        with self._reading("an amount"):
            if not re.fullmatch(r"[1-9][0-9]*(/[1-9][0-9]*)?", text):
                raise ValueError
            return Fraction(text)

    def _fingerprints(self, stored: str) -> Fingerprints:
        with self._reading("a fingerprint"):
            records, whole = itemgetter("records", "whole")(json.loads(stored))
            if not isinstance(records, list) or not all(isinstance(digest, str) for digest in [*records, whole]):
                raise ValueError
            return Fingerprints(tuple(records), whole)

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        """The error is not chained, as it could quote a fingerprint."""
        try:
            yield
        except (ValueError, KeyError, TypeError):
            raise self._damaged(f"{what} in it cannot be read") from None

    def _damaged(self, problem: str) -> LedgerDamaged:
        return LedgerDamaged(
            f"The ledger {self.path} is damaged: {problem}. Nothing new is charged until you "
            "restore it from a backup. Deleting it would forget what has been spent."
        )

    def _add_limit(self, database: sqlite3.Connection, dataset: str, rho: Fraction, reason: str) -> None:
        database.execute("INSERT INTO limits VALUES (?, ?, ?, ?)", (dataset, str(rho), reason, _now()))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=120, isolation_level=None)) as database:
                database.text_factory = _text
                database.execute("PRAGMA synchronous = EXTRA")
                database.execute("PRAGMA foreign_keys = ON")
                database.execute("BEGIN IMMEDIATE")
                if (version := _version(database)) > FORMAT_VERSION:
                    raise ConfigError(f"{self.path} was written by a newer Tallyveil. Upgrade to use it.")
                for statement in SCHEMA if version == 0 else ():
                    database.execute(statement)
                yield database
                database.execute("COMMIT")
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorname", "") in ("SQLITE_NOTADB", "SQLITE_CORRUPT", "SQLITE_ERROR"):
                raise self._damaged(f"it cannot be used ({error})") from None
            raise TallyveilError(
                f"The ledger {self.path} cannot be used: {error}. Check its permissions and the disk. "
                "Deleting it would forget what has been spent."
            ) from None


def new_ledger_notice(path: Path) -> Finding:
    text = (
        f"Starting a new ledger at {path}. It knows of no earlier charge: if these people were in a release before, "
        "set TALLYVEIL_HOME to the workspace that made it."
    )
    return Finding(Note.new_ledger, text, public=True)


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _linked(head: str, row: tuple[str, ...]) -> str:
    return hashlib.sha256(json.dumps([head, *row]).encode()).hexdigest()


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())


def _text(stored: bytes) -> str | bytes:
    """What is not text stays bytes, and is then found to be damage. SQLite's own error would quote it."""
    try:
        return stored.decode()
    except UnicodeDecodeError:
        return stored


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
