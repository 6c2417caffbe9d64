// What the ops of one step share: its rows, its buffers and its threads.
#pragma once

#include <algorithm>
#include <span>

#include "core/error.h"
#include "core/page_pool.h"
#include "core/run.h"
#include "cpu/weight_store.h"

namespace parlour::cpu {

// Memory that outlives a step, so that steps allocate nothing large.
struct Workspace {
    struct alignas(128) PerThread {
        Buffer row;
        Buffer weights;
        Buffer work;
    };
    std::vector<Buffer> values;
    std::vector<PerThread> threads;
    Buffer shared;
    Buffer angles;
    Buffer expert_results;
    Buffer chosen_rows;
};

// Replaces floats with their sums over the processes that share a model.
using Reduction = std::function<void(std::span<float>)>;

// The rows that one run has in the buffers.
struct RunRows {
    int first;
    int count;
    int start;                         // the first row's position in the cache
    std::vector<uint8_t*> pages[2]{};  // by Store
    const float* state = nullptr;      // the fixed one at `start`, or null for zeros
    std::vector<uint8_t*> source_pages{};
    int source_length = 0;
    std::vector<float*> saves{};  // as in Run
};

struct Step {
    const Kernels& kernels;
    const Program& program;
    const WeightStore& weights;
    const PageLayout& layout;
    ThreadPool& threads;
    Workspace& workspace;
    std::span<const Run> runs;
    const Reduction& reduction;

    std::vector<float*> buffers{};
    std::vector<RunRows> run_rows{};
    std::vector<int> tokens{};            // per row
    std::vector<int> positions{};         // per row; rotary
    std::optional<Rotary> angles_held{};  // what `workspace.angles` was last filled for

    int rows() const { return static_cast<int>(tokens.size()); }
    float* row(const Value& value, int index) const {
        return buffers[value.buffer] + size_t(index) * value.stride + value.offset;
    }
    const float* constant(int index) const { return program.constants[index].data(); }
    const float* constant(std::optional<int> index) const { return index ? constant(*index) : nullptr; }

    void normalise(const float* input, const Scaling& scaling, int width, float* output) const {
        const int size = static_cast<int>(program.constants[scaling.weight].size());
        for (int first = 0; first < width; first += size) {
            kernels.normalise(input + first, constant(scaling.weight), constant(scaling.bias), scaling.epsilon,
                              scaling.centred, size, output + first);
        }
    }

    // Calls `body(first, end, workspace of the thread)` for ranges of tasks, unless the step is cancelled first.
    template <class Body>
    void parallel_ranges(int tasks, int most, const Body& body) const {
        threads.run_ranges(tasks, most, [&](int first, int end, int thread) {
            for (const Run& run : runs) {
                if (run.cancel && (*run.cancel)->is_set.load(std::memory_order_relaxed)) {
                    throw Cancelled();
                }
            }
            body(first, end, workspace.threads[thread]);
        });
    }

    // Calls `body(task, workspace of the thread)` for each task.
    template <class Body>
    void parallel(int tasks, const Body& body) const {
        parallel_ranges(tasks, 1, [&](int task, int, Workspace::PerThread& own) { body(task, own); });
    }

    // Calls `body(index, workspace of the thread)` for `count` items of `width` values. A little work stays on this
    // thread.
    template <class Body>
    void each_of(int count, int width, const Body& body) const {
        const int together = std::max(1, 4096 / width);
        parallel((count + together - 1) / together, [&](int task, Workspace::PerThread& own) {
            for (int index = task * together; index < std::min(count, (task + 1) * together); ++index) {
                body(index, own);
            }
        });
    }

    template <class Body>
    void each_row(int width, const Body& body) const {
        each_of(rows(), width, body);
    }
};

void execute(Step& step, const Gather& op);
void execute(Step& step, const Features& op);
void execute(Step& step, const Unfold& op);
void execute(Step& step, const AllReduce& op);
void execute(Step& step, const Fill& op);
void execute(Step& step, const Norm& op);
void execute(Step& step, const Matmul& op);
void execute(Step& step, const Matmul& op, std::span<const int> rows, float* output);  // only those of its outputs
void execute(Step& step, const Route& op);
void execute(Step& step, const ExpertMatmul& op);
void execute(Step& step, const Pointwise& op);
void execute(Step& step, const Rope& op);
void execute(Step& step, const KvWrite& op);
void execute(Step& step, const Attention& op);
void execute(Step& step, const CausalConv& op);
void execute(Step& step, const DeltaScan& op);
void execute(Step& step, const SelectRows& op);

}  // namespace parlour::cpu
