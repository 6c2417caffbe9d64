// A matrix times `Slots` uses for each block: prefill. Inputs pass through shared memory, and a warp multiplies its
// tile by all of them.
#pragma once

#include "cuda/kernels/matmul.h"
#include "cuda/kernels/pipeline.h"

namespace parlour::cuda {

template <int Slots>
class LargeBatchMatmul {
  public:
    static PARLOUR_DEVICE void run(const MatmulParams& params) {
        const int block = get_partition_block();
        ExpertBatch batch{0, min(Slots, params.use_count - int(blockIdx.x) * Slots)};
        if (params.batches || block >= params.partition.block_count) {
            wait_for_prior_grid();
        }
        if (params.batches) {
            const ExpertBatch& sorted = params.batches[blockIdx.x];
            batch = {make_uniform(sorted.expert), make_uniform(sorted.use_count)};
        }
        if (batch.use_count == 0 || block >= params.partition.block_count) {
            return;
        }
        const int warp = make_uniform(warp_index());
        const int operand_warps = large_batch_tiles >> params.partition.is_gated;
        const TileRange tiles = get_tile_range(params.partition, block, warp >= operand_warps, batch.expert);
        // The same for both gated operands, in a way that the compiler can see.
        const TileFormat& format = get_tile_range(params.partition, block, 0, 0).operand.format;
        // A warp with no tile of its own repeats another's.
        const ChunkCursor cursor =
            tiles.get_cursor(min(warp & (operand_warps - 1), tiles.count - 1) * format.chunk_count);
        Sums totals = {};
        if (is_hopper()) {
            sum_any_tile(params, format, cursor, BulkPipeline<stage_vectors>(warp), totals);
        } else {
            sum_any_tile(params, format, cursor, CooperativePipeline<stage_vectors>(), totals);
        }
        __syncthreads();
        share_totals(params, batch, totals);
        __syncthreads();
        store_results(params, batch);
    }

  private:
    static constexpr int token_tiles = Slots / tile_tokens;
    static constexpr int stage_vectors = Slots * stage_row_vectors;
    static constexpr int block_rows = large_batch_tiles * tile_rows;
    using Sums = float[token_tiles][4];

    struct UseEntry {
        float* output;
        const float* other;
        float input_scale;
    };

    // It takes the stages' memory.
    struct Epilogue {
        float totals[Slots][block_rows];
        UseEntry uses[Slots];

        // The swizzle spreads a warp's writes over all banks.
        PARLOUR_DEVICE float& get_total(int row, int slot) { return totals[slot][row ^ slot / 2 % 4 * 8]; }
    };
    static_assert(sizeof(Epilogue) <= tuning::pipeline_stages * stage_vectors * sizeof(uint4));

    template <QuantFormat Format>
    static PARLOUR_DEVICE void multiply_stage(Sums& sums, const Fp16x2 (&weights)[4][4], const uint4* stage) {
#pragma unroll
        for (int part = 0; part < 2; ++part) {
            const uint4* row = stage + get_stage_index(lane_index() % 8, 4 * part + lane_index() / 8);
#pragma unroll
            for (int tile = 0; tile < token_tiles; ++tile) {
                accumulate<Format>(sums[tile], weights, part, load_matrices(row + get_stage_index(8 * tile, 0)));
            }
        }
    }

    template <QuantFormat Format, class Pipeline>
    static PARLOUR_DEVICE void sum_tile(FormatTag<Format>, const MatmulParams& params, const TileFormat& format,
                                        ChunkCursor cursor, Pipeline& pipeline, Sums& totals) {
        constexpr bool uses_wgmma = Pipeline::has_wgmma && !Format.is_float();
        // Two narrow blocks share a multiprocessor. They hide each other's latency, and have half of the registers.
        constexpr int weight_buffers = uses_wgmma && Slots == wide_batch_slots ? 2 : 1;
        using Weights = Chunk<Format, false>;
        constexpr int depth = Weights::register_count <= (Slots == wide_batch_slots ? 18 : 11) && uses_wgmma ? 2 : 1;
        constexpr int planes = input_planes<Format>;
        Weights chunks[depth];
#pragma unroll
        for (int slot = 0; slot < depth; ++slot) {
            if (slot == 0 || slot < format.chunk_count) {
                chunks[slot].load(cursor);
            }
        }
        wait_for_prior_grid();

        const uint4* inputs = params.inputs.get_batch(blockIdx.x);
        int filled = 0;
        const auto fill_stage = [&] {
            const int stage = Format.is_float() ? (filled / 4 >> format.plane_bits) * 2 + filled / 2 % 2 : filled;
            pipeline.fill(inputs + filled % planes * params.inputs.plane_vectors + stage * stage_vectors,
                          filled < 2 * planes * format.chunk_count);
            ++filled;
        };
#pragma unroll 1
        while (filled < stages_ahead) {
            fill_stage();
        }
        Sums sums = {};
        Fp16x2 weights[weight_buffers][4][4];
        int chunk = 0;
        // Returns whether the segment goes on. Groups of wgmma would be serialized across a call.
        const auto add_chunk = [&](Weights& loaded, bool accumulates, int end) __attribute__((always_inline)) {
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                loaded.dequantize(half, weights[half % weight_buffers]);
                if (half == 1 && chunk + depth < format.chunk_count) {
                    loaded.load(cursor);
                }
#pragma unroll 1
                for (int plane = 0; plane < planes; ++plane) {
                    if constexpr (uses_wgmma) {
                        start_wgmma(sums, weights[half % weight_buffers], pipeline.acquire(), accumulates || half == 1);
                        wait_for_wgmma<weight_buffers - 1>();
                    } else {
                        multiply_stage<Format>(sums, weights[0], pipeline.acquire());
                    }
                    pipeline.release_previous();
                    fill_stage();
                }
            }
            return ++chunk < end;
        };
        int segment = 1;
        int segment_end = format.get_segment_start(1);
        bool accumulates = false;
        // Returns whether the row goes on.
        const auto advance = [&](Weights& loaded) __attribute__((always_inline)) {
            accumulates = add_chunk(loaded, accumulates, segment_end);
            if (accumulates) {
                return true;
            }
            if constexpr (uses_wgmma) {
                wait_for_wgmma_sums(sums);
            }
#pragma unroll
            for (int index = 0; index < 4 * token_tiles; ++index) {
                float& sum = sums[index / 4][index % 4];
                totals[index / 4][index % 4] += sum;
                sum = uses_wgmma ? sum : 0;
            }
            segment_end = format.get_segment_start(++segment);
            return chunk < format.chunk_count;
        };
        while (advance(chunks[0]) && (depth == 1 || advance(chunks[depth - 1]))) {
        }
        if constexpr (uses_wgmma) {
            wait_for_wgmma_sums(sums);  // they are complete, but the assembler cannot tell
        }
    }

