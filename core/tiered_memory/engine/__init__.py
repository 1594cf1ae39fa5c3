"""A store's scopes in RAM. Everything above reads a `Snapshot` and writes by committing operations."""

from tiered_memory.engine import operations
from tiered_memory.engine.snapshot import Snapshot
from tiered_memory.engine.workspace import Workspace as Engine

__all__ = ["Engine", "Snapshot", "operations"]
