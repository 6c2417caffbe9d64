// Matmuls and mixtures of experts: the inputs are prepared, and one launch multiplies them by all their matrices.
#include <algorithm>

#include "cuda/partition.h"
#include "cuda/step.h"

namespace parlour::cuda {
namespace {

// Whether `next` continues `operand`, both in memory and in the output.
bool can_merge(const WeightOperand& operand, const WeightOperand& next) {
    return operand.rows % tile_rows == 0 && operand.format == next.format && !operand.bias && !next.bias &&
           operand.activation.curve == next.activation.curve &&
           operand.activation.parameter == next.activation.parameter &&
           next.tiles == operand.tiles + operand.rows / tile_rows * operand.format.get_tile_bytes() &&
           next.row_scales == operand.row_scales + operand.rows &&
           next.output.view.data == operand.output.view.data + operand.rows &&
           next.output.view.stride == operand.output.view.stride;
}

// Unless they are gated, the largest comes first.
std::vector<WeightOperand> get_operands(const Step& step, const Matmul& op) {
    std::vector<WeightOperand> operands;
    for (const Projection& projection : sort_by_output(op.projections)) {
        const WeightOperand next = step.weights.get_operand(projection, {step.view(projection.output)});
        if (!operands.empty() && can_merge(operands.back(), next)) {
            operands.back().rows += next.rows;
        } else {
            operands.push_back(next);
        }
    }
    std::ranges::stable_sort(operands, std::greater{}, &WeightOperand::rows);
    return operands;
}

// With a fused norm, the values are its input.
RawInputs get_raw_inputs(const Step& step, const Value& input, int columns) {
    const Norm* norm = step.fusion->input_norm;
    return {
        {step.view(norm ? norm->input : input)}, norm ? step.get_norm_params(norm->scaling) : NormParams{}, columns};
}

// Sets `params.inputs`, and launches their preparation unless the matmul's blocks do that.
void prepare(const Step& step, const Batching& batching, int input_planes, int chunk_count, const int* use_slots,
             MatmulParams& params) {
    const size_t slot_count = batching.slots == 1 ? 1 : size_t(batching.batch_count) * batching.slots;
    const size_t plane_vectors = slot_count * chunk_count * chunk_columns / 8;
    params.inputs = {nullptr, nullptr, chunk_count, batching.slots, input_planes == 2 ? plane_vectors : 0};
    if (batching.slots == 1) {
        return;
    }
    params.inputs.vectors = step.reserve<uint4>(step.workspace.inputs, input_planes * plane_vectors);
    params.inputs.scales = step.reserve<float>(step.workspace.input_scales, slot_count);
    const RawInputs& raw = params.raw;
    const int block_uses = use_slots && raw.values.use_stride == 0 ? raw.values.row_uses : 1;
    const int threads = raw.norm.weight
                            ? small_batch_threads
                            : std::min(ceil_div(raw.columns, 8 * warp_lanes) * warp_lanes, small_batch_threads);
    step.device->launch(
        prepare_inputs, {dim3(params.use_count / block_uses), threads, reduction_bytes},
        PrepareParams{raw, use_slots, batching.max_uses == 1 ? batching.slots : 1, block_uses, params.inputs});
}

void launch_matmul(const Step& step, std::span<const WeightOperand> operands, bool is_gated, const Batching& batching,
                   const int* use_slots, MatmulParams params) {
    const int input_planes = count_input_planes(operands);
    prepare(step, batching, input_planes, get_input_chunks(operands[0].format), use_slots, params);
    params.batch_uses = batching.max_uses;
    params.prefetch_bytes = step.device->get_prefetch_bytes();
    auto* kernel = batching.slots == 1                    ? matmul_single_use
                   : batching.slots == tile_tokens        ? matmul_small_batch
                   : batching.slots == narrow_batch_slots ? matmul_narrow_batch
                                                          : matmul_wide_batch;
    while (!operands.empty()) {
        const auto [partition, shape] = plan_launch(*step.device, operands, is_gated, batching, input_planes);
        params.partition = partition;
        step.device->launch(kernel, shape, params);
        if (is_gated) {
            params.other = operands[0].output;
            params.multiplies_other = true;
        }
        operands = operands.subspan(partition.operand_count);
    }
}

}  // namespace

void launch(Step& step, const Matmul& op) {
    const Device& device = *step.device;
    const int width = op.input.width;
    MatmulParams params{};
    params.raw = get_raw_inputs(step, op.input, width);
    if (op.norm) {
        params.raw.norm = step.get_norm_params(*op.norm);
    }
    if (op.norm && params.raw.norm.size < width) {
        const View normalized{step.reserve<float>(step.workspace.normed, size_t(step.rows()) * width), width, width};
        launch_norm(step, {step.view(op.input), params.raw.norm, {}, normalized});
        params.raw = {{normalized}, {}, width};
    }
    params.other = {step.view(op.residual)};
    params.use_count = step.rows();
    const std::vector<WeightOperand> operands = get_operands(step, op);
    const bool overwrites_input = std::ranges::any_of(
        op.projections, [&](const Projection& projection) { return projection.output.buffer == op.input.buffer; });
    const Batching batching = choose_dense_batching(device, operands, step.rows(), !overwrites_input);

    params.is_prefetched = step.prefetched_matmul == &op;
    if (const Matmul* next = step.next_matmul; next && batching.batch_count == 1 && batching.is_small()) {
        const std::vector<WeightOperand> next_operands = get_operands(step, *next);
        params.next = plan_launch(device, next_operands, next->gated,
                                  choose_dense_batching(device, next_operands, step.rows(), true),
                                  count_input_planes(next_operands))
                          .partition;
        step.prefetched_matmul = next;
    }
    launch_matmul(step, operands, op.gated, batching, nullptr, params);
}

void launch(Step& step, const Route& op) {
    const int threads = std::min(ceil_div(op.logits.width, warp_lanes) * warp_lanes, max_route_threads);
    const size_t bytes = reduction_bytes + (ceil_div(op.logits.width, 4) * 4 + op.output.width / 2) * sizeof(float);
    step.device->launch(
        route_rows, {dim3(step.rows()), threads, bytes},
        RouteParams{step.view(op.logits), op.normalised, step.weights.constant(op.factors), step.view(op.output)});
}

void launch(Step& step, const ExpertMatmul& op) {
    const Weight& weight = step.program.weights[op.projections[0].weight];
    const Value& output = op.projections[0].output;
    const int chosen_count = op.routes.width / 2;
    Workspace& workspace = step.workspace;
    MatmulParams params{};
    params.use_count = step.rows() * chosen_count;
    params.raw = get_raw_inputs(step, op.input, weight.columns);
    params.raw.values = {params.raw.values.view, chosen_count, op.mixed ? weight.columns : 0};
    params.routes = {step.view(op.routes), chosen_count, 1};
    params.expert_count = weight.members;

    UseView results{step.view(output), chosen_count, weight.rows};
    if (op.mixed) {
        const size_t floats = size_t(params.use_count) * weight.rows;
        results = {{step.reserve<float>(workspace.expert_results, floats), weight.rows, weight.rows}};
    }
    std::vector<WeightOperand> operands;
    for (const Projection& projection : op.projections) {
        operands.push_back(step.weights.get_operand(projection, results));
    }
    const Batching batching = choose_expert_batching(*step.device, operands, params.use_count, weight.members);
    SortParams sort{};
    if (!batching.is_small()) {
        sort = {params.routes,
                params.use_count,
                weight.members,
                batching.slots,
                batching.batch_count,
                step.reserve<ExpertBatch>(workspace.batches, batching.batch_count),
                step.reserve<int>(workspace.use_slots, params.use_count),
                step.reserve<int>(workspace.slot_uses, size_t(batching.batch_count) * batching.slots)};
        if (!step.fusion->reuses_sort) {
            step.device->launch(sort_uses, {dim3(1), sort_threads, 2 * weight.members * sizeof(int)}, sort);
        }
    }
    params.batches = sort.batches;
    params.slot_uses = sort.slot_uses;
    launch_matmul(step, operands, operands.size() == 2, batching, sort.use_slots, params);
    if (op.mixed) {
        step.for_each_value(mix_experts,
                            MixParams{results.view, step.view(op.routes), step.view(step.fusion->pointwise_operand),
                                      step.view(step.fusion->pointwise_output.value_or(output))});
    }
}

}  // namespace parlour::cuda
