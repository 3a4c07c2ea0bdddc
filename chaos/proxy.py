"""A loopback proxy to PostgreSQL that loses answers and goes half-open on request."""

import re
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self


class Link:
    """One client's connection, and the proxy's own to the server."""

    def __init__(self, client: socket.socket, server: socket.socket) -> None:
        self.client, self.server = client, server
        self.losing_answer = False
        self.silent = False

    def lose_answer(self) -> None:
        """The server gets the request and completes it. The client sees its connection close."""
        self.losing_answer = True

    def go_silent(self) -> None:
        """Neither end hears of the other again, not even that it has closed. TCP still acknowledges."""
        self.silent = True

    def strand(self) -> None:
        """The client sees its connection close. The server never finds out."""
        self.silent = True
        self.client.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)  # close() alone would not wake a thread that is reading
            end.close()


@dataclass
class Trap:
    pattern: re.Pattern[bytes]
    fault: Callable[[Link], None]
    sprung: threading.Event = field(default_factory=threading.Event)


class Proxy:
    def __init__(self, server_port: int) -> None:
        self._server_port = server_port
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.port: int = self._listener.getsockname()[1]
        self._lock = threading.Lock()
        self._links: set[Link] = set()
        self._traps: list[Trap] = []

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for link in self._links.copy():
            link.close()

    def on(self, pattern: bytes, fault: Callable[[Link], None]) -> threading.Event:
        """Does this to the next connection whose client sends a match. The event is set when it has."""
        trap = Trap(re.compile(pattern, re.DOTALL), fault)
        with self._lock:
            self._traps.append(trap)
        return trap.sprung

    def silence_all(self) -> None:
        """New connections still work, as after a NAT has forgotten the old ones."""
        for link in self._links.copy():
            link.go_silent()

    def _accept(self) -> None:
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        try:
            link = Link(client, socket.create_connection(("127.0.0.1", self._server_port)))
        except OSError:
            client.close()
            return
        for end in (link.client, link.server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._links.add(link)
        answers = threading.Thread(target=self._pass_answers, args=(link,), daemon=True)
        answers.start()
        self._pass_requests(link)
        answers.join()
        link.close()
        self._links.discard(link)

    def _pass_requests(self, link: Link) -> None:
        with suppress(OSError):
            while data := link.client.recv(1 << 20):
                if self._traps and not (link.silent or link.losing_answer):
                    self._spring(link, data)
                if not link.silent:
                    link.server.sendall(data)
        if not link.silent:
            link.close()

    def _pass_answers(self, link: Link) -> None:
        with suppress(OSError):
            while data := link.server.recv(1 << 20):
                if link.losing_answer:
                    if data[-6:-1] == b"Z\0\0\0\5":  # ReadyForQuery: the request is complete
                        break
                elif not link.silent:
                    link.client.sendall(data)
        if not link.silent:
            link.close()

    def _spring(self, link: Link, data: bytes) -> None:
        with self._lock:
            trap = next((trap for trap in self._traps if trap.pattern.search(data)), None)
            if trap:
                self._traps.remove(trap)
                trap.fault(link)
                trap.sprung.set()
