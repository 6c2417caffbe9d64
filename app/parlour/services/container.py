"""Builds the services that a window or a command uses, and closes them in order."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from parlour.engine_thread import EngineThread
from parlour.engine_thread.events import EngineErrorEvent, EngineEvent
from parlour.library.load_options import get_load_options
from parlour.providers.local import LocalChatProvider
from parlour.providers.remote.provider import RemoteChatProvider
from parlour.services.approval import ApprovalService, RequestApproval
from parlour.services.generation import GenerationService
from parlour.services.retrieval import RetrievalService
from parlour.settings import LoadOptions, Settings, SettingsStore
from parlour.utils.errors import format_error
from parlour.utils.tasks import Dispatch
lazy from parlour_engine import Model


class ServiceContainer:
    """Use it from the thread that `dispatch` serves, where `on_event` and `request_approval` are also called.

    `load_model` and `choose_options` are passed to `EngineThread`.
    """

    def __init__(
        self,
        settings: Settings,
        dispatch: Dispatch,
        on_event: Callable[[EngineEvent], None],
        request_approval: RequestApproval,
        load_model: Callable[..., Model] | None = None,
        choose_options: Callable[[Path, LoadOptions], LoadOptions] = get_load_options,
    ) -> None:
        self.dispatch = dispatch
        self._on_event = on_event
        self.settings = SettingsStore(settings, lambda reason: on_event(EngineErrorEvent(reason)))
        self.engine = EngineThread(self._emit, lambda: self.settings.current, load_model, choose_options)
        self.local_provider = LocalChatProvider(self.engine)
        self.approvals = ApprovalService(request_approval)
        self.retrieval = RetrievalService(self.engine, self.approvals)
        self.generation = GenerationService(
            self.local_provider, RemoteChatProvider(), self.retrieval, self.approvals, dispatch
        )

    def evict_chat(self, chat_id: str) -> None:
        """Drop a deleted chat's indexes, consents and KV cache pages."""
        self.retrieval.evict_chat(chat_id)
        self.approvals.consents.revoke_chat(chat_id)
        self.engine.evict_chat(chat_id).add_done_callback(self._emit_failure)

    def close(self) -> None:
        """Cancel all requests, stop indexing, and wait until the disk cache is flushed."""
        self.generation.close()
        self.retrieval.close()
        self.engine.close()

    def _emit(self, event: EngineEvent) -> None:
        self.dispatch(partial(self._on_event, event))

    def _emit_failure(self, future: Future[None]) -> None:
        if isinstance(error := future.exception(), Exception):
            self._emit(EngineErrorEvent(format_error(error)))
