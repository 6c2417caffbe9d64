// A ring of stages in shared memory, through which a block's inputs pass. Every thread makes every call, and a stage is
// filled again two steps after it was acquired.
#pragma once

#include "cuda/hopper.h"
#include "cuda/kernels/arithmetic.h"
#include "cuda/matmul_params.h"

namespace parlour::cuda {

constexpr int stages_ahead = tuning::pipeline_stages - 2;

template <int StageVectors>
struct RingPosition {
    int index = 0;
    int phase = 0;

    PARLOUR_DEVICE uint4* get_stage() const { return get_shared_memory<uint4>() + index * StageVectors; }
    PARLOUR_DEVICE void advance() {
        if (++index == tuning::pipeline_stages) {
            index = 0;
            ++phase;
        }
    }
};

// The copy engine fills the stages. Each has an mbarrier for being full and one for being empty, so warps may drift.
template <int StageVectors>
class BulkPipeline {
  public:
    static constexpr bool has_wgmma = true;

    PARLOUR_DEVICE explicit BulkPipeline(int warp) : is_producer_(warp == 0) {
        if (thread_index() < tuning::pipeline_stages) {
            init_mbarrier(&get_barriers(thread_index()).full, 1);
            init_mbarrier(&get_barriers(thread_index()).empty, large_batch_tiles);
        }
        __syncthreads();
    }

    PARLOUR_DEVICE void fill(const uint4* source, bool is_needed) {
        if (is_producer_ && is_needed) {
            Barriers& barriers = get_barriers(producer_.index);
            wait_for_mbarrier(&barriers.empty, producer_.phase - 1);
            if (lane_index() == 0) {
                copy_bulk_async(producer_.get_stage(), source, StageVectors * sizeof(uint4), &barriers.full);
            }
            __syncwarp();
            producer_.advance();
        }
    }

    PARLOUR_DEVICE const uint4* acquire() {
        wait_for_mbarrier(&get_barriers(consumer_.index).full, consumer_.phase);
        return consumer_.get_stage();
    }

    // This warp has finished with the stage before the one that it acquired.
    PARLOUR_DEVICE void release_previous() {
        __syncwarp();
        if (lane_index() == 0 && previous_index_ >= 0) {
            arrive_at_mbarrier(&get_barriers(previous_index_).empty);
        }
        __syncwarp();
        previous_index_ = consumer_.index;
        consumer_.advance();
    }

  private:
    struct Barriers {
        uint64_t full;
        uint64_t empty;
    };

    static PARLOUR_DEVICE Barriers& get_barriers(int index) {
        return get_shared_memory<Barriers>()[tuning::pipeline_stages * StageVectors + index];
    }

    RingPosition<StageVectors> producer_;
    RingPosition<StageVectors> consumer_;
    bool is_producer_;
    int previous_index_ = -1;
};

// All threads fill the stages, and meet at each.
template <int StageVectors>
class CooperativePipeline {
  public:
    static constexpr bool has_wgmma = false;

    PARLOUR_DEVICE void fill(const uint4* source, bool is_needed) {
#pragma unroll
        for (int first = 0; is_needed && first < StageVectors; first += large_batch_threads) {
            copy_async(producer_.get_stage() + first + thread_index(), source + first + thread_index());
        }
        commit_copies();
        producer_.advance();
    }

    PARLOUR_DEVICE const uint4* acquire() {
        wait_for_copies<stages_ahead - 1>();
        __syncthreads();
        return consumer_.get_stage();
    }

    PARLOUR_DEVICE void release_previous() { consumer_.advance(); }

  private:
    RingPosition<StageVectors> producer_;
    RingPosition<StageVectors> consumer_;
};

}  // namespace parlour::cuda
