// The ops that take one launch each.
#include <algorithm>

#include "cuda/step.h"

namespace parlour::cuda {
namespace {

// The rows of the next layout, from those of the one before it.
void unfold(const Step& step, const Value& input, const Unfold& shape, const Value& output) {
    if (step.rows() > 0) {
        step.for_each_value(unfold_rows,
                            UnfoldParams{step.layout[-1].tables, step.layout->tables, step.view(input), shape.taps,
                                         shape.stride, shape.padding, shape.dilation, step.view(output)});
    }
}

}  // namespace

void launch_norm(const Step& step, const RowNormParams& params) {
    const int threads = std::min(ceil_div(params.norm.size, 8 * warp_lanes) * warp_lanes, tuning::max_row_threads);
    step.device->launch(normalize_rows,
                        {dim3(params.input.width / params.norm.size, step.rows()), threads, reduction_bytes}, params);
}

void launch(Step& step, const Norm& op) {
    const Fusion& fusion = *step.fusion;
    launch_norm(step, {step.view(op.input), step.get_norm_params(op.scaling), step.view(fusion.pointwise_operand),
                       step.view(fusion.pointwise_output.value_or(op.output))});
}

void launch(Step& step, const Fill& op) {
    const View row{const_cast<float*>(step.weights.constant(op.constant)), op.output.width, 0};
    step.for_each_value(apply_pointwise, PointwiseParams{row, {}, {}, false, step.view(op.output)});
}

void launch(Step& step, const Pointwise& op) {
    step.for_each_value(apply_pointwise, PointwiseParams{step.view(op.input), op.activation, step.view(op.other),
                                                         op.join == Join::multiply, step.view(op.output)});
}

void launch(Step& step, const Rope& op) {
    step.for_each_value(rotate_rows, RotateParams{step.layout->tables, step.view(op.input), op.head_size,
                                                  step.get_rope_params(op.rotary), step.view(op.output)});
}

void launch(Step& step, const Unfold& op) {
    ++step.layout;
    unfold(step, op.input, op, op.output);
}

void launch(Step& step, const SelectRows& op) {
    ++step.layout;
    for (size_t index = 0; index < op.inputs.size(); ++index) {
        unfold(step, op.inputs[index], {{}, 1, 1, 0, 1, {}}, op.outputs[index]);
    }
}

void launch(Step& step, const CausalConv& op) {
    step.for_each_value(
        convolve, ConvolutionParams{step.layout->tables, step.pages.get_recurrent_offset(op.state), step.view(op.input),
                                    step.weights.constant(op.kernel), step.length(op.kernel) / op.input.width,
                                    op.activation, step.view(op.output)});
}

void launch(Step& step, const DeltaScan& op) {
    const int heads = op.steps.width;
    const dim3 blocks(ceil_div(op.values.width / heads, strip_columns), heads, step.layout->runs);
    const ScanParams params{step.layout->tables,
                            step.pages.get_recurrent_offset(op.state),
                            step.get_head_inputs(op.queries, step.fusion->queries),
                            step.get_head_inputs(op.keys, step.fusion->keys),
                            step.view(op.values),
                            step.view(op.steps),
                            step.view(op.strengths),
                            step.weights.constant(op.rates),
                            step.weights.constant(op.step_bias),
                            op.key_heads,
                            op.grouped,
                            step.view(op.output)};
    if (op.keys.width / op.key_heads <= short_key_size) {
        step.device->launch(scan_deltas_short_keys, {blocks, scan_threads, sizeof(ScanMemory<short_key_size>)}, params);
    } else {
        step.device->launch(scan_deltas_long_keys, {blocks, scan_threads, sizeof(ScanMemory<largest_head_size>)},
                            params);
    }
}

}  // namespace parlour::cuda
