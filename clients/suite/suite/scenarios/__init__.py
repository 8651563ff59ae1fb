"""Importing these registers their scenarios."""

from . import (  # noqa: F401
    calls,
    cancelling,
    loading,
    local_level,
    local_outages,
    nesting,
    outages,
    pages,
    tags,
    waiting,
)
