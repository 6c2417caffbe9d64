"""Alternates Parlour with its peers on the CPU, and prints the tables of docs/performance.md."""

import argparse
import re
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import footprint
from benchmarks.contenders import Contender, Parlour, Work, peers
from benchmarks.tables import print_table, rate
from parlour_engine import Model, _native
from parlour_engine.backend import hardware
from parlour_engine.benchmark import bytes_per_token, operations_per_token

WORK = {"short": Work(prompt=512, depth=0, decoded=64), "long": Work(prompt=4096, depth=4096, decoded=32)}
STAYS_IN = 0.9
"""After the first round, a setting runs again only if it came this close to the best peer in some row."""
HEADINGS = ("model", "Parlour", "llama.cpp", "other peers", "best setting", "ratio", "rounds", "of the ceiling")


@dataclass
class Row:
    """One kind of work on one model. `cost` is operations or bytes a token, and `ceilings` those a second."""

    model: Path
    unit: str
    cost: float
    rates: dict[str, list[float]] = field(default_factory=dict)
    ceilings: list[float] = field(default_factory=list)

    def cells(self) -> list[str]:
        """The ratio is the median, over the rounds, of Parlour's rate to that of the round's best peer."""
        ours = self.rates["Parlour"]
        others = {name: rates for name, rates in self.rates.items() if name != "Parlour"}
        ratios = [
            own / max(rates[turn] for rates in others.values() if turn < len(rates)) for turn, own in enumerate(ours)
        ]
        medians = {name: statistics.median(rates) for name, rates in others.items()}

        def best_of(is_llama_cpp: bool) -> str:
            rates = [value for name, value in medians.items() if name.startswith("llama.cpp") == is_llama_cpp]
            return rate(max(rates)) if rates else "not run"

        used, ceiling = statistics.median(ours) * self.cost, statistics.median(self.ceilings)
        return [
            self.model.stem,
            rate(statistics.median(ours)),
            best_of(True),
            best_of(False),
            max(medians, key=medians.__getitem__),
            f"**{statistics.median(ratios):.2f}**",
            " ".join(f"{ratio:.2f}" for ratio in ratios),
            f"{used / 1e9:.0f} of {ceiling / 1e9:.0f} {self.unit}, {used / ceiling:.0%}",
        ]


def race(model: Path, work: Work, ours: Parlour, rivals: Sequence[Contender], rounds: int) -> tuple[Row, Row]:
    """The prompt row and the decoding row of one model."""
    with Model.load(model, threads=ours.threads) as loaded:
        prompt = Row(model, "GOPS", operations_per_token(loaded.backend.program))
        decoding = Row(model, "GB/s", bytes_per_token(loaded.backend, work.depth + work.decoded / 2))
    for turn in range(rounds):
        prompt.ceilings.append(_native.measure_multiply_rate(hardware.choose_instruction_set(), ours.threads))
        decoding.ceilings.append(
            _native.measure_bandwidth(hardware.choose_instruction_set(), ours.threads, int(decoding.cost))
        )
        contenders: list[Contender] = [ours, *rivals]
        for contender in contenders[:: -1 if turn % 2 else 1]:
            rates = contender.rates(model, work)
            print(f"{model.stem}, round {turn + 1}, {contender.name}: {', '.join(map(rate, rates))}", file=sys.stderr)
            for row, value in zip((prompt, decoding), rates, strict=True):
                row.rates.setdefault(contender.name, []).append(value)
        rivals = [
            rival
            for rival in rivals
            if any(
                row.rates[rival.name][0] >= STAYS_IN * max(row.rates[other.name][0] for other in rivals)
                for row in (prompt, decoding)
            )
        ]
    return prompt, decoding


def main() -> None:
    """Run the parts that the command line names."""
    parts = [*WORK, "start", "memory", "accuracy"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, metavar="GGUF")
    parser.add_argument("--llama-bench", type=Path, action="append", default=[], metavar="PATH", help="another peer")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--peers", default="", metavar="REGEX", help="only the settings whose names match")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    models, threads = options.models, options.threads
    ours = Parlour(threads)
    rivals = [peer for peer in peers(threads, options.llama_bench) if re.search(options.peers, peer.name)]
    if not rivals:
        parser.error("--peers matches no setting")

    print(f"{hardware.choose_instruction_set()}, {threads} threads")
    for work in (WORK[part] for part in options.parts if part in WORK):
        prompts, decodings = zip(*(race(model, work, ours, rivals, options.rounds) for model in models), strict=True)
        print_table(f"{work.prompt:,}-token prompt", HEADINGS, map(Row.cells, prompts))
        print_table(f"Decoding at depth {work.depth:,}", HEADINGS, map(Row.cells, decodings))
    if "start" in options.parts:
        rows = (footprint.start_row(model, ours, rivals, options.rounds) for model in models)
        print_table("Start to first token", footprint.START_HEADINGS, rows)
    if "memory" in options.parts:
        print_table(
            "Peak memory", footprint.MEMORY_HEADINGS, (footprint.memory_row(model, threads) for model in models)
        )
    if "accuracy" in options.parts:
        print_table(
            "Accuracy", footprint.ACCURACY_HEADINGS, (footprint.accuracy_row(model, threads) for model in models)
        )


if __name__ == "__main__":
    main()
