"""Allows one window for each data directory."""

import hashlib
import os
import time
from pathlib import Path

from PySide6.QtCore import QLockFile, QObject, Signal
from PySide6.QtNetwork import QLocalServer, QLocalSocket

from parlour.chats.database import StoreError

_LOCK_TIMEOUT_SECONDS = 10
_RETRY_SECONDS = 0.05
_STALE_MILLISECONDS = 2000
_MAX_MESSAGE_BYTES = 1 << 16
_TERMINATOR = b"\0"


class SingleInstance(QObject):
    """`launched_again` carries the model that a later launch named, or is empty."""

    launched_again = Signal(str)

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._directory = directory
        self._name = "parlour-" + hashlib.sha256(os.fsencode(directory.resolve())).hexdigest()[:16]
        self._lock = QLockFile(str(directory / "window.lock"))
        # A crash can leave a file that names no process. Whatever its age, Qt cannot remove one whose process lives.
        self._lock.setStaleLockTime(_STALE_MILLISECONDS)
        self._server = QLocalServer(self)
        self._server.setSocketOptions(QLocalServer.SocketOption.UserAccessOption)
        self._server.newConnection.connect(self._accept_connection)

    def acquire(self, model: str | None) -> bool:
        """Acquire the lock, or else notify the running instance and return False."""
        deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        while not self._lock.tryLock(0):
            # A lock that a crash left in a read-only directory looks held.
            if self._lock.error() != QLockFile.LockError.LockFailedError or not os.access(self._directory, os.W_OK):
                raise StoreError(f"Parlour cannot write in {self._directory}. Check its permissions and free space.")
            if self._notify_running_instance(model):
                return False
            if time.monotonic() > deadline:
                raise StoreError("Parlour is running already, but does not answer. End it, and try again.")
            time.sleep(_RETRY_SECONDS)  # the other is starting, or closing
        QLocalServer.removeServer(self._name)
        self._server.listen(self._name)
        return True

    def stop_listening(self) -> None:
        """Make later launches wait for this process to exit."""
        self._server.close()

    def close(self) -> None:
        """Release the lock."""
        self.stop_listening()
        self._lock.unlock()

    def _notify_running_instance(self, model: str | None) -> bool:
        socket = QLocalSocket()
        socket.connectToServer(self._name)
        if not socket.waitForConnected():
            return False
        # The window has another working directory.
        name = Path(model).absolute() if model and Path(model).exists() else model or ""
        socket.write(os.fsencode(name) + _TERMINATOR)
        socket.waitForBytesWritten()
        socket.close()
        return True

    def _accept_connection(self) -> None:
        socket = self._server.nextPendingConnection()

        def read() -> None:
            name, end, _ = bytes(socket.peek(_MAX_MESSAGE_BYTES).data()).partition(_TERMINATOR)
            if end:
                socket.readAll()
                self.launched_again.emit(os.fsdecode(name))

        socket.readyRead.connect(read)
        socket.disconnected.connect(socket.deleteLater)
        read()
