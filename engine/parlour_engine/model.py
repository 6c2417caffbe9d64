"""A loaded model: the engine's public face."""

import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any, Self

import numpy as np

from parlour_engine.cache.disk_cache import DiskCache
from parlour_engine.cache.disk_connector import DiskCacheConnector
from parlour_engine.cache.manager import KVCacheManager
from parlour_engine.context import Context
from parlour_engine.embedding import Embedder
from parlour_engine.errors import Cancelled, EngineError, check_range
from parlour_engine.families.config import MAX_DIMENSION, Config
from parlour_engine.families.registry import build_program, is_speech_model
from parlour_engine.files.fingerprint import Fingerprint
from parlour_engine.files.gguf_file import GgufFile
from parlour_engine.generation.events import Event, Failed, Finished, Piece
from parlour_engine.generation.input_processor import InputProcessor
from parlour_engine.generation.reply import Reply
from parlour_engine.generation.request import ChatRequest, CompletionRequest, Message, Request, make_request
from parlour_engine.generation.scheduler import Scheduler
from parlour_engine.loader.defaults import list_load_warnings, read_default_sampling, read_template
from parlour_engine.loader.gpu_load import OffloadOptions
from parlour_engine.loader.load import BackendLoader, LoadedBackend, LoadPlan, load_backend
from parlour_engine.loader.model_info import LONG_FACTORS, ModelFileInfo
from parlour_engine.options import GpuLayers
from parlour_engine.program.ops import Floats
from parlour_engine.program.planning import plan
from parlour_engine.text.chat_template import ChatTemplate

MAX_THREADS = 512

log = logging.getLogger(__name__)


