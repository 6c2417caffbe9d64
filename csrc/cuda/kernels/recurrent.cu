// The kernels with recurrent state, which is stored in a slot as it is on the CPU.
#include "cuda/kernels/head_norm.h"
#include "cuda/state_params.h"

namespace parlour::cuda {
namespace {

// A block has one strip of columns of one head of one run. Its state stays in registers.
template <int MaxKeySize>
class DeltaScan {
  public:
    PARLOUR_DEVICE explicit DeltaScan(const ScanParams& params)
        : params_(params),
          run_(params.tables.runs[blockIdx.z]),
          key_size_(params.keys.values.width / params.key_heads),
          value_size_(params.values.width / params.dt.width),
          state_offset_(params.state + size_t(blockIdx.y * gridDim.x + blockIdx.x) * key_size_ * strip_columns) {}

    PARLOUR_DEVICE void run() {
        if (run_.state && warp_index() == 0) {
            prefetch_l2(run_.state + state_offset_, key_size_ * strip_columns * sizeof(float));
        }
        query_weights_.load(params_.queries.norm.weight, params_.queries.norm.size);
        key_weights_.load(params_.keys.norm.weight, params_.keys.norm.size);
        const SaveEntry* save = run_.saves;
        int save_count = save->count;
        const int token_count = run_.count;
        wait_for_prior_grid();

        const int strip_column = thread_index() / scan_lanes;
        const int column = blockIdx.x * strip_columns + strip_column;
        float* output = params_.output.row(run_.first) + blockIdx.y * value_size_ + column;
        const float* state = run_.state;
        for_each_cell([&](float& cell, int key) {
            cell = state && key < key_size_ ? state[state_offset_ + key * strip_columns + strip_column] : 0;
        });
        for (int first = 0; first < token_count; first += Memory::token_count) {
            const int end = min(first + Memory::token_count, token_count);
            __syncthreads();
            load_inputs(run_.first + first, end - first);
            __syncthreads();
            for (int token = first; token < end;) {
#pragma unroll 2
                for (const int stop = min(end, save_count); token < stop; ++token, output += params_.output.stride) {
                    const float result = update(token - first, strip_column);
                    if (column < value_size_ && thread_index() % scan_lanes == 0) {
                        *output = result;
                    }
                }
                if (token == save_count) {
                    float* slot = save->slot + state_offset_ + strip_column;
                    for_each_cell([&](float& cell, int key) {
                        if (key < key_size_) {
                            slot[key * strip_columns] = cell;
                        }
                    });
                    save_count = token < token_count ? (++save)->count : 0;
                }
            }
        }
    }

  private:
    using Memory = ScanMemory<MaxKeySize>;
    using Head = WarpHead<MaxKeySize>;
    static constexpr int cell_count = MaxKeySize / scan_lanes;

    static PARLOUR_DEVICE int get_key(int cell) {
        return (cell / 4 * scan_lanes + threadIdx.x % scan_lanes) * 4 + cell % 4;
    }

    template <class Function>
    PARLOUR_DEVICE void for_each_cell(Function function) {
#pragma unroll
        for (int cell = 0; cell < cell_count; ++cell) {
            function(cells_[cell], get_key(cell));
        }
    }

    PARLOUR_DEVICE void load_inputs(int first_row, int row_count) const {
        Memory& shared = *get_shared_memory<Memory>();
        const int head = blockIdx.y;
        for (int index = thread_index(); index < row_count * strip_columns; index += scan_threads) {
            const int column = min(blockIdx.x * strip_columns + index % strip_columns, value_size_ - 1);
            copy_async(&shared.values[index / strip_columns][index % strip_columns],
                       params_.values.row(first_row + index / strip_columns) + head * value_size_ + column);
        }
        commit_copies();
        const int gate_token = scan_threads - 1 - thread_index();  // the last warp has the fewest keys to load
        const int gate_row = first_row + min(gate_token, row_count - 1);
        const float dt = params_.dt.row(gate_row)[head] + params_.dt_bias[head];
        const float beta = params_.beta.row(gate_row)[head];
        const float rate = params_.rates[head];

        const int key_head = params_.grouped ? head / (params_.dt.width / params_.key_heads) : head % params_.key_heads;
        constexpr int warp_count = scan_threads / warp_lanes;
        constexpr int group_tokens = Memory::token_count / 2 / warp_count;  // whose loads wait together
#pragma unroll 1
        for (int first = warp_index(); first < row_count; first += group_tokens * warp_count) {
            Head queries[group_tokens];
            Head keys[group_tokens];
#pragma unroll
            for (int index = 0; index < group_tokens; ++index) {
                const int row = first_row + min(first + index * warp_count, row_count - 1);
                queries[index].load(params_.queries.values.row(row) + key_head * key_size_, key_size_);
                keys[index].load(params_.keys.values.row(row) + key_head * key_size_, key_size_);
            }
#pragma unroll
            for (int index = 0; index < group_tokens; ++index) {
                const int token = first + index * warp_count;
                queries[index].normalize(params_.queries.norm, query_weights_);
                keys[index].normalize(params_.keys.norm, key_weights_);
                queries[index].for_each([&](float value, int key) { shared.queries[token][key] = value; });
                keys[index].for_each([&](float value, int key) { shared.keys[token][key] = value; });
            }
        }
        if (gate_token < row_count) {
            shared.gates[gate_token] = {expf(rate * (dt > 20 ? dt : log1pf(expf(dt)))), beta};
        }
        wait_for_copies<0>();
    }

