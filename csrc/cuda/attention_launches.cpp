// Writing to the KV cache, and distributing attention over it.
#include <algorithm>
#include <cmath>

#include "cuda/step.h"

namespace parlour::cuda {
namespace {

// `write` may be null.
KvWriteParams get_write_params(const Step& step, const KvWrite* write, int state) {
    KvWriteParams params{};
    params.tables = step.layout->tables;
    params.state = step.pages.state(state);
    if (write) {
        params.keys = step.get_head_inputs(write->keys, step.fusion->keys);
        params.values = step.get_head_inputs(write->values, {});
    }
    return params;
}

void launch_write(const Step& step, const KvWriteParams& params) {
    const int blocks = (params.keys.values.data ? 2 * ceil_div(params.state.heads, kv_write_block_heads) : 0) +
                       ceil_div(params.prepared.heads, kv_write_block_heads);
    const size_t bytes = (kv_write_block_heads + 1) * params.state.format.padded_size * sizeof(float);
    step.device->launch(rope_and_write_kv, {dim3(blocks, step.rows()), kv_write_block_heads * warp_lanes, bytes},
                        params);
}

}  // namespace

void launch(Step& step, const KvWrite& op) {
    launch_write(step, get_write_params(step, &op, op.state));
}

void launch(Step& step, const Attention& op) {
    const DeviceBatchLayout& layout = *step.layout;
    const Scoring& scoring = op.scoring;
    CachedState state = step.pages.state(op.state);
    const int size = state.format.padded_size;
    const int heads = op.queries.width / state.format.size;
    const size_t queries = size_t(layout.rows) * heads;
    const int planes = scoring.scale * std::sqrt(state.format.size) >= tuning::min_precise_attention_scale ? 2 : 1;
    const PreparedQueries prepared{step.reserve<uint32_t>(step.workspace.queries, queries * planes * size / 2),
                                   step.reserve<float>(step.workspace.query_scales, queries), heads, planes};
    KvWriteParams write = get_write_params(step, step.fusion->kv_write, op.state);
    write.queries = step.get_head_inputs(op.queries, step.fusion->queries);
    write.scale = scoring.scale;
    write.growth = scoring.growth;
    write.growth_period = scoring.growth_period;
    write.prepared = prepared;
    launch_write(step, write);

    state.table = scoring.cross ? source_table : state.table;
    const int window = step.program.states[op.state].window;
    const int run_queries = layout.longest_run * (heads / state.heads);
    const int slices = state.heads * ceil_div(size, slice_size);
    const int slots =
        window ? std::min(layout.page_slots, (window + layout.longest_run) / page_positions + 2) : layout.page_slots;
    const size_t partial_floats = queries * slots * (size + partial_tail);
    const bool splits = slots <= max_grid_rows && layout.rows <= tuning::max_split_rows &&
                        partial_floats * sizeof(float) <= tuning::max_split_bytes;
    const int run_blocks = ceil_div(run_queries, splits ? tile_rows : prefill_block_queries);
    const AttentionParams params{layout.tables,
                                 state,
                                 prepared,
                                 window,
                                 scoring.causal,
                                 scoring.cap,
                                 step.weights.constant(scoring.slopes),
                                 step.weights.constant(scoring.sinks),
                                 run_blocks,
                                 splits ? step.reserve<float>(step.workspace.partials, partial_floats) : nullptr,
                                 slots,
                                 step.view(op.output)};
    const dim3 blocks(layout.runs * run_blocks, slices, splits ? slots : 1);
    if (splits) {
        step.device->launch(attention_decode, {blocks, decode_attention_threads, sizeof(DecodeMemory)}, params);
        step.device->launch(merge_attention_partials,
                            {dim3(heads, layout.rows, ceil_div(size, warp_lanes)), merge_threads,
                             std::min(slots, merge_pages) * sizeof(MergedPartial)},
                            params);
    } else {
        step.device->launch(attention_prefill, {blocks, prefill_attention_threads, sizeof(PrefillMemory)}, params);
    }
}

}  // namespace parlour::cuda
