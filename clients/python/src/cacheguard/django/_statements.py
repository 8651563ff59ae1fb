"""Tells from an SQL statement whether it may write."""

import re

_FIRST_WORD = re.compile(r"(?:[\s(]|/\*.*?\*/|--[^\n]*\n)*(\w*)", re.DOTALL)
_NEXT_STATEMENT = re.compile(r";(?=\s*[A-Za-z(])")
_HARMLESS = "SELECT", "WITH", "SAVEPOINT", "RELEASE", "ROLLBACK", "SET", "SHOW"
# FOR UPDATE and FOR SHARE count too: a transaction that has locked rows must not wait for a loader.
_WRITING = re.compile(
    r"(?<![\"`])\b(?:INSERT|UPDATE|DELETE|MERGE|INTO|(?:FOR|KEY|IN)\s+SHARE)\b", re.IGNORECASE
)


def may_write(sql: object) -> bool:
    return not isinstance(sql, str) or any(map(_statement_may_write, _NEXT_STATEMENT.split(sql)))


def _statement_may_write(sql: str) -> bool:
    if not (found := _FIRST_WORD.match(sql)):
        return True
    return found[1].upper() not in _HARMLESS or bool(_WRITING.search(sql))
