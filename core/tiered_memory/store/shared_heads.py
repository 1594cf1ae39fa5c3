"""How workers on one server take turns, and learn of each other's writes."""

import random
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Final

import httpx

from tiered_memory.entry import Address, digest
from tiered_memory.errors import StorageError
from tiered_memory.store.heads import Claim, Head, new_token
from tiered_memory.store.manifest import MANIFEST, NO_VECTOR, Manifest
from tiered_memory.store.store import Store
from tiered_memory.store.table import Row

LEASE: Final = 5.0  # seconds after which a claim's worker is taken for dead
_LOG_LENGTH: Final = 100  # row ids in a head: under Chroma Cloud's 4 KB a value
_CLAIM: Final = "claim."


class SharedHeads:
    """Each scope has a head row, which readers check and writers claim.

    Chroma has no compare-and-swap, but it merges fields. So a writer adds a field of its own to the head
    and reads the head back: if it finds no rival's, the scope is its own. Between rivals the earlier stays
    and the later steps back.
    """

    def __init__(self, store: Store, timeout: float) -> None:
        self._store, self._timeout = store, timeout
        self._abandoned: set[str] = set()  # our own claims that we could not release

    def read(self, address: Address) -> Head:
        return self._read(address)[0]

    @contextmanager
    def claim(self, address: Address) -> Iterator[Claim]:
        mine = f"{_CLAIM}{time.time_ns():x}{new_token()}"
        try:
            claim = Claim(self._acquire(address, mine))
            started = time.monotonic()
            yield claim
            head = claim.head
            log = [*head.log.split(), *claim.changed_rows][-_LOG_LENGTH:]
            head = head._replace(revision=head.revision + len(claim.changed_rows), log=" ".join(log))
            fields: dict[str, Any] = {mine: None, "revision": head.revision, "log": head.log}
            if claim.clears:
                fields["cleared"] = new_token()
                head = head._replace(cleared=(head.cleared[0], fields["cleared"]))
            if time.monotonic() - started > LEASE / 2:  # another may have written meanwhile: all must reload
                fields["era"] = new_token()
            self._set(address.key, fields)
            claim.head = head
        except BaseException as error:
            self._abandoned.add(mine)
            if not isinstance(error.__cause__, httpx.TimeoutException):  # or the caller would wait twice
                with suppress(StorageError):  # the first error is the one to report
                    self._break(address.key, [mine])
            raise

    def clear_namespace(self, namespace: str | None) -> None:
        self._set(digest(namespace), {"cleared": new_token()})
        self._outwait_claims()

    @contextmanager
    def freeze(self) -> Iterator[None]:
        self._set_frozen(True)
        try:
            self._outwait_claims()
            yield
        finally:
            self._set_frozen(False)

    def _acquire(self, address: Address, mine: str) -> Head:
        seen: dict[str, float] = {}
        deadline = time.monotonic() + LEASE + self._timeout
        self._set(address.key, {mine: True})
        while True:
            head, claims, manifest = self._read(address)
            now = time.monotonic()
            if manifest.frozen:
                raise StorageError(
                    "The store is being re-embedded, and takes no writes until that is done. "
                    "If it was interrupted, call reembed() again."
                )
            if claims == [mine]:
                return head
            if now > deadline:
                raise StorageError("Timed out while other workers were writing to the same scope. Try again.")
            rivals = [claim for claim in claims if claim != mine]
            first = all(mine < rival for rival in rivals)
            if dead := [r for r in rivals if now - seen.setdefault(r, now) > LEASE or r in self._abandoned]:
                self._break(address.key, dead)
            elif first != (mine in claims):
                self._set(address.key, {mine: first or None})
            else:
                time.sleep(random.uniform(0.005, 0.03))

    def _break(self, key: str, claims: Sequence[str]) -> None:
        """What their workers wrote is unknown, so a new era makes everyone reload."""
        self._set(key, {**dict.fromkeys(claims), "era": new_token()})
        self._abandoned.difference_update(claims)

    def _read(self, address: Address) -> tuple[Head, list[str], Manifest]:
        ids = [MANIFEST, digest(address.namespace), address.key]
        found = {row.id: row.fields or {} for row in self._store.control.get_page(ids)}
        fields, namespace, scope = (found.get(id, {}) for id in ids)
        if not fields:
            raise StorageError(f"The store at {self._store.connection.name} is gone. Open it again.")
        self._store.manifest = manifest = Manifest.parse(fields)
        era = manifest.generation, scope.get("era", "")
        cleared = namespace.get("cleared", ""), scope.get("cleared", "")
        return Head(era, cleared, scope.get("revision", 0), scope.get("log", "")), _claims(scope), manifest

    def _set(self, key: str, fields: dict[str, Any]) -> None:
        self._store.control.upsert([Row(key, fields, vector=NO_VECTOR)])

    def _set_frozen(self, frozen: bool) -> None:
        self._store.control.update([Row(MANIFEST, {"frozen": frozen or None})])

    def _outwait_claims(self) -> None:
        control, deadline = self._store.control, time.monotonic() + LEASE
        held = {row.id: set(claims) for row in control.get(control.ids()) if (claims := _claims(row.fields))}
        while held and time.monotonic() < deadline:
            time.sleep(0.02)
            rows = control.get(list(held))
            held = {
                row.id: still for row in rows if (still := held[row.id].intersection(_claims(row.fields)))
            }


def _claims(fields: dict[str, Any] | None) -> list[str]:
    return [name for name in fields or () if name.startswith(_CLAIM)]
