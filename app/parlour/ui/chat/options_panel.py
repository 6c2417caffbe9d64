"""The panel beside a chat for its system prompt, its sampling and the presets."""

from functools import partial

from msgspec.structs import replace
from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QCheckBox, QFrame, QLineEdit, QPlainTextEdit

from parlour.chats.records import ChatOptions, Preset
from parlour.chats.store import ChatStore
from parlour.ui.widgets.base_dialog import BaseDialog, open_confirmation
from parlour.ui.widgets.controls import Button, Label
from parlour.ui.widgets.fields import ComboBox, SpinBox, create_scroll_area, create_separator, get_raw_text
from parlour.ui.widgets.layouts import create_column, create_row
from parlour_engine.options import MAX_COUNT, Sampling

WIDTH = 300
_BOX_WIDTH = 88
# Each field of `SamplingOptions`: its name, what it does, its range and its decimals.
_SAMPLING_FIELDS = {
    "temperature": ("Temperature", "Higher is more inventive. 0 always takes the likeliest word.", 0, 5, 2),
    "top_p": ("Top P", "Choose among the likeliest words that add up to this share.", 0, 1, 2),
    "top_k": ("Top K", "Choose among this many of the likeliest words. 0 allows all.", 0, 1_000_000, 0),
    "min_p": ("Min P", "Leave out words with less than this share of the best one’s chance.", 0, 1, 2),
    "repetition_penalty": ("Repetition penalty", "Above 1, recent words become less likely.", 0.5, 3, 2),
    "presence_penalty": ("Presence penalty", "Above 0, the model moves on to new words sooner.", -2, 2, 2),
    "seed": ("Seed", "With a seed, the same chat gets the same reply.", 0, MAX_COUNT, 0),
}


