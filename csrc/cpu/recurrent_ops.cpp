// The ops with a fixed state. A run reads one slot and writes others, so a failed step leaves its state as it was.
#include <cmath>

#include "cpu/step.h"

namespace parlour::cpu {
namespace {

float softplus(float value) {
    return value > 20 ? value : std::log1p(std::exp(value));
}

}  // namespace

void execute(Step& step, const CausalConv& op) {
    const int width = op.input.width;
    const int taps = static_cast<int>(step.program.constants[op.kernel].size() / width);
    float* zeros = step.workspace.shared.reserve<float>(width);
    std::fill_n(zeros, width, 0.0f);

    // Each run's past inputs and then its own, so that a token's taps are neighbours.
    std::vector<const float*> inputs;
    std::vector<size_t> first_taps;
    for (size_t index = 0; index < step.runs.size(); ++index) {
        const RunRows& run = step.run_rows[index];
        const size_t first = inputs.size();
        for (int past = 0; past < taps - 1; ++past) {
            inputs.push_back(run.state ? run.state + op.state + past * width : zeros);
        }
        for (int token = 0; token < run.count; ++token) {
            inputs.push_back(step.row(op.input, run.first + token));
            first_taps.push_back(first + token);
        }
        for (size_t save = 0; save < run.saves.size(); ++save) {
            for (int past = 0; past < taps - 1; ++past) {
                const float* input = inputs[first + step.runs[index].saves[save].count + past];
                std::copy_n(input, width, run.saves[save] + op.state + past * width);
            }
        }
    }
    step.each_row(width, [&](int row, auto&) {
        step.kernels.convolve(&inputs[first_taps[row]], step.constant(op.kernel), taps, op.activation, width,
                              step.row(op.output, row));
    });
}

void execute(Step& step, const DeltaScan& op) {
    const int heads = op.steps.width;
    const int key_size = op.keys.width / op.key_heads;
    const int value_size = op.values.width / heads;
    const int strips = (value_size - 1) / strip_columns + 1;
    step.parallel(heads * static_cast<int>(step.runs.size()), [&](int task, Workspace::PerThread& own) {
        const RunRows& run = step.run_rows[task / heads];
        const int head = task % heads;
        const int key_start = key_size * (op.grouped ? head / (heads / op.key_heads) : head % op.key_heads);

        // Close together, because every strip reads them.
        float* queries = own.work.reserve<float>(size_t(run.count) * (2 * key_size + 2));
        float* keys = queries + size_t(run.count) * key_size;
        float* gates = keys + size_t(run.count) * key_size;
        for (int token = 0; token < run.count; ++token) {
            const int row = run.first + token;
            std::copy_n(step.row(op.queries, row) + key_start, key_size, queries + token * key_size);
            std::copy_n(step.row(op.keys, row) + key_start, key_size, keys + token * key_size);
            const float time = softplus(step.row(op.steps, row)[head] + step.constant(op.step_bias)[head]);
            gates[2 * token] = std::exp(step.constant(op.rates)[head] * time);
            gates[2 * token + 1] = step.row(op.strengths, row)[head];
        }
        for (int strip = 0; strip < strips; ++strip) {
            const size_t place = op.state + size_t(head * strips + strip) * key_size * strip_columns;
            const int column = head * value_size + strip * strip_columns;
            const float* source = run.state ? run.state + place : nullptr;
            int first = 0;
            for (size_t save = 0; save < run.saves.size(); ++save) {
                const int end = step.runs[task / heads].saves[save].count;
                step.kernels.scan({
                    .source = source,
                    .target = run.saves[save] + place,
                    .key_size = key_size,
                    .columns = std::min(strip_columns, value_size - strip * strip_columns),
                    .tokens = end - first,
                    .queries = queries + first * key_size,
                    .keys = keys + first * key_size,
                    .values = step.row(op.values, run.first + first) + column,
                    .output = step.row(op.output, run.first + first) + column,
                    .value_stride = size_t(op.values.stride),
                    .output_stride = size_t(op.output.stride),
                    .gates = gates + 2 * first,
                });
                source = run.saves[save] + place;
                first = end;
            }
        }
    });
}

}  // namespace parlour::cpu
