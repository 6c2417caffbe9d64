// One size of the large-batch matmul. Each has a file of its own, so that they compile in parallel.
#include "cuda/kernels/matmul_large_batch.h"

namespace parlour::cuda {

__launch_bounds__(large_batch_threads, 1) PARLOUR_KERNEL(matmul_wide_batch, MatmulParams) {
    LargeBatchMatmul<wide_batch_slots>::run(params);
}

}  // namespace parlour::cuda
