"""A fake model instead of the engine's."""

import pytest

from parlour_engine import Model
from tests.app.fake_model import FakeModel


@pytest.fixture
def model(monkeypatch):
    fake = FakeModel()
    monkeypatch.setattr(Model, "load", fake.load)
    return fake
