// Every number that trades one GPU's speed against another's. They are estimates, and have not been timed.
#pragma once

namespace parlour::cuda::tuning {

// These change the order of sums, and so the bits of results: raise NUMERICS_VERSION in cache/disk_connector.py too.
constexpr int max_segments = 8;        // in a row of a matrix; a power of two
constexpr int min_segment_chunks = 4;  // shorter segments would stall the large-batch kernel too often
// Attention multiplies queries and keys in three passes if its scale is this many times 1 / sqrt(head size), or more.
// The softmax is then sharp enough to show their rounding to fp16.
constexpr float min_precise_attention_scale = 2;
constexpr int max_row_threads = 1024;  // that normalize one row

// Small-batch matmul, which is bound by memory.
constexpr int max_small_batch_tokens = 32;
constexpr int small_batch_warps = 16;
constexpr int single_use_occupancy = 2;          // blocks on a multiprocessor, which caps the registers
constexpr int max_small_batch_bytes = 96 << 10;  // of shared memory
constexpr int single_use_weight_words = 28;      // that a thread holds in registers
constexpr int small_batch_weight_words = 44;
constexpr int max_loaded_chunks = 2;
constexpr int max_prefetch_bytes = 6144;  // that a warp prefetches into the L2 cache ahead of its loads
constexpr int l2_prefetch_divisor = 4;    // all warps together prefetch at most this part of the L2 cache

// Large-batch matmul, which is bound by the tensor cores.
constexpr int pipeline_stages = 6;           // of inputs in shared memory
constexpr int min_wide_blocks_percent = 60;  // of the multiprocessors; with fewer blocks of 128 tokens, they take 64
constexpr int min_wide_expert_uses = 96;     // on average; with fewer, an expert takes them in batches of 64

// Attention.
constexpr int decode_attention_occupancy = 4;
constexpr int prefill_attention_warps = 8;
constexpr int prefill_attention_occupancy = 1;
constexpr int max_split_rows = 64;         // up to which `attention_decode` gives each page a block of its own
constexpr int max_split_bytes = 64 << 20;  // of those blocks' partial sums

// Steps.
constexpr int max_graph_rows = 64;
constexpr int max_graphs = 512;
constexpr bool overlaps_kernels = true;  // programmatic dependent launch, from sm_90 on
constexpr int slab_bytes = 32 << 20;     // of the KV cache, allocated at once
constexpr int upload_bytes = 32 << 20;   // of weights, staged at once

}  // namespace parlour::cuda::tuning
