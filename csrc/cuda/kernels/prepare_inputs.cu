// Prepares the inputs of a matmul whose blocks do not do that themselves.
#include "cuda/kernels/prepare_inputs.h"

namespace parlour::cuda {
namespace {

template <bool HasNorm>
PARLOUR_DEVICE void store_for_large_batch(const NormalizedRow<HasNorm>& row, const PrepareParams& params) {
    const PreparedInputs& prepared = params.prepared;
    const auto get_slot = [&](int index) {
        const int use = blockIdx.x * params.block_uses + index;
        return params.use_slots ? params.use_slots[use] : use;
    };
    float factor = 0;
    for (int index = 0; index < params.block_uses; ++index) {
        factor = store_input_scale(row.get_bound(), prepared, get_slot(index));
    }
    const int slot_bits = __ffs(prepared.batch_slots) - 1;
    constexpr int chunk_vectors = 2 * stage_row_vectors;
    for (int vector = thread_index(); vector < prepared.chunk_count * chunk_vectors; vector += blockDim.x) {
        const int column = vector / chunk_vectors * chunk_columns + vector % chunk_vectors * 2;
        RowPart<2, 4> values = row.template load<2, 4>(column, lane_columns);
        const int stage_start = vector / stage_row_vectors * prepared.batch_slots * stage_row_vectors;
        for (int index = 0; index < params.block_uses; ++index) {
            const int slot = get_slot(index);
            uint4* target = prepared.get_batch(slot >> slot_bits) + stage_start +
                            get_stage_index(slot & (prepared.batch_slots - 1), vector % stage_row_vectors);
            store_pairs<4>(target, prepared.plane_vectors, factor,
                           [&](int index) { return values.at(index / 2, index % 2); });
        }
    }
}

}  // namespace

// A block for each `block_uses` uses. With a norm it has `small_batch_threads`, to give the bits of that kernel.
__launch_bounds__(small_batch_threads, 2) PARLOUR_KERNEL(prepare_inputs, PrepareParams) {
    prefetch_norm(params.raw.norm);
    wait_for_prior_grid();
    with_normalized_row(params.raw, blockIdx.x * params.block_uses, [&](const auto& row) {
        if (params.prepared.batch_slots > tile_tokens) {
            store_for_large_batch(row, params);
        } else {
            store_for_small_batch<tile_tokens>(row, params.prepared, blockIdx.x * params.slot_stride);
        }
    });
}

}  // namespace parlour::cuda
