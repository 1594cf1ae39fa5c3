"""The argument and the options that say which store a command works on."""

import os
import pkgutil
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Final

from typer import Argument, Option

from tiered_memory.errors import InvalidInputError

if TYPE_CHECKING:
    from tiered_memory.memory import TieredMemory

TOKEN_VARIABLE: Final = "TIERED_MEMORY_TOKEN"


def _setting(name: str, metavar: str, help: str) -> Any:
    variable = f"TIERED_MEMORY_{name.upper().replace('-', '_')}"
    return Option(f"--{name}", metavar=metavar, envvar=variable, show_envvar=False, help=help)


@dataclass(frozen=True)
class StoreOptions:
    location: Annotated[
        str, Argument(metavar="STORE", help=f"A folder, or a server's URL (its token is ${TOKEN_VARIABLE}).")
    ]
    namespace: Annotated[str | None, _setting("namespace", "NAME", "The namespace, if you use them.")] = None
    embedder: Annotated[
        str | None, _setting("embedder", "NAME", "A model's name or folder, or your own as module:name.")
    ] = None
    tenant: Annotated[str | None, _setting("tenant", "NAME", "The server's tenant.")] = None
    database: Annotated[str | None, _setting("database", "NAME", "The server's database.")] = None
    ca_file: Annotated[str | None, _setting("ca-file", "FILE", "The CA that signed the server's key.")] = None

    @property
    def folder(self) -> Path | None:
        return None if is_url(self.location) else Path(self.location).expanduser()

    def open(self, **options: Any) -> "TieredMemory":
        """If an MCP server has the folder open, this waits for it to let go."""
        from tiered_memory.cli.sharing import Queue

        return Queue(self.folder).wait_for(partial(self.open_now, **options))

    def open_now(self, *, create: bool = False, **options: Any) -> "TieredMemory":
        from tiered_memory.memory import TieredMemory

        if is_url(self.location):
            options |= dict(tenant=self.tenant, database=self.database, verify=self.ca_file or True)
            if token := os.environ.get(TOKEN_VARIABLE, "").strip():
                # Proxies read the first, and Chroma Cloud the second.
                options["headers"] = {"Authorization": f"Bearer {token}", "X-Chroma-Token": token}
        options |= dict(namespace=self.namespace, embedder=self.load_embedder(), create=create)
        return TieredMemory(self.location, **options)

    def load_embedder(self) -> Any:
        module, _, name = (self.embedder or "").partition(":")
        if not all(part.isidentifier() for part in f"{module}.{name}".split(".")):
            return self.embedder
        if "" not in sys.path:
            sys.path.append("")  # the user's module is likely in the current folder
        try:
            return pkgutil.resolve_name(f"{module}:{name}")
        except (ImportError, AttributeError, ValueError) as error:
            raise InvalidInputError(f"Cannot import the embedder {self.embedder}: {error}") from error


def is_url(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))
