#include "cuda/partition.h"

#include <algorithm>

namespace parlour::cuda {
namespace {

int count_tiles(const WeightOperand& operand) {
    return ceil_div(operand.rows, tile_rows);
}

// With at most `block_tiles` tiles of one operand in a block.
int count_blocks(std::span<const WeightOperand> operands, int block_tiles) {
    int count = 0;
    for (const WeightOperand& operand : operands) {
        count += ceil_div(count_tiles(operand), block_tiles);
    }
    return count;
}

int get_input_bytes(const WeightOperand& operand, int input_planes) {
    return input_planes * get_input_chunks(operand.format) * chunk_columns * sizeof(uint16_t);
}

// Each use is a batch of its own.
Batching get_single_use_batching(const Device& device, std::span<const WeightOperand> operands, int use_count) {
    const bool fits =
        get_input_bytes(operands[0], count_input_planes(operands)) <= device.get_small_batch_bytes() * 2 / 3;
    return {fits ? 1 : tile_tokens, 1, use_count};
}

// The first operand also gets `spare_blocks`, as far as it has tiles for them.
Partition partition_tiles(std::span<const WeightOperand> operands, bool is_gated, int block_tiles, int spare_blocks) {
    Partition partition{{}, 0, is_gated, 0, (block_tiles * tile_rows) << is_gated};
    for (const WeightOperand& given : operands) {
        const int tile_count = count_tiles(given);
        const int spare = is_gated || partition.operand_count == 0 ? spare_blocks : 0;
        const int block_count = std::min(ceil_div(tile_count, block_tiles) + spare, tile_count);
        WeightOperand& operand = partition.operands[partition.operand_count++] = given;
        operand.first_block = is_gated ? 0 : partition.block_count;
        operand.block_tiles = tile_count / block_count;
        operand.extra_tiles = tile_count % block_count;
        partition.block_count = operand.first_block + block_count;
    }
    return partition;
}

}  // namespace

int count_input_planes(std::span<const WeightOperand> operands) {
    return 1 + std::ranges::any_of(operands, [](const WeightOperand& operand) { return operand.format.id == fp16; });
}

int get_input_chunks(const TileFormat& format) {
    return format.chunk_count >> format.plane_bits;
}

Batching choose_dense_batching(const Device& device, std::span<const WeightOperand> operands, int use_count,
                               bool may_prepare_in_block) {
    if (use_count == 1 && may_prepare_in_block) {
        return get_single_use_batching(device, operands, 1);
    }
    const auto count_all_blocks = [&](int slots) {
        return int64_t{count_blocks(operands, large_batch_tiles)} * ceil_div(use_count, slots);
    };
    int slots = narrow_batch_slots;
    if (use_count <= tuning::max_small_batch_tokens || count_all_blocks(tile_tokens) <= device.multiprocessors()) {
        slots = tile_tokens;
    } else if (use_count > narrow_batch_slots && device.has_wide_batches() &&
               100 * count_all_blocks(wide_batch_slots) >= tuning::min_wide_blocks_percent * device.multiprocessors()) {
        slots = wide_batch_slots;
    }
    return {slots, std::min(slots, use_count), ceil_div(use_count, slots)};
}

Batching choose_expert_batching(const Device& device, std::span<const WeightOperand> operands, int use_count,
                                int expert_count) {
    if (use_count <= expert_count) {
        return get_single_use_batching(device, operands, use_count);
    }
    const bool is_wide = device.has_wide_batches() && use_count / expert_count >= tuning::min_wide_expert_uses;
    const int slots = is_wide ? wide_batch_slots : narrow_batch_slots;
    return {slots, slots, use_count / slots + expert_count};
}

MatmulLaunch plan_launch(const Device& device, std::span<const WeightOperand> operands, bool is_gated,
                         const Batching& batching, int input_planes) {
    const bool is_paired = is_gated && operands.size() == 2 && operands[0].format == operands[1].format;
    operands = operands.first(std::min<size_t>(is_gated && !is_paired ? 1 : max_operands, operands.size()));
    // The batches of one range of rows start together, so that its weights are read from memory once.
    const auto finish = [&](const Partition& partition, int threads, size_t shared_bytes) {
        const int blocks = partition.block_count;
        const dim3 grid(batching.batch_count, std::min(blocks, max_grid_rows), ceil_div(blocks, max_grid_rows));
        return MatmulLaunch{partition, {grid, threads, shared_bytes}};
    };
    if (!batching.is_small()) {
        return finish(partition_tiles(operands, is_paired, large_batch_tiles >> is_paired, 0), large_batch_threads,
                      get_large_batch_bytes(batching.slots));
    }

    // Whole waves of one block for each multiprocessor, and as few of them as shared memory allows.
    const int input_bytes = batching.slots == 1 ? get_input_bytes(operands[0], input_planes) : 0;
    const auto get_shared_bytes = [&](int block_tiles) {
        return SmallBatchMemory((block_tiles * tile_rows) << is_paired, batching.max_uses).inputs * sizeof(float) +
               input_bytes;
    };
    const std::span<const WeightOperand> counted = is_paired ? operands.first(1) : operands;
    const int wave_blocks = std::max(device.multiprocessors() / batching.batch_count, int(counted.size()));
    int block_tiles = 1;
    while (count_blocks(counted, block_tiles) > wave_blocks &&
           get_shared_bytes(block_tiles + 1) <= size_t(device.get_small_batch_bytes())) {
        ++block_tiles;
    }
    const int block_count = count_blocks(counted, block_tiles);
    const int spare_blocks = ceil_div(block_count, wave_blocks) * wave_blocks - block_count;
    return finish(partition_tiles(operands, is_paired, block_tiles, spare_blocks), small_batch_threads,
                  get_shared_bytes(block_tiles));
}

}  // namespace parlour::cuda
