// The runtime's calls. A stream does its work only when it is waited for, so that a missing wait gives wrong results.
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "cuda/hopper.h"
#include "emulator.h"

struct EmulatedGraph {
    std::vector<emulator::Launch> launches;
};

struct EmulatedStream {
    std::vector<std::function<std::string()>> queue;
    EmulatedGraph* capture = nullptr;
};

// The card that is played, and counts of its use. Tests reach it through ctypes.
struct Card {
    int64_t driver_version = 13000;
    int64_t devices = 1;
    int64_t capability = 90;
    int64_t shared_bytes = emulator::max_shared_bytes;
    int64_t memory_bytes = int64_t{8} << 30;
    int64_t hidden_bytes = 0;  // of that, counted as free but never handed out
    int64_t refuses_pinning = 0;
    int64_t failing_waits = 0;
    int64_t chosen_device = 0;
    int64_t used_bytes = 0;
    int64_t launches = 0;
    int64_t replays = 0;
    int64_t bytes_to_host = 0;
};
extern "C" {
[[gnu::visibility("default")]] Card emulated_card;
}

namespace {

using namespace emulator;
using Lock = std::lock_guard<std::recursive_mutex>;
constexpr size_t plain_shared_bytes = 48 << 10;

Card& card = emulated_card;
std::recursive_mutex mutex;
std::string last_misuse;
std::map<const void*, size_t> shared_limits;
std::set<cudaStream_t> streams;

cudaError_t misuse(std::string what) {
    last_misuse = std::move(what);
    return cudaErrorMisuse;
}

template <class Item, class Given>
cudaError_t give(Item* place, Given value) {
    *place = static_cast<Item>(value);
    return cudaSuccess;
}

// For the calls that go to whichever device is chosen.
template <class Call>
cudaError_t on_first_device(Call call) {
    return card.chosen_device == 0 ? call() : misuse("a call while another device is chosen");
}

cudaError_t enqueue(cudaStream_t stream, std::function<std::string()> work) {
    const Lock lock(mutex);
    if (stream->capture) {
        return misuse("a copy during a capture");
    }
    return on_first_device([&] {
        stream->queue.push_back(std::move(work));
        return cudaSuccess;
    });
}

cudaError_t drain(cudaStream_t stream) {
    const Lock lock(mutex);
    for (const auto& work : std::exchange(stream->queue, {})) {
        if (const std::string failure = work(); !failure.empty()) {
            return misuse(failure);
        }
    }
    return cudaSuccess;
}

// As on a GPU, freeing memory waits for all work.
cudaError_t drain_all() {
    const Lock lock(mutex);
    cudaError_t status = cudaSuccess;
    for (cudaStream_t stream : streams) {
        status = drain(stream) == cudaSuccess ? status : cudaErrorMisuse;
    }
    return status;
}

}  // namespace

cudaError_t emulator::launch(const cudaLaunchConfig_t& config, void* kernel, void (*call)(void*, const void*),
                             const void* job, size_t job_bytes) {
    const Lock lock(mutex);
    const dim3 blocks = config.gridDim;
    if (blocks.x - 1 >= 0x7fffffff || blocks.y - 1 >= 65535 || blocks.z - 1 >= 65535 ||
        config.blockDim.x - 1 >= max_threads || job_bytes > max_params_bytes ||
        config.dynamicSmemBytes > std::max(plain_shared_bytes, shared_limits[kernel])) {
        return misuse("a launch past the limits");
    }
    const auto* bytes = static_cast<const uint8_t*>(job);
    const Launch launch{blocks, int(config.blockDim.x),    config.dynamicSmemBytes, kernel,
                        call,   {bytes, bytes + job_bytes}};
    ++card.launches;
    if (config.stream->capture) {
        if (config.numAttrs > 0 && card.driver_version < 12030) {
            return misuse("overlapping kernels in a graph, with a driver that has no such edges");
        }
        config.stream->capture->launches.push_back(launch);
        return cudaSuccess;
    }
    return enqueue(config.stream, [launch] { return run(launch); });
}

bool parlour::cuda::is_hopper() {
    return card.capability == 90;
}

