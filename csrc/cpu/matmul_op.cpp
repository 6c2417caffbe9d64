// Matrix products: quantises the input once for each coding in use, then shares out the panels.
#include "cpu/matmul_args.h"

namespace parlour::cpu {
namespace {

constexpr size_t range_bytes = size_t{8} << 20;  // of weights, times tokens
constexpr size_t packed_range_bytes = size_t{64} << 10;

// Where the input lies in the shared buffer, in the form that one weight coding wants.
struct PreparedInput {
    const WeightKernels* kernels;
    size_t units_offset;
    size_t offset;
    size_t token_bytes;
};

size_t whole_lines(size_t bytes) {
    return (bytes + 63) / 64 * 64;
}

MatmulArgs create_matmul_args(const Step& step, const Matmul& op) {
    MatmulArgs args{.batches = {{0, 0, step.rows()}},
                    .norm = op.norm ? &*op.norm : nullptr,
                    .gated = op.gated,
                    .residual = op.residual ? &*op.residual : nullptr};
    args.inputs.reserve(step.rows());
    for (int row = 0; row < step.rows(); ++row) {
        args.inputs.push_back(step.row(op.input, row));
    }
    return args;
}

}  // namespace

WeightOperand create_operand(const Step& step, const Projection& projection, float* output, size_t output_stride) {
    return {&step.weights.matrix(projection.weight), step.constant(projection.bias), projection.activation, output,
            output_stride};
}

void multiply(const Step& step, const MatmulArgs& args) {
    const int tokens = static_cast<int>(args.inputs.size());
    const Matrix& leading = *args.operands[0].members;
    const int columns = leading.columns();

    std::vector<PreparedInput> inputs;
    const auto input_for = [&](const WeightKernels& kernels) {
        return std::ranges::find(inputs, kernels.prepare, [](const auto& input) { return input.kernels->prepare; });
    };
    size_t bytes = 0;
    int panels = 0;
    for (const WeightOperand& operand : args.operands) {
        const WeightKernels& kernels = operand.members->kernels();
        if (input_for(kernels) == inputs.end()) {
            const size_t token_bytes = size_t(columns / kernels.block_values) * kernels.prepared_block_bytes;
            inputs.push_back({&kernels, bytes, bytes + whole_lines(tokens * sizeof(float)), token_bytes});
            bytes = inputs.back().offset + whole_lines(tokens * token_bytes);
        }
        panels += operand.members->panels();
    }
    uint8_t* shared = step.workspace.shared.reserve<uint8_t>(bytes);
    const auto units_of = [&](const PreparedInput& input, const Batch& batch) {
        return reinterpret_cast<float*>(shared + input.units_offset) + batch.first;
    };
    const auto codes_of = [&](const PreparedInput& input, const Batch& batch) {
        return shared + input.offset + batch.first * input.token_bytes;
    };

    // Neighbouring tokens share cache lines of the prepared input, so a few stay on one thread.
    step.each_of(tokens, std::min(columns, 1024), [&](int token, Workspace::PerThread& own) {
        const Batch& batch = std::ranges::upper_bound(args.batches, token, {}, &Batch::first)[-1];
        const float* row = args.inputs[token];
        if (args.norm) {
            float* normed = own.row.reserve<float>(columns);
            step.normalise(row, *args.norm, columns, normed);
            row = normed;
        }
        for (const PreparedInput& input : inputs) {
            units_of(input, batch)[token - batch.first] =
                input.kernels->prepare(row, columns, token - batch.first, batch.count, codes_of(input, batch));
        }
    });

    const auto multiply_panels = [&](const Batch& batch, size_t index, int first, int end, Workspace::PerThread& own) {
        const WeightOperand& operand = args.operands[index];
        const Matrix& matrix = operand.members[batch.member];
        const PreparedInput& input = *input_for(matrix.kernels());
        const int first_row = first * matrix.panel_rows();
        matrix.kernels().multiply({
            .weights = matrix.packed_panels(first, end, own.weights),
            .inputs = codes_of(input, batch),
            .units = units_of(input, batch),
            .columns = columns,
            .tokens = batch.count,
            .rows = std::min(end * matrix.panel_rows(), matrix.rows()) - first_row,
            .bias = operand.bias ? operand.bias + size_t(batch.member) * matrix.rows() + first_row : nullptr,
            .activation = operand.activation,
            .gated = args.gated && index == 1,
            .residual = args.residual ? step.row(*args.residual, batch.first) + first_row : nullptr,
            .residual_stride = args.residual ? size_t(args.residual->stride) : 0,
            .output = operand.output + batch.first * operand.output_stride + first_row,
            .output_stride = operand.output_stride,
            .scratch = own.work.reserve<uint8_t>(panel_scratch_bytes + sizeof(float) * tokens * matrix.panel_rows()),
        });
    };
    const int batches = static_cast<int>(args.batches.size());
    const int batch_tasks = args.gated ? panels / 2 : panels;
    const auto multiply_range = [&](int first_task, int end_task, Workspace::PerThread& own) {
        for (int batch = first_task / batch_tasks; batch * batch_tasks < end_task; ++batch) {
            int first = first_task - batch * batch_tasks;
            int end = end_task - batch * batch_tasks;
            for (size_t index = 0; index < args.operands.size(); ++index) {
                const int count = args.operands[index].members->panels();
                if (first < count && end > 0) {
                    multiply_panels(args.batches[batch], index, std::max(first, 0), std::min(end, count), own);
                }
                if (!args.gated) {
                    first -= count;
                    end -= count;
                }
            }
        }
    };
    // Long ranges keep the weights streaming. Ones that are packed on the way have to fit the CPU's cache.
    const size_t most = leading.is_placed() ? range_bytes * batches / tokens : packed_range_bytes;
    step.parallel_ranges(batches * batch_tasks, static_cast<int>(most / leading.panel_bytes()), multiply_range);
}

void execute(Step& step, const Matmul& op) {
    MatmulArgs args = create_matmul_args(step, op);
    for (const Projection& projection : op.projections) {
        args.operands.push_back(
            create_operand(step, projection, step.row(projection.output, 0), projection.output.stride));
    }
    multiply(step, args);
}

void execute(Step& step, const Matmul& op, std::span<const int> rows, float* output) {
    WeightOperand operand = create_operand(step, op.projections[0], output, rows.size());
    const Matrix chosen = operand.members->with_rows(rows, step.workspace.chosen_rows);
    std::vector<float> bias;
    for (size_t index = 0; operand.bias && index < rows.size(); ++index) {
        bias.push_back(operand.bias[rows[index]]);
    }
    operand.members = &chosen;
    operand.bias = operand.bias ? bias.data() : nullptr;
    MatmulArgs args = create_matmul_args(step, op);
    args.operands = {operand};
    multiply(step, args);
}

}  // namespace parlour::cpu
