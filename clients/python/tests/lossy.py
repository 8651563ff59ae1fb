"""A proxy on loopback that loses replies, to make clients resend."""

import contextlib
import socket
import threading

from servers import HOST


@contextlib.contextmanager
def lossy_proxy(port, command, *, mute):
    """Gives its port. The first such command runs, but its connection closes in place of the
    reply, or with `mute` stays open and silent."""
    pending = [b"\r\n%b\r\n" % command.encode()]

    def pump(source, target, lost, is_request):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if is_request and pending and pending[0] in data:
                    lost.append(pending.pop())
                if is_request or not lost:
                    target.sendall(data)
                elif not mute:
                    break
        for end in source, target:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()

    def accept():
        with contextlib.suppress(OSError):
            while True:
                client, lost = listener.accept()[0], []
                server = socket.create_connection((HOST, port))
                for arguments in (client, server, lost, True), (server, client, lost, False):
                    threading.Thread(target=pump, args=arguments, daemon=True).start()

    with socket.create_server((HOST, 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]
