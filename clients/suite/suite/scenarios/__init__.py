"""Importing these registers their scenarios."""

from . import (  # noqa: F401
    ages,
    calls,
    cancelling,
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
