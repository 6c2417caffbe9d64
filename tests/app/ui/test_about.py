"""The About dialog, and the licences in it."""

import sys

import pytest

from parlour import licences
from parlour.ui.settings.about_dialog import AboutDialog


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Parlour needs `larch`, with an extra that needs `Rowan_Tree`. `birch` is for other systems and other extras."""
    requirements = {
        "parlour": ["larch[berries]>=1", "birch; extra == 'test'", "birch; sys_platform == 'plan9'"],
        "larch": ["rowan-tree; extra == 'berries'", "parlour"],
        "Rowan_Tree": [],
        "birch": [],
    }
    for name, needs in requirements.items():
        (directory := tmp_path / f"{name}-1.2.dist-info").mkdir()
        fields = [f"Name: {name}", "Version: 1.2", "License-Expression: MIT", *(f"Requires-Dist: {n}" for n in needs)]
        (directory / "METADATA").write_text("\n".join(fields))
        (directory / "LICENSE.txt").write_text(f"The terms of {name} <b>as written</b>")
        (directory / "RECORD").write_text(f"{directory.name}/LICENSE.txt,,\n{directory.name}/METADATA,,\n")
    monkeypatch.syspath_prepend(tmp_path)


def test_settings_lead_to_the_licence_of_each_library_that_parlour_needs(app, installed):
    app.window.open_settings()
    app.window.settings_dialog.about.click()
    dialog = app.window.findChild(AboutDialog)
    titles = [dialog.libraries.item(number).text() for number in range(dialog.libraries.count())]
    assert (dialog.heading.text(), titles) == ("Parlour 1.2", ["parlour 1.2", "larch 1.2", "Rowan_Tree 1.2"])
    dialog.libraries.setCurrentRow(2)
    assert "The terms of Rowan_Tree <b>as written</b>" in dialog.terms.toPlainText()


def test_an_installers_app_shows_the_licences_that_came_with_it(tmp_path, monkeypatch):
    (tmp_path / "licences").mkdir()
    (tmp_path / "licences/Python 3.11.7.txt").write_text("Zoë's terms", encoding="utf-8")
    monkeypatch.setattr(sys, "_MEIPASS", str(tmp_path), raising=False)
    assert licences.list_notices() == [licences.LicenceNotice("Python 3.11.7", "Zoë's terms")]
