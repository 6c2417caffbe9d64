// Turns ops into launches. Those may depend only on what `Gpu` puts in a graph's key, since they are replayed.
#pragma once

#include "cuda/fusion.h"
#include "cuda/tables.h"
#include "cuda/weights.h"

namespace parlour::cuda {

// Device memory that outlives a step.
struct Workspace {
    std::vector<Scratch> values;
    Scratch tables;
    Scratch normed;
    Scratch inputs;
    Scratch input_scales;
    Scratch batches;
    Scratch use_slots;
    Scratch slot_uses;
    Scratch expert_results;
    Scratch queries;
    Scratch query_scales;
    Scratch partials;
    Scratch maxima;
    Scratch found;
};

struct Step {
    const std::shared_ptr<Device>& device;
    const Program& program;
    const Weights& weights;
    const Pages& pages;
    Workspace& workspace;
    const std::vector<float*>& buffers;
    const DeviceBatchLayout* layout;

    const Fusion* fusion = nullptr;             // of the op that is being launched
    const Matmul* next_matmul = nullptr;        // after that op
    const Matmul* prefetched_matmul = nullptr;  // whose first weights an earlier launch prefetches

    int rows() const { return layout->rows; }
    View view(const Value& value) const { return {buffers[value.buffer] + value.offset, value.width, value.stride}; }
    View view(const std::optional<Value>& value) const { return value ? view(*value) : View{}; }
    int length(int constant) const { return static_cast<int>(program.constants[constant].size()); }
    NormParams get_norm_params(const Scaling& scaling) const {
        return {weights.constant(scaling.weight), weights.constant(scaling.bias), length(scaling.weight),
                scaling.epsilon, scaling.centred};
    }
    RopeParams get_rope_params(const Rotary& rotary) const {
        return {weights.constant(rotary.frequencies), length(rotary.frequencies),
                rotary.pairing == Pairing::interleaved, rotary.amplitude};
    }
    // `heads` as they are before the ops that `fused` absorbed.
    HeadInputs get_head_inputs(const Value& heads, const HeadFusion& fused) const {
        return {view(fused.norm   ? fused.norm->input
                     : fused.rope ? fused.rope->input
                                  : heads),
                fused.norm ? get_norm_params(fused.norm->scaling) : NormParams{},
                fused.rope ? get_rope_params(fused.rope->rotary) : RopeParams{}};
    }

    template <class Item>
    Item* reserve(Scratch& scratch, size_t count) const {
        return scratch.reserve<Item>(device, count);
    }

    // A thread for each value of `params.output`.
    template <class Params>
    void for_each_value(void (*kernel)(Params), const Params& params) const {
        device->launch(kernel, {dim3(ceil_div(params.output.width, elementwise_threads), rows()), elementwise_threads},
                       params);
    }
};

void launch_norm(const Step& step, const RowNormParams& params);

void launch(Step& step, const Unfold& op);
void launch(Step& step, const Fill& op);
void launch(Step& step, const Norm& op);
void launch(Step& step, const Matmul& op);
void launch(Step& step, const Route& op);
void launch(Step& step, const ExpertMatmul& op);
void launch(Step& step, const Pointwise& op);
void launch(Step& step, const Rope& op);
void launch(Step& step, const KvWrite& op);
void launch(Step& step, const Attention& op);
void launch(Step& step, const CausalConv& op);
void launch(Step& step, const DeltaScan& op);
void launch(Step& step, const SelectRows& op);

}  // namespace parlour::cuda
