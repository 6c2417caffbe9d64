"""The parts of a transformer that families share."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from parlour_engine.errors import EngineError
from parlour_engine.families.config import Config, Layer
from parlour_engine.program.builder import Builder
from parlour_engine.program.ops import IDENTITY, SILU, Activation, AttentionParams, Rotary, TensorView

Sublayer = Callable[[Builder, Layer, TensorView], TensorView]
"""What a layer adds to the residual stream, given its normed input."""


def each_layer(net: Builder, config: Config) -> Iterator[Layer]:
    """The layers in turn. Meanwhile `net` looks names up in that layer."""
    for layer in config.layers:
        net.prefix = f"blk.{layer.index}."
        yield layer
    net.prefix = ""
    net.ignore(*(f"blk.{index}." for index in range(len(config.layers), config.size("block_count"))))


def embed(net: Builder, config: Config, *, learned_positions: bool = False) -> TensorView:
    """Each token's row, plus its position's where the model has learnt those."""
    source = config.metadata.source
    # No tensor gives these away, and such a model would run, wrongly.
    if not (config.is_encoder or config.flag("attention.causal", True)):
        raise EngineError(f"{source} attends both ways, which Parlour cannot run in its family. Choose another model.")
    if "prism.hadamard.version" in config.metadata:
        raise EngineError(f"{source} has rotated weights, which Parlour cannot run. Choose another quantisation.")
    hidden = net.gather("token_embd", config.vocabulary, config.width)
    if learned_positions:
        hidden = net.add(hidden, net.gather("position_embd", config.trained_context, config.width, by_position=True))
    return hidden


def projections(
    net: Builder, hidden: TensorView, fused: str, parts: Mapping[str, tuple[int, Activation]]
) -> list[TensorView]:
    """Products of the given widths, from a matrix for each or from the `fused` one that has their rows in turn."""
    if net.has(fused):
        return net.linear_parts(hidden, fused, [(net.allocate_tensor(width), curve) for width, curve in parts.values()])
    return [net.linear(hidden, name, width, curve) for name, (width, curve) in parts.items()]


def pre_norm_layers(
    net: Builder, config: Config, hidden: TensorView, mix: Sublayer, feed: Sublayer, feed_norm: str = "ffn_norm"
) -> TensorView:
    """Layers that mix tokens and then feed each forward, with a norm before each branch."""
    for layer in each_layer(net, config):
        hidden = net.add(hidden, mix(net, layer, net.norm(hidden, "attn_norm")))
        hidden = net.add(hidden, feed(net, layer, net.norm(hidden, feed_norm)))
    return hidden


def parallel_layers(
    net: Builder, config: Config, hidden: TensorView, mix: Sublayer, feed: Sublayer, norms: tuple[str, str]
) -> TensorView:
    """Layers whose two branches read the same stream, through the two named norms, which may be one."""
    for layer in each_layer(net, config):
        normed = {name: net.norm(hidden, name) for name in dict.fromkeys(norms)}
        hidden = net.add(hidden, mix(net, layer, normed[norms[0]]))
        hidden = net.add(hidden, feed(net, layer, normed[norms[1]]))
    return hidden


def output_head(
    net: Builder, config: Config, hidden: TensorView, activation: Activation = IDENTITY, norm: str = "output_norm"
) -> TensorView:
    """Logits. A file with no output matrix ties it to the embeddings, and an embedding model stops short of it."""
    normed = net.norm(hidden, norm)
    if config.pooling:
        net.ignore("output.")
        return normed
    return net.linear(normed, "output" if net.has("output") else "token_embd", config.vocabulary, activation)


@dataclass(frozen=True)
class SelfAttention:
    """A branch. `scoring` defaults to one over the root of the head size."""

    rotary: Rotary | None = None
    scoring: AttentionParams | None = None
    head_norms: bool = False
    projected: Activation = IDENTITY
    """Applied to queries, keys and values."""
    finished: Activation = IDENTITY

    def __call__(self, net: Builder, layer: Layer, hidden: TensorView) -> TensorView:
        mixed = self.mix(net, layer, *self.project(net, layer, hidden))
        return net.linear(mixed, "attn_output", hidden.width, self.finished)

    def project(self, net: Builder, layer: Layer, hidden: TensorView) -> list[TensorView]:
        """Queries, keys and values, from one matrix or from three."""
        heads = {"attn_q": layer.heads, "attn_k": layer.kv_heads, "attn_v": layer.kv_heads}
        parts = {name: (count * layer.head_size, self.projected) for name, count in heads.items()}
        return projections(net, hidden, "attn_qkv", parts)

    def mix(self, net: Builder, layer: Layer, queries: TensorView, keys: TensorView, values: TensorView) -> TensorView:
        """Remember the keys and values, and attend to all so far."""
        return self.read(net, layer, queries, self.write_kv_cache(net, layer, keys, values))

    def write_kv_cache(
        self, net: Builder, layer: Layer, keys: TensorView, values: TensorView, state: int | None = None
    ) -> int:
        """The state that holds the keys and values."""
        return net.write_kv_cache(
            self._placed(net, layer, keys, "attn_k_norm"), values, layer.head_size, layer.window, state
        )

    def read(self, net: Builder, layer: Layer, queries: TensorView, state: int) -> TensorView:
        """Attend to a state, which may be another layer's."""
        scoring = self.scoring or AttentionParams(layer.head_size**-0.5)
        if net.has("attn_sinks"):
            scoring = replace(scoring, sinks=net.constant(net.read("attn_sinks.weight", layer.heads)))
        return net.attention(self._placed(net, layer, queries, "attn_q_norm"), state, scoring)

    def _placed(self, net: Builder, layer: Layer, heads: TensorView, norm: str) -> TensorView:
        normed = net.norm(heads, norm, layer.head_size) if self.head_norms else heads
        return net.rope(normed, layer.head_size, self.rotary)