cudaError_t cudaGetLastError() {
    return cudaSuccess;
}
const char* cudaGetErrorString(cudaError_t) {
    return last_misuse.c_str();
}
cudaError_t cudaDriverGetVersion(int* version) {
    return give(version, card.driver_version);
}

cudaError_t cudaGetDeviceCount(int* count) {
    return card.driver_version < 12000 ? cudaErrorInsufficientDriver
           : card.devices              ? give(count, card.devices)
                                       : cudaErrorNoDevice;
}

cudaError_t cudaGetDevice(int* device) {
    return give(device, card.chosen_device);
}
cudaError_t cudaSetDevice(int device) {
    return give(&card.chosen_device, device);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
    return give(properties, cudaDeviceProp{"Emulated GPU", int(card.capability / 10), int(card.capability % 10)});
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) {
    // Few multiprocessors, so that the blocks of a small product take several tiles each.
    const int64_t values[] = {3, 256 << 10, card.shared_bytes};
    return give(value, values[which]);
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
    *free = card.memory_bytes - card.used_bytes;
    return on_first_device([&] { return give(total, card.memory_bytes); });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
    return give(&attributes->ptxVersion, card.capability);
}

cudaError_t cudaFuncSetAttribute(const void* kernel, int, int value) {
    const Lock lock(mutex);
    return value > card.shared_bytes ? misuse("more shared memory than the card has")
                                     : give(&shared_limits[kernel], value);
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
    const Lock lock(mutex);
    if (card.used_bytes + int64_t(bytes) > card.memory_bytes - card.hidden_bytes) {
        return cudaErrorMemoryAllocation;
    }
    return on_first_device([&] {
        card.used_bytes += bytes;
        return give(data, allocate(bytes));
    });
}

cudaError_t cudaFree(void* data) {
    const Lock lock(mutex);
    const cudaError_t status = drain_all();
    card.used_bytes -= release(data);
    return status;
}

cudaError_t cudaHostAlloc(void** data, size_t bytes, int) {
    return card.refuses_pinning ? cudaErrorMemoryAllocation : give(data, ::operator new(bytes));
}

cudaError_t cudaFreeHost(void* data) {
    const cudaError_t status = drain_all();
    ::operator delete(data);
    return status;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, int) {
    const Lock lock(mutex);
    return on_first_device([&] { return give(stream, *streams.insert(new EmulatedStream).first); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    const Lock lock(mutex);
    streams.erase(stream);
    delete stream;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    if (stream->capture) {
        return misuse("a wait during a capture");
    }
    const cudaError_t status = drain(stream);
    return card.failing_waits > 0 && card.failing_waits-- ? misuse("a fault that the test asked for") : status;
}

cudaError_t cudaMemcpy2DAsync(void* target, size_t target_stride, const void* source, size_t source_stride,
                              size_t bytes, size_t rows, cudaMemcpyKind kind, cudaStream_t stream) {
    const bool to_host = kind == cudaMemcpyDeviceToHost;
    const size_t span = (rows - 1) * (to_host ? source_stride : target_stride) + bytes;
    if (bytes > 0 && (!is_allocated(to_host ? source : target, span) || is_in_device_range(to_host ? target : source) ||
                      bytes > std::min(source_stride, target_stride))) {
        return misuse("a copy outside an allocation, or in the wrong direction");
    }
    card.bytes_to_host += to_host ? rows * bytes : 0;
    return enqueue(stream, [=] {
        for (size_t row = 0; row < rows; ++row) {
            std::memcpy(static_cast<uint8_t*>(target) + row * target_stride,
                        static_cast<const uint8_t*>(source) + row * source_stride, bytes);
        }
        return "";
    });
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
    return cudaMemcpy2DAsync(target, bytes, source, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t stream) {
    if (!is_allocated(target, bytes)) {
        return misuse("a fill outside an allocation");
    }
    return enqueue(stream, [=] {
        std::memset(target, value, bytes);
        return "";
    });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int) {
    return give(&stream->capture, new EmulatedGraph);
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
    return give(graph, std::exchange(stream->capture, nullptr));
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, int) {
    return give(executable, new EmulatedGraph(*graph));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
    ++card.replays;
    for (const Launch& launch : graph->launches) {
        enqueue(stream, [launch] { return run(launch); });
    }
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    delete graph;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
    return cudaGraphDestroy(graph);
}
