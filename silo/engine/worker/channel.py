"""Messages, and descriptors with them, over a socket pair. It needs no /dev/shm.

The parent's end never blocks, so a worker that stops in the middle of a message cannot stop the parent.
"""

import os
import pickle
import socket
from collections import deque
from collections.abc import Sequence
from typing import Any

_HEADER_BYTES = 8


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.descriptors: deque[int] = deque()
        self._incoming = bytearray()
        self._outgoing: deque[tuple[memoryview, list[int]]] = deque()

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        frame = memoryview(len(body).to_bytes(_HEADER_BYTES, "little") + body)
        self._outgoing.append((frame, list(map(os.dup, descriptors))))
        self.flush()

    @property
    def has_backlog(self) -> bool:
        return bool(self._outgoing)

    def flush(self) -> None:
        while self._outgoing:
            frame, descriptors = self._outgoing[0]
            try:
                sent = socket.send_fds(self.socket, [frame], descriptors) if descriptors else self.socket.send(frame)
            except BlockingIOError:
                return
            except ConnectionError:
                sent = len(frame)  # The reader learns of the other side's death.
            for descriptor in descriptors:
                os.close(descriptor)
            self._outgoing[0] = (frame[sent:], [])
            if sent == len(frame):
                self._outgoing.popleft()

    def receive(self) -> list[Any]:
        """Reads once, and returns the messages that are whole. Raises EOFError when the other side is gone."""
        try:
            data, descriptors, _, _ = socket.recv_fds(self.socket, 2**18, 4)
        except BlockingIOError:
            return []
        except ConnectionError:
            raise EOFError from None
        if not data:
            raise EOFError
        self.descriptors.extend(descriptors)
        self._incoming += data
        messages = []
        while len(self._incoming) >= (end := _HEADER_BYTES + int.from_bytes(self._incoming[:_HEADER_BYTES], "little")):
            messages.append(pickle.loads(self._incoming[_HEADER_BYTES:end]))
            del self._incoming[:end]
        return messages

    def close(self) -> None:
        for descriptor in (descriptor for _, descriptors in self._outgoing for descriptor in descriptors):
            os.close(descriptor)
        self._outgoing.clear()
        self.socket.close()
