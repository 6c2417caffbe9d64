// The matrices and constants of the offloaded ops, on the device.
#pragma once

#include "cuda/device.h"
#include "cuda/matmul_params.h"
#include "cuda/packing.h"

namespace parlour::cuda {

// Two gated projections keep their order.
std::vector<Projection> sort_by_output(std::vector<Projection> projections);

class Weights {
  public:
    // Takes the memory, so that a model that does not fit is found out before any of it is read.
    Weights(std::shared_ptr<Device> device, const Program& program, const std::vector<bool>& placement);

    // `progress` gets a fraction, and may throw to cancel.
    void upload(std::span<const std::filesystem::path> paths, int threads, const std::function<void(double)>& progress);

    WeightOperand get_operand(const Projection& projection, const UseView& output) const;
    const float* constant(std::optional<int> index) const;

  private:
    struct Matrix {
        Packer packer;
        size_t tiles_offset;
        size_t row_scales_offset;
    };

    std::shared_ptr<Device> device_;
    const Program& program_;
    std::map<int, Matrix> matrices_;
    std::vector<size_t> constant_offsets_;
    std::optional<Memory> memory_;
};

}  // namespace parlour::cuda
