"""The catalogue, the search, and downloads, as the picker shows them."""

import pytest

from parlour.library.hub.staging import list_unfinished_downloads
from parlour.utils.paths import get_models_directory
from parlour_engine.backend import hardware
from tests.app.library.mock_hub import TOKEN
from tests.app.library.tiny_gguf import MIB, write_gguf

REPO = "acme/otter-GGUF"


@pytest.fixture(autouse=True)
def weights(hub, tmp_path):
    data = write_gguf(tmp_path / "otter.gguf", size=2 * MIB).read_bytes()
    hub.repos[REPO] = {"otter-Q8_0.gguf": data, "otter-Q4_K_M.gguf": data}
    return data


def download_half(user, hub):
    hub.stall_at = MIB
    card = user.search(REPO)[0]
    user.click(card.action)
    user.wait_until(lambda: card.status.text().startswith("1.0 MB of 2."))
    hub.stall_at = None
    return card


def test_a_computer_with_no_model_opens_at_the_recommendation_and_asks_the_hub_nothing(open_picker, hub):
    user = open_picker()
    cards = user.hub_page.list
    user.wait_until(
        lambda: user.hub_page.isVisible() and cards.cards and cards.cards[0].highlight.text() == "Recommended"
    )
    assert cards.cards[0].status_badge.text() == "Fits"
    assert "tokens a second" in cards.cards[0].details.text() and "Apache" in cards.cards[0].details.text()
    assert hub.requests == 0


def test_a_search_leads_to_the_files_and_a_first_download_loads_by_itself(open_picker, weights):
    user = open_picker()
    (result,) = user.search("otter")
    user.click(result.action)
    user.wait_until(lambda: user.hub_page.list.candidate_cards)
    cards = user.hub_page.list.cards
    user.wait_until(cards[0].status_badge.text)
    assert [(card.title.text(), card.status_badge.text()) for card in cards] == [
        ("otter-Q4_K_M", "Fits"),
        ("otter-Q8_0", "Fits"),
    ]
    user.click(cards[0].action)
    user.wait_until(lambda: user.chosen)
    assert user.chosen[0].read_bytes() == weights and cards[0].action.text() == "Load"
    user.wait_until(lambda: user.get_column(0) == ["otter-Q4_K_M"])
    user.click(user.hub_page.back)
    assert [card.title.text() for card in user.hub_page.list.cards] == [REPO]


def test_a_download_is_paused_and_resumed_and_ends_behind_the_chat(open_picker, hub, tmp_path):
    user = open_picker()
    user.picker.show_in_use(tmp_path / "otter.gguf")
    card = download_half(user, hub)
    assert user.picker.tabs.tabText(2) == "Downloads (1)"
    user.click(card.pause)
    user.wait_until(lambda: card.status.text().startswith("Paused"))
    user.click(card.action)
    user.picker.reject()
    user.wait_until(lambda: user.notices)
    assert "has been downloaded" in user.notices[0] and user.chosen == []
    assert hub.starts == [0, MIB]


def test_a_download_is_cancelled(open_picker, hub):
    user = open_picker()
    card = download_half(user, hub)
    user.click(card.cancel)
    user.wait_until(lambda: card.action.isVisible() and not list_unfinished_downloads())
    assert (card.action.text(), user.picker.tabs.tabText(2)) == ("Download", "Downloads")


def test_a_download_goes_on_after_a_restart(open_picker, hub, weights):
    user = open_picker()
    download_half(user, hub)
    user.picker.shut_down()
    again = open_picker()
    again.wait_until(lambda: again.chosen)
    assert again.chosen[0].read_bytes() == weights and hub.starts == [0, MIB]


def test_a_gated_model_explains_itself_and_takes_a_token(open_picker, hub):
    hub.gated.add(REPO)
    user = open_picker()
    card = user.search(REPO)[0]
    assert "token" in user.hub_page.note.text()
    user.click(card.action)
    user.click(card.token)
    assert "gated" in card.reason.text()
    dialog = user.dialog
    dialog.token.setText("hf_walrus")
    user.click(dialog.confirm)
    user.wait_until(lambda: "does not accept" in dialog.error.text())
    dialog.token.setText(f" {TOKEN} ")
    user.click(dialog.confirm)
    user.wait_until(lambda: user.chosen)


def test_a_model_that_is_too_large_is_downloaded_only_after_a_question(open_picker, hub, monkeypatch):
    monkeypatch.setattr(hardware, "get_available_memory", lambda: MIB)
    user = open_picker()
    card = user.search(REPO)[0]
    user.wait_until(lambda: card.status_badge.text() == "Too large")
    user.click(card.action)
    assert hub.fetched == []
    user.click(user.dialog.confirm)
    user.wait_until(lambda: user.local.isVisible() and user.details.load.text() == "Load anyway")
    assert user.chosen == []


def test_no_network_affects_only_the_search(open_picker, hub):
    write_gguf(get_models_directory() / "here.gguf")
    hub.shutdown()
    hub.server_close()
    user = open_picker()
    user.picker.tabs.setCurrentIndex(1)
    user.hub_page.query.setText("otter")
    user.click(user.hub_page.search)
    user.wait_until(user.hub_page.retry.isVisible)
    assert "Cannot reach Hugging Face" in user.hub_page.placeholder.description.text()
    user.click(user.hub_page.back)
    assert user.hub_page.list.candidate_cards
    user.wait_for_list(1)
