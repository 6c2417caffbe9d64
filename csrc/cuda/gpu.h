// Runs the offloaded splits of a program: one copy in, one graph, and one copy out for each.
#pragma once

#include "cuda/step.h"

namespace parlour::cuda {

class Gpu : public Accelerator {
  public:
    Gpu(Program program, std::vector<bool> placement);

    void upload(const std::vector<std::filesystem::path>& paths, int threads,
                const std::function<void(double)>& progress);
    size_t bytes_in_use() const { return device_->bytes_in_use(); }

    const std::vector<bool>& placement() const override { return placement_; }
    std::unique_ptr<PageMirror> new_mirror(const PageLayout& layout) override;
    void run(const SplitInputs& inputs) override;

  private:
    StepTables send(const SplitInputs& inputs, Pages& pages);
    void launch_all(const SplitInputs& inputs, const StepTables& tables, const Pages& pages);
    void receive_values(const SplitInputs& inputs, int rows);
    void receive_top_k(std::span<TopKRequest> top_k_requests);

    const Program program_;
    const std::vector<bool> placement_;
    const std::vector<Fusion> fusions_;  // of each op
    std::shared_ptr<Device> device_ = std::make_shared<Device>();
    Weights weights_;
    bool is_uploaded_ = false;
    Workspace workspace_;
    std::vector<float*> buffers_;
    size_t table_capacity_ = 64 << 10;
    Staging sent_;
    Staging received_;
};

}  // namespace parlour::cuda
