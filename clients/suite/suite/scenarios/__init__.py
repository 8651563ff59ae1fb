"""Importing these registers their scenarios."""

from . import (  # noqa: F401
    ages,
    calls,
    cancelling,
    changing_nodes,
    loading,
    local_level,
    local_outages,
    losses,
    nesting,
    outages,
    pages,
    passing,
    refreshing,
    settings,
    tags,
    transport,
    waiting,
)
