"""Starts Qt, opens the window and runs until it closes."""

import gc
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from types import TracebackType

from PySide6.QtCore import QMessageLogContext, QSocketNotifier, Qt, QtMsgType, qInstallMessageHandler
from PySide6.QtWidgets import QApplication, QMessageBox

from parlour.chats.database import StoreError
from parlour.chats.repository import ChatRepository
from parlour.settings import CorruptSettingsError, Settings, SettingsError, load_settings, save_settings
from parlour.ui import theme
from parlour.ui.main_window import MainWindow
from parlour.ui.single_instance import SingleInstance
from parlour.ui.system_libraries import format_startup_error
from parlour.utils.paths import get_data_directory
from parlour_engine.errors import EngineError

_NO_DISPLAY = "no display can be reached. Start Parlour from a desktop session, or use `parlour ask` in a terminal."


def run(model: str | None) -> None:
    """Show the window, with this model or else the last one used. If one is open already, it is raised instead."""
    application = _create_application()
    application.setApplicationName("Parlour")
    try:
        with closing(SingleInstance(get_data_directory())) as instance:
            if instance.acquire(model):
                _run_window(application, instance, model)
    except (StoreError, SettingsError, EngineError, OSError) as error:
        # After a click on an icon there is no terminal to read the message in.
        if not sys.stderr.isatty() and application.platformName() != "offscreen":
            box = QMessageBox(QMessageBox.Icon.Critical, "Parlour", str(error), textFormat=Qt.TextFormat.PlainText)
            with _quit_on_signals(application):
                box.exec()
        raise


def _run_window(application: QApplication, instance: SingleInstance, model: str | None) -> None:
    try:
        settings, warning = load_settings(), ""
    except CorruptSettingsError:
        settings, warning = Settings(), "Your settings were damaged, so they are back at their defaults."
        save_settings(settings)
    application.setWindowIcon(theme.get_icon("parlour", size=64))
    theme.install_theme(application, settings.theme, settings.text_zoom)
    with (
        closing(ChatRepository(get_data_directory())) as repository,
        closing(MainWindow(repository, settings)) as window,
    ):

        def show_exception(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
            if isinstance(error, StoreError) and window.isHidden():
                print(error, file=sys.stderr)
            elif isinstance(error, StoreError):
                window.chat.banner.show_error(str(error))
            else:
                sys.__excepthook__(kind, error, trace)
                window.chat.banner.show_error(f"Parlour met an unexpected error: {error!r}")

        sys.excepthook = show_exception
        if warning:
            window.chat.banner.show_error(warning)
        instance.launched_again.connect(window.handle_second_launch)
        window.closing.connect(instance.stop_listening)
        window.show()
        window.start(model)
        gc.freeze()  # a full collection that went through the modules and the window would take several frames
        with _quit_on_signals(application):
            application.exec()


def _create_application() -> QApplication:
    # Qt aborts the process when it finds no screen, and the message handler is the last code to run before that.
    def exit_on_fatal(kind: QtMsgType, context: QMessageLogContext, text: str) -> None:
        if kind == QtMsgType.QtFatalMsg:
            print(format_startup_error(_NO_DISPLAY), file=sys.stderr, flush=True)
            os._exit(1)

    qInstallMessageHandler(exit_on_fatal)
    application = QApplication(["parlour"])
    qInstallMessageHandler(None)
    return application


@contextmanager
def _quit_on_signals(application: QApplication) -> Iterator[None]:
    # Python handles a signal only when it next runs, so the signal has to wake Qt's idle loop.
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        notifier = QSocketNotifier(reader.fileno(), QSocketNotifier.Type.Read)
        notifier.activated.connect(lambda: reader.recv(1))
        signal.set_wakeup_fd(writer.fileno())
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: application.exit())
        try:
            yield
        finally:
            signal.set_wakeup_fd(-1)
            notifier.setEnabled(False)
