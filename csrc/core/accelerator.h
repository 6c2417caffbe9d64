// How the executor hands some of a program's ops to a device. The device's code is in a module of its own.
#pragma once

#include "core/page_pool.h"
#include "core/run.h"

namespace parlour {

// Neighbouring ops that run on the same device. One on the device lists the values that cross before and after it.
struct GraphSplit {
    int first_op;
    int end_op;
    bool offloaded;
    std::vector<Value> incoming{};
    std::vector<Value> outgoing{};
};

// Which rows of the buffers belong to whom. `Unfold` and `SelectRows` change it.
struct BatchLayout {
    struct RunRows {
        int first;
        int count;
        int start;  // the first row's position in the cache
    };
    std::vector<RunRows> runs;
    std::vector<int> positions;  // per row; rotary
};

constexpr int max_top_k = 256;

// Asks for the top-k tokens of one row of logits, after the run's bias, mask and penalties.
struct TopKRequest {
    const Run* run;
    std::vector<int> history;
    int count;
    std::vector<Candidate> found{};  // at least the `count` most probable, in any order; none if a logit is not finite
};

// One split of one step.
struct SplitInputs {
    const GraphSplit& split;
    std::span<const Run> runs;
    std::vector<BatchLayout> layouts;  // at the start, and after each op that changes it
    std::span<float* const> buffers;   // the host's
    int step_rows;                     // that the step began with
    int output_rows;
    PageMirror& pages;
    std::span<TopKRequest> top_k_requests;  // if there are any, they come back in place of the outgoing logits
    std::optional<std::span<double>> seconds;
};

class Accelerator {
  public:
    virtual ~Accelerator() = default;

    // For each op, whether it runs on the device.
    virtual const std::vector<bool>& placement() const = 0;
    virtual std::unique_ptr<PageMirror> new_mirror(const PageLayout& layout) = 0;
    // Returns when the device has finished.
    virtual void run(const SplitInputs& inputs) = 0;
};

}  // namespace parlour
