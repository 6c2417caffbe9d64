"""Shows and hides the panels on either side of the chat."""

from PySide6.QtWidgets import QWidget

from parlour.chats.records import ChatOptions
from parlour.chats.repository import is_new, is_temporary
from parlour.settings import SettingsStore
from parlour.ui.chat import options_panel
from parlour.ui.chat.header import Header
from parlour.ui.chat.pane import ChatPane
from parlour.ui.models.controller import ModelController
from parlour.ui.sidebar import panel
from parlour.ui.widgets.layouts import create_column, create_row

_MIN_CHAT_WIDTH = 460
_MIN_WINDOW_HEIGHT = 480


class PanelController:
    """Lays the window out. If it is too narrow for both panels, the chat's settings hide the sidebar."""

    def __init__(
        self, window: QWidget, header: Header, pane: ChatPane, models: ModelController, settings: SettingsStore
    ) -> None:
        self._window = window
        self._header = header
        self._pane = pane
        self._models = models
        self._settings = settings
        self.sidebar = panel.Sidebar(pane.conversation)
        self.options = options_panel.OptionsPanel(pane.conversation.repository.persistent_store)
        window.setLayout(create_row(self.sidebar, create_column(header, pane, spacing=0), self.options, spacing=0))
        window.setMinimumSize(_MIN_CHAT_WIDTH + options_panel.WIDTH, _MIN_WINDOW_HEIGHT)
        self.options.hide()
        pane.chat_changed.connect(self._show_chat)
        self.options.changed.connect(self._change_options)
        self.options.close_button.clicked.connect(self.toggle_options)

    def update_visibility(self) -> None:
        """Show the enabled panels that fit the window's width."""
        is_wide_enough = self._window.width() >= panel.WIDTH + _MIN_CHAT_WIDTH + options_panel.WIDTH
        self.sidebar.setVisible(self._settings.current.show_sidebar and (is_wide_enough or self.options.isHidden()))
        self._header.options.setChecked(not self.options.isHidden())

    def show_sidebar(self, visible: bool) -> None:
        """Show or hide the sidebar, now and at the next start."""
        self._settings.update(show_sidebar=visible)
        self.update_visibility()
        if visible and self.sidebar.isHidden():
            self.toggle_options()

    def toggle_options(self) -> None:
        """Open or close the chat's settings."""
        is_opening = self.options.isHidden()
        (self.options.system_prompt if is_opening else self._pane.composer).setFocus()
        self.sidebar.hide()  # for a moment both panels could be shown, which would widen the window
        self.options.setVisible(is_opening)
        self.update_visibility()
        self._show_chat()

    def begin_search(self) -> None:
        """Focus the search box."""
        self.show_sidebar(True)
        self.sidebar.search.setFocus()
        self.sidebar.search.selectAll()

    def handle_escape(self) -> None:
        """Leave the search or the settings if either has the focus, or else pass the key to the chat."""
        focus = self._window.focusWidget()
        if self.sidebar.terms and self.sidebar.isAncestorOf(focus):
            self.sidebar.search.clear()
            self._pane.composer.setFocus()
        elif self.options.isAncestorOf(focus):
            self.toggle_options()
        else:
            self._pane.handle_escape()

    def _show_chat(self) -> None:
        conversation, header = self._pane.conversation, self._header
        header.more.setVisible(not is_new(conversation.chat_id))
        header.temporary.setVisible(is_new(conversation.chat_id))
        header.temporary.setChecked(is_temporary(conversation.chat_id))
        if not self.options.isHidden():
            self.options.show_options(conversation.options, self._models.capabilities.sampling)

    def _change_options(self, options: ChatOptions) -> None:
        with self._pane.catch_store_errors():
            self._pane.conversation.set_options(options)
