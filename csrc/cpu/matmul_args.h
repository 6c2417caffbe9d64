// Matrices times rows of activations, as the plain and the expert ops both need it.
#pragma once

#include "cpu/step.h"

namespace parlour::cpu {

// Neighbouring input rows that one member of the matrices multiplies.
struct Batch {
    int member;
    int first;
    int count;
};

struct WeightOperand {
    const Matrix* members;
    const float* bias;  // [members][rows], or null
    Activation activation;
    float* output;  // has a row for each input
    size_t output_stride;
};

struct MatmulArgs {
    std::vector<const float*> inputs{};
    std::vector<Batch> batches{};  // cover the inputs, in order
    std::vector<WeightOperand> operands{};
    const Scaling* norm = nullptr;
    bool gated = false;
    const Value* residual = nullptr;
};

WeightOperand create_operand(const Step& step, const Projection& projection, float* output, size_t output_stride);

void multiply(const Step& step, const MatmulArgs& args);

}  // namespace parlour::cpu