class Model:
    """Made by `load`. One thread at a time may use it; only `Reply.cancel` is safe from others."""

    def __init__(
        self,
        file: GgufFile,
        config: Config,
        fingerprint: Fingerprint,
        template: ChatTemplate,
        loaded: LoadedBackend,
        disk_cache: DiskCache | None,
    ) -> None:
        backend, memory, tokenizer = loaded.backend, loaded.memory, template.tokenizer
        self.name = file.path.stem
        self.tokenizer = tokenizer
        self.template = template
        self.sampling = read_default_sampling(file.metadata)
        """The defaults, with what the file suggests."""
        self.backend = backend
        self.threads = backend.threads
        self.instruction_set = backend.instruction_set
        self.device = backend.device
        """The GPU's name, or "CPU"."""
        self.layers = len(config.layers)
        self.gpu_layers = loaded.gpu_layers
        self.experts_in_ram = loaded.experts_in_ram
        """Whether the experts of the layers on the GPU run on the CPU."""
        self.cpu_reason = loaded.cpu_reason
        """Why no layer is on a GPU, as text for the user."""
        self.context_length = memory.context_length
        self.notices = list(list_load_warnings(config, template, loaded))
        """Warnings from loading, as text for the user."""
        self._input_processor = InputProcessor(template, memory.context_length)
        self.embedding_width = config.width
        self._only_embeds = config.pooling is not None
        self._embedder = Embedder(backend, tokenizer, config, memory.context_length)
        self._variant = LONG_FACTORS if LONG_FACTORS in file.tensors and config.is_stretched else ""
        sequences = KVCacheManager(backend, memory.capacity)
        self._fingerprint = fingerprint
        mirror = DiskCacheConnector(disk_cache, sequences, backend, self._fingerprint) if disk_cache else None
        self._scheduler: Scheduler | None = Scheduler(backend, sequences, mirror)
        self._streams: dict[int, deque[Event]] = {}
        self._unclaimed: deque[Event] = deque()

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        threads: int | None = None,
        gpu_layers: GpuLayers | None = None,
        experts_in_ram: bool | None = None,
        context_length: int | None = None,
        mlock: bool = False,
        kv_type: str = "q16",
        chat_template: str | None = None,
        disk_cache: DiskCache | None = None,
        progress: Callable[[float], None] | None = None,
        cancel: threading.Event | None = None,
        placer: BackendLoader = load_backend,
    ) -> Self:
        """Load a GGUF file. `chat_template` replaces the file's own. `gpu_layers` is a number or "auto".

        `progress` gets a fraction, and setting `cancel` makes this raise Cancelled. `placer` decides where it runs.
        """
        limits = (
            ("threads", threads, 1, MAX_THREADS),
            ("gpu_layers", None if gpu_layers == "auto" else gpu_layers, 0, MAX_DIMENSION),
            ("context_length", context_length, 2, MAX_DIMENSION),
        )
        for name, value, minimum, maximum in limits:
            if value is not None:
                check_range(name, value, minimum, maximum)

        def report(fraction: float) -> None:
            if cancel and cancel.is_set():
                raise Cancelled("Loading was cancelled.")
            if progress:
                progress(fraction)

        def report_placing(fraction: float) -> None:
            if template.done():
                template.result()  # so that a fault in the tokenizer does not wait for all the weights
            report(fraction)

        report(0.0)
        with ExitStack() as on_failure, ThreadPoolExecutor(1, "parlour-tokenizer") as executor:
            file = GgufFile.open(path)
            fingerprint = on_failure.enter_context(closing(Fingerprint(*file.parts)))
            config, program = build_program(file, context_length)
            if is_speech_model(config):
                raise EngineError(f"{file.path.stem} turns speech into text, and cannot chat. Choose a chat model.")
            offload_options = OffloadOptions(gpu_layers, experts_in_ram, context_length)
            load_plan = LoadPlan(
                plan(program), ModelFileInfo.of(file, config, program, kv_type), offload_options, kv_type, threads
            )
            # Placing the weights is native work that leaves the interpreter free.
            template = executor.submit(read_template, config, chat_template)
            loaded = placer(load_plan, file, fingerprint, report_placing)
            on_failure.callback(loaded.backend.close)
            model = cls(file, config, fingerprint, template.result(), loaded, disk_cache)
            report(1.0)
            on_failure.pop_all()

        if mlock:
            try:
                model.backend.lock_weights()
            except EngineError as refusal:
                model.notices.append(str(refusal))
        for notice in model.notices:
            log.warning("%s", notice)
        log.info("Loaded %s: %s, %d threads, %s", model.name, model.instruction_set, model.threads, loaded.memory)
        return model

    @property
    def gpu_bytes(self) -> int:
        """The GPU's memory that the model holds now."""
        return self.backend.gpu_bytes

    @property
    def placement(self) -> str:
        """Where the model runs, as text for the user."""
        if not self.gpu_layers:
            return f"CPU. {self.cpu_reason}"
        experts = ", experts in RAM" if self.experts_in_ram else ""
        return f"{self.device}: {self.gpu_layers} of {self.layers} layers{experts}, {self.gpu_bytes >> 20:,} MiB"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End all replies, flush their pages to the disk cache, and give back the memory."""
        if self._scheduler:
            self._scheduler.close()
            self._scheduler = None
        self.backend.close()
        self._fingerprint.close()

    def context(self, sequences: int = 1, *, profile: bool = False) -> Context:
        """A fresh state for working with logits directly. With `profile` it times each op."""
        self._check_writes()
        return Context(self.backend, self._fingerprint, self._variant, self.context_length, sequences, profile)

    def embed(self, texts: Sequence[str], pooling: str | None = None, truncate: bool = False) -> Floats:
        """A vector of unit length for each text, [N, D]. A text that is too long is an error unless `truncate` is set.

        `pooling` is "mean", "first" or "last", and defaults to the file's. "none" gives every token's row as it is,
        one text after another.
        """
        self._open_scheduler()
        return np.vstack(
            [np.empty((0, self.embedding_width), np.float32), *self._embedder.embed(texts, pooling, truncate)]
        )

    def chat(self, messages: Sequence[Message], **options: Any) -> Generator[Piece, None, None]:
        """Stream the answer of the next assistant message. Keywords are fields of `ChatRequest` or `Sampling`."""
        yield from self._pieces(make_request(ChatRequest, messages, self.sampling, options))

    def complete(self, prompt: str | Sequence[int], **options: Any) -> Generator[Piece, None, None]:
        """Stream what follows a text, with no template. Keywords are fields of `CompletionRequest` or `Sampling`."""
        yield from self._pieces(make_request(CompletionRequest, prompt, self.sampling, options))

    def stream(self, request: Request) -> Generator[Event, None, None]:
        """Submit a request and step until it ends. A failure is raised, and closing the generator cancels."""
        reply = self.submit(request)
        if reply.dropped_messages:
            log.warning(
                "The context is full, so the model does not see the %d oldest messages.", reply.dropped_messages
            )
        queue = self._streams[reply.id] = deque()
        try:
            while True:
                while not queue:
                    self._step()
                event = queue.popleft()
                if isinstance(event, Failed):
                    raise event.error
                yield event
                if isinstance(event, Finished):
                    return
        finally:
            del self._streams[reply.id]
            if self._scheduler:
                self._scheduler.remove(reply)

    def submit(self, request: Request) -> Reply:
        """Queue a request, whose events then come from `step`. Old turns that do not fit are left out."""
        self._check_writes()
        reply = self._input_processor.make(request)
        self._open_scheduler().add(reply)
        return reply

    @property
    def busy(self) -> bool:
        """Whether `step` has more to do or to report."""
        return bool(self._unclaimed or (self._scheduler and self._scheduler.busy))

    def step(self) -> list[Event]:
        """Advance all submitted replies by one batch."""
        self._step()
        events = list(self._unclaimed)
        self._unclaimed.clear()
        return events

    def forget(self, owner: str) -> None:
        """Cancel a chat's replies, and delete the cached pages that only it used, in memory and on disk."""
        self._open_scheduler().forget(owner)

    def _pieces(self, request: Request) -> Generator[Piece, None, None]:
        with closing(self.stream(request)) as events:
            yield from (event for event in events if isinstance(event, Piece))

    def _step(self) -> None:
        for event in self._open_scheduler().step():
            self._streams.get(event.reply_id, self._unclaimed).append(event)

    def _open_scheduler(self) -> Scheduler:
        if self._scheduler is None:
            raise EngineError("The model is closed. Load it again.")
        return self._scheduler

    def _check_writes(self) -> None:
        self._open_scheduler()
        if self._only_embeds:
            raise EngineError(f"{self.name} is an embedding model, which cannot write text. Choose a chat model.")
