// The ops that make, move or change rows, with no matrix product and no state.
#include <cmath>

#include "cpu/step.h"

namespace parlour::cpu {
namespace {

// Per row: a cosine for each rotated value, then a signed sine for each. Layers that rotate alike share them.
const float* angles_for(Step& step, const Rotary& rotary) {
    const std::vector<float>& frequencies = step.program.constants[rotary.frequencies];
    const int pairs = static_cast<int>(frequencies.size());
    float* angles = step.workspace.angles.reserve<float>(size_t(step.rows()) * 4 * pairs);
    if (step.angles_held != rotary) {
        const bool interleaved = rotary.pairing == Pairing::interleaved;
        step.each_row(32 * pairs + 1, [&](int row, auto&) {
            float* cosines = angles + size_t(row) * 4 * pairs;
            float* sines = cosines + 2 * pairs;
            for (int pair = 0; pair < pairs; ++pair) {
                const double angle = static_cast<double>(frequencies[pair]) * step.positions[row];
                const int first = interleaved ? 2 * pair : pair;
                const int second = interleaved ? first + 1 : first + pairs;
                cosines[first] = cosines[second] = static_cast<float>(rotary.amplitude * std::cos(angle));
                sines[second] = static_cast<float>(rotary.amplitude * std::sin(angle));
                sines[first] = -sines[second];
            }
        });
        step.angles_held = rotary;
    }
    return angles;
}

}  // namespace

void execute(Step& step, const Gather& op) {
    const Matrix& table = step.weights.matrix(op.weight);
    const std::vector<int>& indices = op.by_position ? step.positions : step.tokens;
    for (const int index : indices) {
        require(index >= 0 && index < table.rows(), op.by_position
                                                        ? "A position is past the last that the model has learnt."
                                                        : "A token id is outside the vocabulary.");
    }
    step.each_row(8 * table.columns(), [&](int row, Workspace::PerThread& own) {
        table.read_row(indices[row], step.row(op.output, row), own.weights);
    });
}

void execute(Step& step, const Features& op) {
    const size_t width = op.output.width;
    for (size_t index = 0; index < step.runs.size(); ++index) {
        const auto& features = step.runs[index].features;
        const RunRows& rows = step.run_rows[index];
        require(features && features->size() == rows.count * width, "A run needs a row of features for each token.");
        for (int row = 0; row < rows.count; ++row) {
            std::copy_n(features->data() + row * width, width, step.row(op.output, rows.first + row));
        }
    }
}

void execute(Step& step, const Unfold& op) {
    step.positions.clear();
    for (RunRows& rows : step.run_rows) {
        const int first = static_cast<int>(step.positions.size());
        const int start_count = rows.count + 2 * op.padding - op.dilation * (op.taps - 1);
        require(start_count > 0 && rows.start == 0, "A convolution needs a whole input that is as long as its kernel.");
        const int count = (start_count - 1) / op.stride + 1;
        step.each_of(count, op.output.width, [&](int row, auto&) {
            for (int tap = 0; tap < op.taps; ++tap) {
                const int source = row * op.stride - op.padding + tap * op.dilation;
                const float* input =
                    source >= 0 && source < rows.count ? step.row(op.input, rows.first + source) : nullptr;
                float* output = step.row(op.output, first + row) + tap;
                for (int channel = 0; channel < op.input.width; ++channel) {
                    output[channel * op.taps] = input ? input[channel] : 0;
                }
            }
        });
        for (int row = 0; row < count; ++row) {
            step.positions.push_back(row);
        }
        rows.first = first;
        rows.count = count;
    }
    step.tokens.resize(step.positions.size());
    step.angles_held.reset();
}

void execute(Step& step, const AllReduce& op) {
    require(bool(step.reduction), "The program is one share of a model, and has no other shares to join.");
    const size_t width = op.input.width;
    float* packed = step.workspace.shared.reserve<float>(step.rows() * width);
    for (int row = 0; row < step.rows(); ++row) {
        std::copy_n(step.row(op.input, row), width, packed + row * width);
    }
    step.reduction({packed, step.rows() * width});
    for (int row = 0; row < step.rows(); ++row) {
        std::copy_n(packed + row * width, width, step.row(op.output, row));
    }
}

void execute(Step& step, const Fill& op) {
    step.each_row(op.output.width / 4 + 1, [&](int row, auto&) {
        std::copy_n(step.constant(op.constant), op.output.width, step.row(op.output, row));
    });
}

void execute(Step& step, const Norm& op) {
    step.each_row(op.input.width, [&](int row, auto&) {
        step.normalise(step.row(op.input, row), op.scaling, op.input.width, step.row(op.output, row));
    });
}

void execute(Step& step, const Pointwise& op) {
    const int width = op.output.width;
    step.each_row(width, [&](int row, auto&) {
        const float* input = step.row(op.input, row);
        float* output = step.row(op.output, row);
        if (op.activation.curve != Curve::identity || !op.other) {
            step.kernels.activate(input, op.activation, op.input.width, output);
            input = output;
        }
        if (op.input.width < width) {
            std::fill_n(output, width, float{*input});
            input = output;
        }
        if (op.other) {
            (op.join == Join::add ? step.kernels.add : step.kernels.multiply)(input, step.row(*op.other, row), width,
                                                                              output);
        }
    });
}

void execute(Step& step, const Rope& op) {
    const int rotated = 2 * static_cast<int>(step.program.constants[op.rotary.frequencies].size());
    const float* angles = angles_for(step, op.rotary);
    step.each_row(op.input.width / 4 + 1, [&](int row, auto&) {
        const float* cosines = angles + size_t(row) * 2 * rotated;
        for (int head = 0; head < op.input.width; head += op.head_size) {
            const float* input = step.row(op.input, row) + head;
            float* output = step.row(op.output, row) + head;
            step.kernels.rotate(input, cosines, cosines + rotated, rotated, op.rotary.pairing == Pairing::interleaved,
                                output);
            for (int index = rotated; index < op.head_size; ++index) {
                output[index] = input[index];
            }
        }
    });
}

void execute(Step& step, const SelectRows& op) {
    int kept = 0;
    for (size_t index = 0; index < step.runs.size(); ++index) {
        RunRows& rows = step.run_rows[index];
        const int skipped = rows.count - step.runs[index].outputs;
        require(skipped >= 0, "A run wants outputs that it lacks.");
        const int first_kept = kept;
        for (int row = rows.first + skipped; row < rows.first + rows.count; ++row, ++kept) {
            for (size_t value = 0; value < op.inputs.size(); ++value) {
                std::copy_n(step.row(op.inputs[value], row), op.inputs[value].width, step.row(op.outputs[value], kept));
            }
            step.tokens[kept] = step.tokens[row];
            step.positions[kept] = step.positions[row];
        }
        rows.first = first_kept;
        rows.count -= skipped;
        rows.start += skipped;
    }
    step.tokens.resize(kept);
    step.positions.resize(kept);
    step.angles_held.reset();
}

}  // namespace parlour::cpu
