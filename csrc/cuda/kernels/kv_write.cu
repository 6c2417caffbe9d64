// Normalizes, rotates and rounds a step's heads in one launch: keys and values into their pages, and queries to fp16.
#include "cuda/kernels/head_norm.h"
#include "cuda/state_params.h"

namespace parlour::cuda {
namespace {

constexpr float min_magnitude = 1e-20f;  // keeps the scale of a head of zeros finite
static_assert(kv_write_block_heads * warp_lanes >= largest_head_size / 2);

enum class HeadKind { key, value, query };

// What one warp works on.
struct HeadTask {
    HeadKind kind;
    int head;
    bool is_valid;
    int position;  // rotary
    int slot;      // in the page
    uint8_t* page;
};

template <int MaxSize>
PARLOUR_DEVICE void store_query(const KvWriteParams& params, const HeadTask& task, WarpHead<MaxSize>& head,
                                float largest) {
    const int size = params.state.format.padded_size;
    const size_t query = size_t(blockIdx.y) * params.prepared.heads + task.head;
    const float scale = get_fp16_scale(largest);
    uint16_t* output = reinterpret_cast<uint16_t*>(params.prepared.pairs) + query * params.prepared.planes * size;
    head.for_each([&](float value, int dimension) {
        const float scaled = value * invert_power_of_two(scale);
        if (dimension < size) {
            output[dimension] = pack_fp16x2(scaled, 0);
        }
        if (dimension < size && params.prepared.planes == 2) {
            output[size + dimension] = pack_remainders(scaled, 0, pack_fp16x2(scaled, 0));
        }
    });
    if (lane_index() == 0) {
        const float growth = params.growth != 0 ? 1 + params.growth * log1pf(task.position / params.growth_period) : 1;
        params.prepared.scales[query] = scale * params.scale * growth * log2_e;
    }
}

// core/page_format.h has the layout.
template <int MaxSize>
PARLOUR_DEVICE void store_in_page(const KvWriteParams& params, const HeadTask& task, WarpHead<MaxSize>& head,
                                  float largest) {
    const HeadFormat& format = params.state.format;
    const bool is_key = task.kind == HeadKind::key;
    const float scale = largest / (format.element_bytes == 1 ? byte_range : is_key ? key_range : value_range);
    const float inverse = 1.0f / scale;
    uint8_t* stored = task.page + params.state.offset + task.head * format.bytes;
    PageScales& scales = *reinterpret_cast<PageScales*>(stored);
    if (lane_index() == 0 && is_key) {
        scales.keys[task.slot] = scale;
    } else if (lane_index() == 0) {
        scales.value_exponents[task.slot] = log2f(scale);
        scales.value_inverses[task.slot] = inverse;
    }
    stored += is_key ? format.keys_offset : format.values_offset;
    head.for_each([&](float value, int dimension) {
        const int rounded = __float2int_rn(value * inverse);
        const int index = is_key ? (dimension / 2 * page_positions + task.slot) * 2 + dimension % 2
                                 : (task.slot / 2 * format.padded_size + dimension) * 2 + task.slot % 2;
        if (dimension < format.padded_size && format.element_bytes == 1) {
            reinterpret_cast<int8_t*>(stored)[index] = static_cast<int8_t>(rounded);
        } else if (dimension < format.padded_size) {
            reinterpret_cast<int16_t*>(stored)[index] = static_cast<int16_t>(rounded);
        }
    });
}

template <int MaxSize>
PARLOUR_DEVICE void process_head(const KvWriteParams& params, const HeadInputs& inputs, const HeadTask& task) {
    const int size = params.state.format.size;
    float2* rotations = get_shared_memory<float2>();
    if (thread_index() < inputs.rope.pairs) {
        rotations[thread_index()] = get_rotation(inputs.rope, task.position, thread_index());
    }
    WarpHead<MaxSize> weights;
    weights.load(inputs.norm.weight, inputs.norm.size);
    wait_for_prior_grid();

    WarpHead<MaxSize> head;
    head.load(inputs.values.row(blockIdx.y) + task.head * size, task.is_valid ? size : 0);
    head.normalize(inputs.norm, weights);
    if (inputs.rope.pairs > 0) {
        float* shared = get_shared_memory<float>() + (1 + warp_index()) * params.state.format.padded_size;
        head.for_each([&](float value, int dimension) {
            if (dimension < size) {
                shared[dimension] = value;
            }
        });
        __syncthreads();
        head.for_each([&](float& value, int dimension) {
            if (dimension < 2 * inputs.rope.pairs) {
                value =
                    rotate_dimension(shared, inputs.rope, rotations[get_rope_pair(inputs.rope, dimension)], dimension);
            }
        });
    }
    if (!task.is_valid) {
        return;
    }
    float largest = min_magnitude;
    head.for_each([&](float value, int) { largest = MaxMagnitude{}(largest, value); });
    largest = reduce_lanes(largest, MaxMagnitude{});
    task.kind == HeadKind::query ? store_query(params, task, head, largest)
                                 : store_in_page(params, task, head, largest);
}

}  // namespace

// A warp for each head of each row, in blocks of one kind: first any keys and values, then any queries.
PARLOUR_KERNEL(rope_and_write_kv, KvWriteParams) {
    const int stored_blocks = params.keys.values.data ? ceil_div(params.state.heads, kv_write_block_heads) : 0;
    const int kind_index = (int(blockIdx.x) >= stored_blocks) + (int(blockIdx.x) >= 2 * stored_blocks);
    const auto kind = static_cast<HeadKind>(kind_index);
    const bool is_query = kind == HeadKind::query;
    const int head = (blockIdx.x - kind_index * stored_blocks) * kv_write_block_heads + warp_index();
    const RowEntry row = params.tables.rows[blockIdx.y];
    const RunEntry& run = params.tables.runs[row.run];
    const int position = run.start + blockIdx.y - run.first;
    const HeadTask task{kind,
                        head,
                        head < (is_query ? params.prepared.heads : params.state.heads),
                        row.position,
                        position % page_positions,
                        is_query ? nullptr : run.pages[params.state.table][position / page_positions]};
    const HeadInputs& inputs = is_query ? params.queries : kind == HeadKind::key ? params.keys : params.values;
    if (params.state.format.padded_size <= largest_head_size / 4) {
        process_head<largest_head_size / 4>(params, inputs, task);
    } else if (params.state.format.padded_size <= largest_head_size / 2) {
        process_head<largest_head_size / 2>(params, inputs, task);
    } else {
        process_head<largest_head_size>(params, inputs, task);
    }
}

}  // namespace parlour::cuda
