// A matrix times up to `Slots` uses for each block: decoding. Weights go from memory straight to registers, and each
// warp reads one contiguous range of them.
//
// A launch has one block for each multiprocessor. With one slot, a block prepares its inputs itself, in shared memory,
// and leaves room beside it for a block of the next launch.
#pragma once

#include <algorithm>
#include <bit>

#include "cuda/kernels/matmul.h"
#include "cuda/kernels/prepare_inputs.h"

namespace parlour::cuda {

// The segments that one warp sums, numbered through the block's tiles of its operand.
struct WarpRange {
    const TileFormat& format;
    int gated_index;
    int first_segment;
    int chunk_count;
    ChunkCursor cursor;
    int bytes;

    PARLOUR_DEVICE void prefetch(int start, int length) const {
        prefetch_l2(cursor.address + start, min(length, bytes - start));
    }
};

PARLOUR_DEVICE WarpRange get_warp_range(const Partition& partition, int block, int warp, int expert) {
    const int warp_bits = std::countr_zero(unsigned{tuning::small_batch_warps}) - partition.is_gated;
    const int gated_index = warp >> warp_bits;
    const TileRange tiles = get_tile_range(partition, block, gated_index, expert);
    const TileFormat& format = tiles.operand.format;
    const int segment_count = tiles.count << format.segment_bits;
    const auto get_first_segment = [&](int index) {
        return index * (segment_count >> warp_bits) + min(index, segment_count & ((1 << warp_bits) - 1));
    };
    const int index = warp - (gated_index << warp_bits);
    const int first = format.get_segment_start(get_first_segment(index));
    const int end = format.get_segment_start(get_first_segment(index + 1));
    const int bytes = static_cast<int>(format.get_chunk_offset(end) - format.get_chunk_offset(first));
    return {format, gated_index, get_first_segment(index), end - first, tiles.get_cursor(first), bytes};
}

// `inputs` and `partials` are those of this lane.
template <int Slots, QuantFormat Format>
PARLOUR_DEVICE void sum_segments(FormatTag<Format>, const MatmulParams& params, const WarpRange& range, int use_count,
                                 const uint4* inputs, float* partials) {
    using Weights = Chunk<Format, true>;
    constexpr int budget = Slots == 1 ? tuning::single_use_weight_words : tuning::small_batch_weight_words;
    constexpr int depth = std::clamp(budget / Weights::register_count, 1, tuning::max_loaded_chunks);
    constexpr int round_bytes = depth * (Format.chunk_bytes() + Format.superblock_bytes() / 2);
    const TileFormat& format = range.format;
    ChunkCursor cursor = range.cursor;
    int remaining = range.chunk_count;
    Weights chunks[depth];
#pragma unroll
    for (int slot = 0; slot < depth; ++slot) {
        if (slot == 0 || slot < remaining) {
            chunks[slot].load(cursor);
        }
    }
    const int segment_mask = (1 << format.segment_bits) - 1;
    constexpr int part_stride = get_small_batch_index(0, 1, 0, 0, Slots);
    int segment = range.first_segment & segment_mask;
    int chunk = format.get_segment_start(segment);
    int segment_end = format.get_segment_start(segment + 1);
    float sums[4] = {};
#pragma unroll 1
    for (int prefetched = params.prefetch_bytes;; prefetched += round_bytes) {
        range.prefetch(prefetched, round_bytes);
#pragma unroll
        for (int slot = 0; slot < depth; ++slot) {
            const uint4* source = inputs + (Format.is_float() ? chunk >> format.plane_bits : chunk) * 4 * part_stride;
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                Fp16x2 weights[4][4];
                chunks[slot].dequantize(half, weights);
#pragma unroll
                for (int index = 0; index < 2 * input_planes<Format>; ++index) {
                    const uint4* plane = source + index / 2 * params.inputs.plane_vectors;
                    accumulate<Format>(sums, weights, index % 2, plane[(2 * half + index % 2) * part_stride]);
                }
            }
            if (remaining > depth) {
                chunks[slot].load(cursor);
            }
            --remaining;
            if (++chunk < segment_end) {
                continue;
            }
#pragma unroll
            for (int index = 0; index < 4; ++index) {
                if (lane_index() % 4 * 2 + index % 2 < use_count) {
                    partials[index % 2 * tile_rows + index / 2 * 8] = sums[index];
                }
                sums[index] = 0;
            }
            if (remaining == 0) {
                return;
            }
            partials += use_count * tile_rows;
            segment = (segment + 1) & segment_mask;
            chunk = segment == 0 ? 0 : chunk;
            segment_end = format.get_segment_start(segment + 1);
        }
    }
}

// The results of one block: some rows, for some uses.
template <int Slots>
class BlockOutputs {
  public:
    PARLOUR_DEVICE BlockOutputs(const MatmulParams& params, int first_use, int use_count, int expert)
        : params_(params),
          first_use_(first_use),
          use_count_(use_count),
          expert_(expert),
          operand_rows_(params.partition.max_block_rows >> params.partition.is_gated),
          memory_(params.partition.max_block_rows, use_count) {}

    PARLOUR_DEVICE const SmallBatchMemory& get_memory() const { return memory_; }

    PARLOUR_DEVICE float* get_partials(int gated_index, int segment) const {
        const int first_row = gated_index * operand_rows_ * tuning::max_segments + segment * tile_rows;
        return get_shared_memory<float>() + memory_.partials + first_row * use_count_;
    }