    // The dot product of a column of the state and a row in shared memory, which is left in `vectors`.
    PARLOUR_DEVICE float multiply_column(const float* row, Vector<float, 4> (&vectors)[cell_count / 4]) const {
        float sums[4] = {};
#pragma unroll
        for (int cell = 0; cell < cell_count; ++cell) {
            if (cell % 4 == 0) {
                vectors[cell / 4] = *reinterpret_cast<const Vector<float, 4>*>(row + get_key(cell));
            }
            sums[cell % 4] = fmaf(cells_[cell], vectors[cell / 4].at[cell % 4], sums[cell % 4]);
        }
        return reduce_lanes<scan_lanes>((sums[0] + sums[1]) + (sums[2] + sums[3]), Sum{});
    }

    // Applies one token, and returns its output.
    PARLOUR_DEVICE float update(int token, int strip_column) {
        const Memory& shared = *get_shared_memory<Memory>();
        const auto [decay, beta] = shared.gates[token];
        Vector<float, 4> vectors[cell_count / 4];
        const float change =
            beta * fmaf(-decay, multiply_column(shared.keys[token], vectors), shared.values[token][strip_column]);
#pragma unroll
        for (int cell = 0; cell < cell_count; ++cell) {
            cells_[cell] = fmaf(vectors[cell / 4].at[cell % 4], change, cells_[cell] * decay);
        }
        return multiply_column(shared.queries[token], vectors);
    }

    const ScanParams& params_;
    const RunEntry& run_;
    int key_size_;
    int value_size_;
    size_t state_offset_;
    Head query_weights_;
    Head key_weights_;
    float cells_[cell_count];
};

}  // namespace

PARLOUR_KERNEL(convolve, ConvolutionParams) {
    const int width = params.input.width;
    const int column = min(grid_column(), width - 1);
    const int history = params.kernel_size - 1;
    const RunEntry run = params.tables.runs[params.tables.rows[blockIdx.y].run];
    const int token = blockIdx.y - run.first;
    constexpr int group_taps = 4;  // whose loads wait together
    const auto load_weights = [&](int first, float (&weights)[group_taps]) {
#pragma unroll
        for (int index = 0; index < group_taps; ++index) {
            weights[index] = params.kernel[min(first + index, history) * width + column];
        }
    };
    float weights[group_taps];
    load_weights(0, weights);
    wait_for_prior_grid();
    if (grid_column() >= width) {
        return;
    }
    const auto load_input = [&](int tap) {
        const float* source = token + tap >= history ? params.input.row(run.first + token + tap - history)
                              : run.state            ? run.state + params.state + (token + tap) * width
                                                     : nullptr;
        return source ? source[column] : 0.0f;
    };
    float sum = 0;
    for (int first = 0; first <= history; first += group_taps) {
        if (first > 0) {
            load_weights(first, weights);
        }
        float inputs[group_taps];
#pragma unroll
        for (int index = 0; index < group_taps; ++index) {
            inputs[index] = load_input(min(first + index, history));
        }
#pragma unroll
        for (int index = 0; index < group_taps; ++index) {
            sum = first + index <= history ? fmaf(inputs[index], weights[index], sum) : sum;
        }
    }
    params.output.row(blockIdx.y)[column] = activate(params.activation, sum);
    for (int save = 0; save < run.save_count; ++save) {
        const SaveEntry entry = run.saves[save];
        for (int tap = 1; entry.count == token + 1 && tap <= history; ++tap) {
            entry.slot[params.state + (tap - 1) * width + column] = load_input(tap);
        }
    }
}

__launch_bounds__(scan_threads) PARLOUR_KERNEL(scan_deltas_short_keys, ScanParams) {
    DeltaScan<short_key_size>(params).run();
}

__launch_bounds__(scan_threads) PARLOUR_KERNEL(scan_deltas_long_keys, ScanParams) {
    DeltaScan<largest_head_size>(params).run();
}

}  // namespace parlour::cuda