    template <class Pipeline>
    static PARLOUR_DEVICE void sum_any_tile(const MatmulParams& params, const TileFormat& format, ChunkCursor cursor,
                                            Pipeline pipeline, Sums& totals) {
        dispatch_format(format.id, [&](auto tag) __attribute__((always_inline)) {
            sum_tile(tag, params, format, cursor, pipeline, totals);
        });
    }

    static PARLOUR_DEVICE void share_totals(const MatmulParams& params, ExpertBatch batch, const Sums& totals) {
        Epilogue& shared = *get_shared_memory<Epilogue>();
        if (thread_index() < Slots) {
            // Unused slots repeat the last use, and store nothing.
            const int slot = blockIdx.x * Slots + min(thread_index(), batch.use_count - 1);
            const int use = params.slot_uses ? params.slot_uses[slot] : slot;
            const UseView& output = get_tile_range(params.partition, get_partition_block(), 0, 0).operand.output;
            shared.uses[thread_index()] = {output.get_use(use), params.other.get_use(use), params.inputs.scales[slot]};
        }
#pragma unroll
        for (int index = 0; index < 4 * token_tiles; ++index) {
            shared.get_total(warp_index() * tile_rows + lane_index() / 4 + index % 4 / 2 * 8,
                             index / 4 * tile_tokens + lane_index() % 4 * 2 + index % 2) = totals[index / 4][index % 4];
        }
    }

    // A thread has one row. It takes several uses at a time, so that their loads wait together.
    static PARLOUR_DEVICE void store_results(const MatmulParams& params, ExpertBatch batch) {
        constexpr int group_slots = 16;
        Epilogue& shared = *get_shared_memory<Epilogue>();
        const bool is_gated = params.partition.is_gated;
        const int operand_rows = block_rows >> is_gated;
        const int row = thread_index() & (operand_rows - 1);
        const TileRange tiles = get_tile_range(params.partition, get_partition_block(), 0, batch.expert);
        if (row >= tiles.get_row_count()) {
            return;
        }
        const int column = tiles.first * tile_rows + row;
        const int slot_stride = large_batch_threads / operand_rows * group_slots;
#pragma unroll 1
        for (int first = thread_index() / operand_rows * group_slots; first < batch.use_count; first += slot_stride) {
            const UseEntry* uses = shared.uses + first;
            float results[group_slots] = {};
            float others[group_slots];
#pragma unroll
            for (int index = 0; params.other.view.data && index < group_slots; ++index) {
                if (first + index < batch.use_count) {
                    results[index] = uses[index].other[column];
                }
            }
#pragma unroll 1
            for (int gated_index = is_gated; gated_index >= 0; --gated_index) {
                const TileRange own =
                    get_tile_range(params.partition, get_partition_block(), gated_index, batch.expert);
#pragma unroll
                for (int index = 0; index < group_slots; ++index) {
                    others[index] = results[index];
                    results[index] = shared.get_total(gated_index * operand_rows + row, first + index);
                }
                finish_sums(results, own.operand, own.get_row_scales()[row],
                            own.operand.bias ? own.get_biases()[row] : 0,
                            [&](int index) { return uses[index].input_scale; });
            }
#pragma unroll
            for (int index = 0; index < group_slots; ++index) {
                if (first + index < batch.use_count) {
                    uses[index].output[column] = combine_results(params, results[index], others[index]);
                }
            }
        }
    }
};

}  // namespace parlour::cuda
