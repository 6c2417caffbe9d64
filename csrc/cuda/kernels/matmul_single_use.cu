// One size of the small-batch matmul. Each has a file of its own, so that they compile in parallel.
#include "cuda/kernels/matmul_small_batch.h"

namespace parlour::cuda {

__launch_bounds__(small_batch_threads, tuning::single_use_occupancy) PARLOUR_KERNEL(matmul_single_use, MatmulParams) {
    run_small_batch_matmul<1>(params);
}

}  // namespace parlour::cuda
