// Kernels that each do one thing that a GPU would punish, to show that the emulator notices.
#include "cuda/builtins.h"

namespace {

using namespace parlour::cuda;

struct Job {
    int kind;
    uint8_t* device;  // 1,000 bytes
    uint8_t* host;
};

[[gnu::noipa]] void misbehave(Job job) {
    if (job.kind == 1) {
        job.device[0] = 1;
    }
    if (job.kind == 12) {
        get_shared_memory<uint8_t>()[4 * threadIdx.x] = job.device[0];
    }
    wait_for_prior_grid();
    const int thread = threadIdx.x;
    switch (job.kind) {
        case 2:
            job.device[1000] = 1;
            break;
        case 3:
            *reinterpret_cast<uint4*>(job.device + 16) = *reinterpret_cast<uint4*>(job.device + 40);
            break;
        case 4:
            job.device[0] = job.host[0];
            break;
        case 5:
            get_shared_memory<int>()[thread + 1] = 1;
            break;
        case 6:
            get_shared_memory<int>()[thread / 2] = 1;
            break;
        case 7:
        case 8:
            if (thread < (job.kind == 7 ? 16 : 32)) {
                __syncthreads();
            }
            break;
        case 10:
            job.device[thread / 2] = 1;
            break;
        case 13:
            reinterpret_cast<int*>(job.device)[thread] = 1;
            break;
        case 11:
            reinterpret_cast<int*>(job.device)[thread] += 1;
    }
}

}  // namespace

// Returns the complaint, which is empty for kind 0. Kind 9 has too many blocks, kind 11 has two, and kind 12
// reads what kind 13 has written.
extern "C" [[gnu::visibility("default")]] const char* emulator_misuse(int kind) {
    void* device = nullptr;
    uint8_t host[1] = {};
    cudaStream_t stream = nullptr;
    cudaMalloc(&device, 1000);
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    const cudaLaunchConfig_t config{
        dim3(kind == 11 ? 2 : 1, kind == 9 ? 65536 : 1), dim3(64), 64 * sizeof(int), stream, nullptr, 0};
    const Job job{kind, static_cast<uint8_t*>(device), host};
    const auto call = [](void*, const void* given) { misbehave(*static_cast<const Job*>(given)); };
    if (kind == 12) {
        const Job writing{13, job.device, host};
        emulator::launch(config, nullptr, call, &writing, sizeof(writing));
    }
    cudaError_t status = emulator::launch(config, nullptr, call, &job, sizeof(job));
    status = status == cudaSuccess ? cudaStreamSynchronize(stream) : status;
    cudaStreamDestroy(stream);
    cudaFree(device);
    return status == cudaSuccess ? "" : cudaGetErrorString(status);
}
