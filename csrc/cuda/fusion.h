// Decides which ops run inside another op's kernels. The choice does not depend on the batch.
#pragma once

#include "core/program.h"

namespace parlour::cuda {

// What is applied to each head, in this order. Either may be null.
struct HeadFusion {
    const Norm* norm = nullptr;
    const Rope* rope = nullptr;
};

// The ops whose work one op does. Pointers are into the program.
struct Fusion {
    bool is_absorbed = false;  // by other ops, so it launches nothing

    const Norm* input_norm = nullptr;  // of a Matmul or an ExpertMatmul
    bool reuses_sort = false;          // an ExpertMatmul with the routes of the one before it

    const KvWrite* kv_write = nullptr;  // before an Attention
    HeadFusion queries;
    HeadFusion keys;

    // A Pointwise that multiplies the result of a Norm, or adds to that of an ExpertMatmul.
    std::optional<Value> pointwise_operand;
    std::optional<Value> pointwise_output;
};

// One for each op. `program` is valid, and outlives the result.
std::vector<Fusion> plan_fusions(const Program& program, const std::vector<bool>& placement);

}  // namespace parlour::cuda
