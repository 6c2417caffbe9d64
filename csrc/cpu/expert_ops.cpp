// Mixtures of experts. Tokens are sorted by expert, so that a step reads each expert's weights once.
#include <cmath>
#include <utility>

#include "cpu/matmul_args.h"

namespace parlour::cpu {

void execute(Step& step, const Route& op) {
    const int experts = op.logits.width;
    const int chosen = op.output.width / 2;
    step.each_row(experts * chosen, [&](int row, Workspace::PerThread& own) {
        const float* logits = step.row(op.logits, row);
        float* numbers = step.row(op.output, row);
        float* shares = numbers + chosen;
        float* left = own.row.reserve<float>(experts);
        std::copy_n(logits, experts, left);
        const float best = *std::max_element(logits, logits + experts);
        float total = 0;
        for (int rank = 0; rank < chosen; ++rank) {
            float* pick = std::max_element(left, left + experts);
            numbers[rank] = static_cast<float>(pick - left);
            total += shares[rank] = std::exp(*pick - best);
            *pick = -INFINITY;
        }
        for (int expert = 0; !op.normalised && expert < experts; ++expert) {
            total += std::exp(left[expert] - best);
        }
        for (int rank = 0; rank < chosen; ++rank) {
            shares[rank] *= (op.factors ? step.constant(*op.factors)[static_cast<int>(numbers[rank])] : 1) / total;
        }
    });
}

void execute(Step& step, const ExpertMatmul& op) {
    const Weight& weight = step.program.weights[op.projections[0].weight];
    const int chosen = op.routes.width / 2;
    const int uses = step.rows() * chosen;
    const auto expert_of = [&](int use) {
        const float number = step.row(op.routes, use / chosen)[use % chosen];
        require(number >= 0 && number < static_cast<float>(weight.members), "A token is routed to no expert.");
        return static_cast<int>(number);
    };

    std::vector<int> next(weight.members);  // each expert's count, and then its next free place
    for (int use = 0; use < uses; ++use) {
        ++next[expert_of(use)];
    }
    MatmulArgs args{.inputs = std::vector<const float*>(uses), .gated = op.projections.size() == 2};
    for (int expert = 0, first = 0; expert < weight.members; ++expert) {
        const int count = std::exchange(next[expert], first);
        if (count > 0) {
            args.batches.push_back({expert, std::exchange(first, first + count), count});
        }
    }
    std::vector<int> places(uses);
    for (int use = 0; use < uses; ++use) {
        places[use] = next[expert_of(use)]++;
        args.inputs[places[use]] = step.row(op.input, use / chosen) + (op.mixed ? use % chosen * weight.columns : 0);
    }

    const size_t stride = weight.rows + 16;  // keeps a column of many rows out of one set of the CPU's cache
    float* results = step.workspace.expert_results.reserve<float>(uses * stride);
    for (const Projection& projection : op.projections) {
        args.operands.push_back(create_operand(step, projection, results, stride));
    }
    multiply(step, args);

    step.each_row(weight.rows, [&](int row, auto&) {
        float* output = step.row(op.projections[0].output, row);
        std::fill_n(output, op.mixed ? weight.rows : 0, 0.0f);
        for (int rank = 0; rank < chosen; ++rank) {
            const float* result = results + places[row * chosen + rank] * stride;
            if (op.mixed) {
                step.kernels.add_scaled(result, step.row(op.routes, row)[chosen + rank], weight.rows, output);
            } else {
                std::copy_n(result, weight.rows, output + rank * weight.rows);
            }
        }
    });
}

}  // namespace parlour::cpu
