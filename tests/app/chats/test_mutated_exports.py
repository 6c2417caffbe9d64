"""Whatever a file holds, importing it gives a clear error or whole chats."""

from contextlib import closing
from datetime import date

from parlour.chats import exporters
from parlour.chats.database import StoreError, connect_in_memory
from parlour.chats.importers import import_file
from parlour.chats.store import ChatStore
from parlour.ui.sidebar.chat_list import group_chats
from tests.app.chats.sample_exports import mutate_export
from tests.fuzzing import fuzz


def is_imported_completely(path):
    """False if the file is rejected."""
    with closing(ChatStore(connect_in_memory())) as store, closing(ChatStore(connect_in_memory())) as other:
        try:
            result = import_file(store, path)
        except StoreError as error:
            assert str(error).startswith(path.name) and str(error).encode() and store.list_chats() == []
            return False
        chats = store.list_chats()
        assert len(chats) == result.added_count == sum(map(len, group_chats(chats, date(2026, 1, 1)).values()))
        assert import_file(store, path).added_count == 0
        for chat in chats:
            assert store.get_turns(chat.id) and b"".join(
                exporters.encode_markdown(chat, store.get_options(chat.id), store.get_turns(chat.id))
            )
        path.write_bytes(b"".join(exporters.encode_json(map(store.get_tree, reversed(chats)))))
        import_file(other, path)
        assert list(map(other.get_tree, other.list_chats())) == list(map(store.get_tree, chats))
        return True


def test_a_spoiled_export_is_refused_by_name_or_comes_in_whole(tmp_path):
    path = tmp_path / "spoiled.json"

    def case(random):
        path.write_bytes(mutate_export(random))
        return is_imported_completely(path)

    outcomes = fuzz(case, 300)
    assert 1 / 6 < sum(outcomes) / len(outcomes) < 5 / 6
