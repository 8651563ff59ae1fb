"""Importing these registers their scenarios."""

from . import (  # noqa: F401
    ages,
    calls,
    cancelling,
    changing_nodes,
    loading,
    local_level,
    local_outages,
    nesting,
    outages,
    pages,
    passing,
    refreshing,
    tags,
    waiting,
)