@dataclass(frozen=True)
class FeedForward:
    """A branch: down(activation(gate) * up), or down(activation(up)) if not `gated`."""

    activation: Activation = SILU
    gated: bool = True
    finished: Activation = IDENTITY
    suffix: str = ""

    def __call__(self, net: Builder, layer: Layer, hidden: TensorView) -> TensorView:
        gate, up, down = (f"ffn_{part}{self.suffix}" for part in ("gate", "up", "down"))
        inner = net.linear(hidden, gate if self.gated else up, layer.feed_forward, self.activation)
        if self.gated:
            inner = net.multiply(inner, net.linear(hidden, up, layer.feed_forward))
        return net.linear(inner, down, hidden.width, self.finished)


@dataclass(frozen=True)
class Experts:
    """A branch that is a mixture of experts, or a plain feed-forward in a layer with no router."""

    config: Config
    gate: Activation = SILU
    up: Activation = IDENTITY

    def __call__(self, net: Builder, layer: Layer, hidden: TensorView) -> TensorView:
        if not net.has("ffn_gate_inp"):
            return FeedForward(self.gate)(net, layer, hidden)
        return self.routed(net, layer, hidden, hidden)

    def routed(self, net: Builder, layer: Layer, hidden: TensorView, router_input: TensorView) -> TensorView:
        """The sum of the experts that the router picks."""
        config = self.config
        count = config.size("expert_count")
        chosen = config.sizes("expert_used_count", maximum=count)[layer.index]
        if not chosen:
            raise config.invalid("expert_used_count", "above 0")
        width = config.sizes("expert_feed_forward_length")[layer.index] or layer.feed_forward
        routes = net.route(
            net.linear(router_input, "ffn_gate_inp", count),
            chosen,
            normalised=config.flag("expert_weights_norm", True),
            factors=net.read("ffn_down_exps.scale", count) if net.shape("ffn_down_exps.scale") else None,
        )
        return net.experts(hidden, routes, count, width, self.gate, self.up)
