// Chooses a matmul's kernel, and distributes its tiles over blocks.
#pragma once

#include "cuda/device.h"
#include "cuda/matmul_params.h"

namespace parlour::cuda {

struct Batching {
    int slots;     // in a batch, which decides the kernel
    int max_uses;  // in a batch
    int batch_count;

    bool is_small() const { return slots <= tile_tokens; }
};

// Of one use's prepared inputs.
int count_input_planes(std::span<const WeightOperand> operands);
int get_input_chunks(const TileFormat& format);

// `may_prepare_in_block` is false if a block must not read the inputs while another stores its results.
Batching choose_dense_batching(const Device& device, std::span<const WeightOperand> operands, int use_count,
                               bool may_prepare_in_block);
Batching choose_expert_batching(const Device& device, std::span<const WeightOperand> operands, int use_count,
                                int expert_count);

struct MatmulLaunch {
    Partition partition;
    Shape shape;
};

// For as many of the operands as one launch takes. Two gated operands go together only if they have one format.
MatmulLaunch plan_launch(const Device& device, std::span<const WeightOperand> operands, bool is_gated,
                         const Batching& batching, int input_planes);

}  // namespace parlour::cuda
