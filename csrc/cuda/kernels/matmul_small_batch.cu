// One size of the small-batch matmul. Each has a file of its own, so that they compile in parallel.
#include "cuda/kernels/matmul_small_batch.h"

namespace parlour::cuda {

__launch_bounds__(small_batch_threads, 1) PARLOUR_KERNEL(matmul_small_batch, MatmulParams) {
    run_small_batch_matmul<tile_tokens>(params);
}

}  // namespace parlour::cuda
