"""A web page on which to see and correct what is remembered."""

try:
    from tiered_memory.ui.site import app
except ModuleNotFoundError as error:
    raise ImportError('The page needs an extra. Run: pip install "llm-tiered-memory[ui]"') from error

__all__ = ["app"]