    // Starts to copy all that `store` needs into shared memory, so that it does not wait for global memory.
    PARLOUR_DEVICE void start_loading_terms() const {
        float* shared = get_shared_memory<float>();
        for_each_result([&](int row, int use, int column) {
            for (int index = 0; use == 0 && index <= params_.partition.is_gated; ++index) {
                const TileRange tiles = get_tiles(index);
                copy_async(shared + memory_.row_scales + index * operand_rows_ + row, tiles.get_row_scales() + row);
                if (tiles.operand.bias) {
                    copy_async(shared + memory_.biases + index * operand_rows_ + row, tiles.get_biases() + row);
                }
            }
            if (params_.other.view.data) {
                copy_async(shared + memory_.others + use * operand_rows_ + row,
                           params_.other.get_use(first_use_ + use) + column);
            }
            if (Slots > 1 && row == 0) {
                copy_async(shared + memory_.input_scales + use, params_.inputs.scales + blockIdx.x * Slots + use);
            }
        });
        commit_copies();
    }

    PARLOUR_DEVICE void store() const {
        const float* shared = get_shared_memory<float>();
        for_each_result([&](int row, int use, int column) {
            float results[2] = {0, params_.other.view.data ? shared[memory_.others + use * operand_rows_ + row] : 0};
#pragma unroll 1
            for (int index = 0; index <= params_.partition.is_gated; ++index) {
                const WeightOperand& operand = get_tiles(index).operand;
                const int segment_count = 1 << operand.format.segment_bits;
                const float* partials = get_partials(index, row / tile_rows * segment_count) + use * tile_rows;
                float sum[1] = {};
#pragma unroll
                for (int segment = 0; segment < tuning::max_segments; ++segment) {
                    if (segment < segment_count) {
                        sum[0] += partials[segment * use_count_ * tile_rows + row % tile_rows];
                    }
                }
                const int term = index * operand_rows_ + row;
                finish_sums(sum, operand, shared[memory_.row_scales + term],
                            operand.bias ? shared[memory_.biases + term] : 0,
                            [&](int) { return shared[memory_.input_scales + use]; });
                results[0] = index == 0 ? sum[0] : results[0];
                results[1] = index == 1 ? sum[0] : results[1];
            }
            get_tiles(0).operand.output.get_use(first_use_ + use)[column] =
                combine_results(params_, results[0], results[1]);
        });
    }

  private:
    PARLOUR_DEVICE TileRange get_tiles(int gated_index) const {
        return get_tile_range(params_.partition, get_partition_block(), gated_index, expert_);
    }

    // Calls `function(row in the block, use in the batch, column of the output)`. The last warps have the fewest
    // segments and the least of a short input to prepare, so they come first.
    template <class Function>
    PARLOUR_DEVICE void for_each_result(Function function) const {
        const TileRange tiles = get_tiles(0);
        const int row_count = tiles.get_row_count();
        const int first = thread_index() ^ (small_batch_threads - warp_lanes);
#pragma unroll 1
        for (int index = first; index < row_count * use_count_; index += small_batch_threads) {
            const int use = Slots == 1 ? 0 : index / row_count;
            const int row = index - use * row_count;
            function(row, use, tiles.first * tile_rows + row);
        }
    }

    const MatmulParams& params_;
    int first_use_;
    int use_count_;
    int expert_;
    int operand_rows_;
    SmallBatchMemory memory_;
};

template <int Slots>
PARLOUR_DEVICE void run_small_batch_matmul(const MatmulParams& params) {
    const int block = get_partition_block();
    const int first_use = blockIdx.x * params.batch_uses;
    const int use_count = Slots == 1 ? 1 : min(params.batch_uses, params.use_count - first_use);
    const int warp = make_uniform(warp_index());
    prefetch_norm(params.raw.norm);
    if (params.expert_count > 0 || block >= params.partition.block_count) {
        wait_for_prior_grid();
    }
    if (block >= params.partition.block_count) {
        return;
    }
    const int expert =
        params.expert_count ? make_uniform(get_expert(params.routes, first_use, params.expert_count)) : 0;
    const WarpRange range = get_warp_range(params.partition, block, warp, expert);
    range.prefetch(0, params.is_prefetched ? 0 : params.prefetch_bytes);
    wait_for_prior_grid();

    const BlockOutputs<Slots> outputs(params, first_use, use_count, expert);
    outputs.start_loading_terms();
    const uint4* inputs = params.inputs.get_batch(blockIdx.x);
    if constexpr (Slots == 1) {
        PreparedInputs own = params.inputs;
        own.scales = get_shared_memory<float>() + outputs.get_memory().input_scales;
        inputs = own.vectors = reinterpret_cast<uint4*>(get_shared_memory<float>() + outputs.get_memory().inputs);
        with_normalized_row(params.raw, first_use, [&](const auto& row) { store_for_small_batch<1>(row, own, 0); });
        __syncthreads();
    }
    const int lane = lane_index();
    inputs += get_small_batch_index(0, 0, min(lane / 4, use_count - 1), lane, Slots);
    float* partials =
        outputs.get_partials(range.gated_index, range.first_segment) + lane % 4 * 2 * tile_rows + lane / 4;
    if (range.chunk_count > 0) {
        dispatch_format(range.format.id,
                        [&](auto format) { sum_segments<Slots>(format, params, range, use_count, inputs, partials); });
    }
    // Memory would be idle from here until the next matmul has its inputs.
    if (block < params.next.block_count) {
        get_warp_range(params.next, block, warp, 0).prefetch(0, params.prefetch_bytes);
    }
    wait_for_copies<0>();
    __syncthreads();
    outputs.store();
}

}  // namespace parlour::cuda
