"""The `tiered-memory` command. Whatever is slow to import waits until a command runs, so help is quick."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

import typer

from tiered_memory.cli.app import app
from tiered_memory.cli.terminal import note
from tiered_memory.errors import TieredMemoryError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and give the exit status. Whatever goes wrong is one line on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every console can show every memory
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
            command = typer.main.get_command(app)
            return command.main(arguments, "tiered-memory", standalone_mode=False) or 0
    except typer.TyperException as error:
        usage = getattr(error, "ctx", None)
        return _fail(error.format_message() + (f" (see {usage.command_path} --help)" if usage else ""), 2)
    except typer.Abort:
        return _fail("Cancelled. Nothing was changed.")
    except Exception as error:
        if os.environ.get("TIERED_MEMORY_TRACEBACK"):
            raise
        if isinstance(error, TieredMemoryError | OSError):
            return _fail(str(error))
        return _fail(f"Unexpected {error!r}. Set TIERED_MEMORY_TRACEBACK=1 to see where.")


def _fail(message: str, status: int = 1) -> int:
    note(f"Error: {' '.join(message.splitlines())}")
    return status
