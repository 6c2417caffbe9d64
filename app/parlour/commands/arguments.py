"""Defines the commands' arguments and help. It imports nothing heavy, so `--help` is instant."""

import argparse
from collections.abc import Callable, Sequence
from typing import NoReturn

_MODEL_HELP = "a GGUF file, a name in the library, or a Hugging Face name"
_COMMANDS = {
    "ask": "stream one reply",
    "pull": "download a model into the library",
    "import": "turn a Hugging Face checkpoint into a GGUF file",
    "models": "list the models on this computer",
    "search": "find the passages of documents that best match a query",
    "transcribe": "print the words spoken in a sound file",
    "serve": "answer OpenAI's API for other programs",
    "bench": "measure a model's speed",
    "cache": "show or clear the disk cache",
}
_MAX_COUNT = 2**31 - 1


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(1, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    """The options, with `module` naming the module of this package whose `run` takes them."""
    command = arguments[0] if arguments else None
    if command not in _COMMANDS:
        return _build_window_parser().parse_args(arguments)
    parser = _Parser(prog=f"parlour {command}", description=f"{_COMMANDS[command][0].upper()}{_COMMANDS[command][1:]}.")
    parser.set_defaults(module="import_" if command == "import" else command)
    match command:
        case "ask":
            _add_ask(parser)
        case "pull":
            parser.add_argument("name", metavar="REPO[:QUANT]", help="a GGUF repository, or a checkpoint to import")
        case "import":
            parser.add_argument("source", metavar="SOURCE", help="a checkpoint's folder, or a Hugging Face name")
            parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the file to write")
            parser.add_argument("--quant", default="Q8_0", help="F32, F16, Q8_0, Q4_0, ... (default: %(default)s)")
        case "models":
            parser.add_argument("directories", metavar="FOLDER", nargs="*", help="where to look (default: the library)")
            parser.add_argument(
                "--online", metavar="WORDS", nargs="?", const="", help="list the catalogue, or search Hugging Face"
            )
            parser.add_argument("--json", action="store_true", help="print a list of objects")
        case "search":
            _add_search(parser)
        case "transcribe":
            _add_transcribe(parser)
        case "serve":
            _add_serve(parser)
        case "bench":
            _add_bench(parser)
        case "cache":
            parser.add_argument("--clear", action="store_true", help="delete every cached page")
    return parser.parse_args(arguments[1:])


def _build_window_parser() -> _Parser:
    commands = "\n".join(f"  {name:<12}{summary}" for name, summary in _COMMANDS.items())
    parser = _Parser(
        prog="parlour",
        usage="parlour [MODEL]\n       parlour COMMAND [OPTIONS]",
        description="Chat with a language model on this computer. With no command, the window opens.",
        epilog=f"commands (each takes --help):\n{commands}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(module="window")
    parser.add_argument("model", metavar="MODEL", nargs="?", help=_MODEL_HELP)
    parser.add_argument("--version", dest="module", action="store_const", const="version", help="print the version")
    return parser


def _add_ask(parser: _Parser) -> None:
    parser.add_argument("prompt", metavar="PROMPT", nargs="?", default="", help="piped input is put before it")
    parser.add_argument("-m", "--model", help=f"{_MODEL_HELP} (default: the window's)")
    parser.add_argument("--system", metavar="TEXT", help="the system prompt")
    parser.add_argument("--temperature", metavar="T", type=float, help="0 always takes the likeliest token")
    parser.add_argument("--seed", metavar="N", type=int, help="makes sampling repeatable")
    parser.add_argument("--max-tokens", metavar="N", type=_make_count_parser(1), help="the longest reply")
    parser.add_argument(
        "--thinking", action=argparse.BooleanOptionalAction, help="switch the model's reasoning on or off"
    )
    parser.add_argument("--json", action="store_true", help="print one object, with the text and its figures")
    _add_loading(parser)


def _add_serve(parser: _Parser) -> None:
    parser.add_argument("-m", "--model", help=f"loaded at once and listed first: {_MODEL_HELP}")
    parser.add_argument(
        "--port", metavar="N", type=_make_count_parser(0), default=8080, help="(default: %(default)s; 0 takes any)"
    )
    parser.add_argument("--host", metavar="ADDRESS", default="127.0.0.1", help="any but loopback needs an API key")
    parser.add_argument("--api-key", metavar="KEY", help="what clients must send (default: $PARLOUR_API_KEY)")
    parser.add_argument(
        "--allow-origin", metavar="ORIGIN", action="append", default=[], help="a web page that may use the server"
    )
    _add_loading(parser)


def _add_loading(parser: _Parser) -> None:
    parser.add_argument("--context", metavar="N", type=_make_count_parser(1), help="the context length, in tokens")
    _add_hardware(parser)
    parser.set_defaults(gpu_layers=None)
    parser.add_argument("--mlock", action="store_true", help="keep the weights from being paged out")
    parser.add_argument("--kv-type", choices=("q16", "q8"), help="q8 halves the KV cache's memory")
    parser.add_argument("--chat-template", metavar="FILE", help="a Jinja template to use in place of the model's")
    parser.add_argument("--no-draft", action="store_true", help="decode one token at a time")
    parser.add_argument("--no-disk-cache", action="store_true", help="neither read nor write the disk cache")


def _add_search(parser: _Parser) -> None:
    parser.add_argument("query", metavar="QUERY", help="what to look for")
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a file, or a folder of them")
    parser.add_argument("-m", "--model", help=f"the embedding model: {_MODEL_HELP}")
    parser.add_argument(
        "-k", "--count", type=_make_count_parser(1), default=5, help="how many passages (default: %(default)s)"
    )
    parser.add_argument("--json", action="store_true", help="print a list of objects")


def _add_transcribe(parser: _Parser) -> None:
    parser.add_argument("audio", metavar="AUDIO", help="a WAV, FLAC, Ogg or MP3 file")
    parser.add_argument("-m", "--model", help=f"the speech model: {_MODEL_HELP}")
    parser.add_argument("--language", metavar="CODE", type=str.lower, help="such as en or de (default: detected)")
    parser.add_argument("--threads", metavar="N", type=_make_count_parser(1), help="how many threads compute")
    parser.add_argument("--json", action="store_true", help="print one object, with times and languages")


def _add_bench(parser: _Parser) -> None:
    parser.add_argument("-m", "--model", required=True, help=_MODEL_HELP)
    for flags, minimum, default, description in (
        (("-p", "--prompt-tokens"), 1, 512, "tokens to read"),
        (("-n", "--decode-tokens"), 1, 64, "tokens to write"),
        (("-d", "--depth"), 0, 0, "tokens already in the context"),
        (("-r", "--repeats"), 1, 3, "runs to take the median of"),
    ):
        parser.add_argument(
            *flags,
            metavar="N",
            type=_make_count_parser(minimum),
            default=default,
            help=f"{description} (default: {default})",
        )
    _add_hardware(parser)
    parser.add_argument("--json", action="store_true", help="print one object")


def _add_hardware(parser: _Parser) -> None:
    parser.add_argument("--threads", metavar="N", type=_make_count_parser(1), help="how many threads compute")
    parser.add_argument(
        "--gpu-layers", metavar="N", type=_parse_gpu_layers, default=0, help="how many layers go on the GPU, or auto"
    )
    parser.add_argument("--tensor-parallel", action="store_true", help="share the model among the ranks of mpiexec")
    parser.set_defaults(load_model=None)


def _parse_gpu_layers(text: str) -> int | str:
    return text if text == "auto" else _make_count_parser(0)(text)


def _make_count_parser(minimum: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and minimum <= int(text) <= _MAX_COUNT):
            raise argparse.ArgumentTypeError(f"{text} is not a whole number from {minimum} to {_MAX_COUNT:,}")
        return int(text)

    return parse
