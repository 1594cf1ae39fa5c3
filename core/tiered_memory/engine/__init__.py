"""A store's scopes in RAM. Everything above reads a `Snapshot` and writes by committing operations."""

from tiered_memory.engine import operations
from tiered_memory.engine.engine import Engine, Options, Plan
from tiered_memory.engine.snapshot import Snapshot

__all__ = ["Engine", "Options", "Plan", "Snapshot", "operations"]
