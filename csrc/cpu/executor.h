// Runs a program on the CPU, but for any ops that an accelerator has. One thread at a time may call it.
#pragma once

#include <string>

#include "cpu/offload.h"

namespace parlour::cpu {

// Bounds the buffers. Callers cut longer prompts into chunks.
constexpr int max_step_tokens = 8192;

class Executor {
  public:
    Executor(Program program, const std::vector<std::filesystem::path>& paths, const std::string& instruction_set,
             int threads, std::shared_ptr<Accelerator> accelerator = nullptr);

    void repack(size_t spare_bytes, const std::function<void(double)>& progress) {
        weights_.repack(threads_, spare_bytes, progress);
    }
    void set_reduction(Reduction reduction) { reduction_ = std::move(reduction); }
    void lock_weights() const { weights_.lock(); }
    std::unique_ptr<PagePool> new_pool(int element_bytes, std::array<int, stores> capacities) const;

    // Appends the runs to their pages and writes a row of `output` for each requested token, run after run.
    // `poll` is called between ops and may throw. After a throw the positions before each run's start are intact.
    void forward(PagePool& pool, std::span<const Run> runs, std::span<float> output, const std::function<void()>& poll,
                 const OutputOptions& output_options = {});

    // As `forward`, but gives the token that each run's sampling chooses after each requested token.
    std::vector<std::vector<int>> sample(PagePool& pool, std::span<const Run> runs, const std::function<void()>& poll);

    // Checks the runs, and returns how many rows of output they want.
    static int count_outputs(std::span<const Run> runs);

  private:
    const Matmul& head() const;
    bool has_offloaded_output() const;
    // With `top_k_requests`, those are filled in place of `output`.
    void take_step(PagePool& pool, std::span<const Run> runs, float* output, const std::function<void()>& poll,
                   const OutputOptions& output_options, std::span<TopKRequest> top_k_requests = {});
    void run_on_cpu(Step& step, int op, const OutputOptions& output_options) const;

    const Program program_;
    const std::shared_ptr<Accelerator> accelerator_;
    const std::vector<bool> placement_;
    const std::vector<GraphSplit> splits_;
    const std::vector<GraphSplit> headless_splits_;  // with the last op on the CPU, which gives its input
    const Kernels& kernels_;
    WeightStore weights_;
    ThreadPool threads_;
    Workspace workspace_;
    Buffer logits_;
    Reduction reduction_;
};

}  // namespace parlour::cpu
