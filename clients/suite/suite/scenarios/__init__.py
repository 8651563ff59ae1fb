"""Importing these registers their scenarios."""

from . import calls, cancelling, loading, nesting, outages, pages, tags, waiting

__all__ = ["calls", "cancelling", "loading", "nesting", "outages", "pages", "tags", "waiting"]
