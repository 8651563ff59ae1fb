"""Ports that stay free while their server is down.

They lie below the ephemeral range, so no outgoing connection takes one. A test process owns a block
of them by keeping the block's first number bound for UDP, as tests/harness/src/ports.rs does.
"""

import socket

from .resp import HOST

_BLOCK = 100


def _binds(candidate, port):
    try:
        candidate.bind((HOST, port))
    except OSError:
        candidate.close()
        return False
    return True


def _owned_ports():
    claims = []
    for first in range(10_000, 30_000, _BLOCK):
        if _binds(claim := socket.socket(type=socket.SOCK_DGRAM), first):
            claims.append(claim)
            yield from range(first, first + _BLOCK)


_ports = _owned_ports()


def free_port():
    for port in _ports:
        with socket.socket() as probe:
            if _binds(probe, port):
                return port
    raise OSError("other tests hold every block of ports")