class OptionsPanel(QFrame):
    """Shows a chat's options, and emits `changed` with new ones. An empty box keeps the model's own value."""

    changed = Signal(object)

    def __init__(self, store: ChatStore) -> None:
        super().__init__()
        self.setObjectName("options")
        self.setFixedWidth(WIDTH)
        self._store = store
        self._options = ChatOptions()
        self._presets: list[Preset] = []
        self.close_button = Button("Close chat settings", "icon", "close")
        self.preset = ComboBox("Preset", {})
        self.preset.setPlaceholderText("Custom")
        self.preset.setSizeAdjustPolicy(ComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.save = Button("Save as a preset…", "icon", "plus")
        self.delete = Button("Delete this preset", "icon", "delete")
        self.system_prompt = QPlainTextEdit(placeholderText="How should the model behave in this chat?")
        self.system_prompt.setAccessibleName("System prompt")
        self.system_prompt.setProperty("variant", "field")
        self.system_prompt.setTabChangesFocus(True)
        self.system_prompt.setFixedHeight(124)
        self.spin_boxes = {
            field: SpinBox(name, minimum, maximum, decimals=decimals, unset="Random")
            for field, (name, _, minimum, maximum, decimals) in _SAMPLING_FIELDS.items()
        }
        self.max_tokens = SpinBox("Max tokens", 1, MAX_COUNT, unset="No limit")
        self._lay_out()

        self.system_prompt.textChanged.connect(lambda: self._change(system_prompt=get_raw_text(self.system_prompt)))
        self.max_tokens.changed.connect(lambda: self._change(max_tokens=self.max_tokens.number))
        for field, number in self.spin_boxes.items():
            number.changed.connect(partial(self._change_sampling, field))
        self.preset.selected.connect(self._apply_preset)
        self.save.clicked.connect(self._ask_for_name)
        self.delete.clicked.connect(self._confirm_delete)

    def show_options(self, options: ChatOptions, defaults: Sampling) -> None:
        """Show a chat's options, with the model's `defaults` as placeholders."""
        self._options = options
        if options.system_prompt != get_raw_text(self.system_prompt):
            with QSignalBlocker(self.system_prompt):
                self.system_prompt.setPlainText(options.system_prompt)
        for field, number in self.spin_boxes.items():
            default = getattr(defaults, field)
            unset = None if default is None else self.locale().toString(float(default), "f", number.decimals())
            number.set_number(getattr(options.sampling, field), unset=unset)
        self.max_tokens.set_number(options.max_tokens)
        self._show_presets()

    def _lay_out(self) -> None:
        lines = []
        tips = [description for _, description, *_ in _SAMPLING_FIELDS.values()] + [
            "The most tokens that a reply may have."
        ]
        for number, tip in zip([*self.spin_boxes.values(), self.max_tokens], tips, strict=True):
            label = Label(number.accessibleName())
            number.setFixedWidth(_BOX_WIDTH)
            number.setAccessibleDescription(tip)
            for part in (label, number):
                part.setToolTip(tip)
            lines.append(create_row(label, None, number))
        presets = create_row(self.preset, self.save, self.delete, spacing=4)
        presets.setStretch(0, 1)
        body = create_column(
            create_column(Label("Preset", "strong"), presets, spacing=6),
            create_column(Label("System prompt", "strong"), self.system_prompt, spacing=6),
            create_separator(),
            create_column(
                Label("Sampling", "strong"), Label("An empty box keeps the model’s own value.", "caption"), spacing=0
            ),
            create_column(*lines, spacing=6),
            None,
            spacing=14,
        )
        body.setContentsMargins(18, 4, 16, 16)
        top = create_row(Label("Chat settings", "heading"), None, self.close_button)
        top.setContentsMargins(18, 15, 14, 4)
        self.setLayout(create_column(top, create_scroll_area(body)))

    def _change(self, **values: object) -> None:
        self.changed.emit(replace(self._options, **values))

    def _change_sampling(self, field: str) -> None:
        self._change(sampling=replace(self._options.sampling, **{field: self.spin_boxes[field].number}))

    def _show_presets(self) -> None:
        presets = [Preset("The model’s defaults", ChatOptions()), *self._store.list_presets()]
        if presets != self._presets:
            self._presets = presets
            self.preset.set_items({})
            for number, preset in enumerate(presets):
                self.preset.addItem(preset.name + " (for new chats)" * preset.is_default, number)
        current = replace(self._options, model=None, collections=())
        matches = [number for number, preset in enumerate(presets) if preset.options == current]
        if self.preset.currentIndex() not in matches:
            self.preset.setCurrentIndex(matches[0] if matches else -1)
        self.delete.setEnabled(self.preset.currentIndex() > 0)

    def _apply_preset(self, number: int) -> None:
        current = self._options
        self.changed.emit(replace(self._presets[number].options, model=current.model, collections=current.collections))
        self._show_presets()

    def _ask_for_name(self) -> None:
        current = self._presets[self.preset.currentIndex()] if self.preset.currentIndex() > 0 else None
        dialog = BaseDialog(self, "Save as a preset", "Save")
        name = QLineEdit(current.name if current else "", placeholderText="Name", maxLength=80)
        name.setAccessibleName("Name")
        is_default = QCheckBox("Start new chats with this preset")
        is_default.setChecked(bool(current and current.is_default))
        description = "A preset holds the system prompt and the sampling. It replaces any other of the same name."
        dialog.set_body(Label(description, "muted", wrap=True), name, is_default)

        def save() -> None:
            if not name.text().strip():
                dialog.show_error("Give the preset a name.")
                return
            self._store.save_preset(Preset(name.text().strip(), self._options, is_default.isChecked()))
            self._show_presets()
            self.preset.setCurrentIndex([preset.name for preset in self._presets].index(name.text().strip()))
            self._show_presets()
            dialog.accept()

        dialog.confirm.setDefault(True)
        dialog.confirm.clicked.connect(save)
        dialog.open()
        name.setFocus(Qt.FocusReason.OtherFocusReason)

    def _confirm_delete(self) -> None:
        name = self._presets[self.preset.currentIndex()].name
        question = open_confirmation(
            self, "Delete preset", f"Delete “{name}”? Chats that use it keep their settings.", "Delete"
        )
        question.accepted.connect(lambda: self._store.delete_preset(name))
        question.accepted.connect(self._show_presets)
