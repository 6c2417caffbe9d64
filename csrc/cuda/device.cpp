#include "cuda/device.h"

#include <bit>
#include <cstdlib>

#include "cuda/matmul_params.h"

namespace parlour::cuda {
namespace {

constexpr int first_driver_with_overlap_in_graphs = 12030;

// For calls that give something back, where nothing can be thrown. A lasting fault shows at the next call.
void clear_error(cudaError_t status) {
    if (status != cudaSuccess) {
        cudaGetLastError();
    }
}

int attribute(cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, 0), "describing itself");
    return value;
}

int driver_version() {
    int version = 0;
    check(cudaDriverGetVersion(&version), "naming its driver");
    return version;
}

}  // namespace

void check(cudaError_t status, const char* activity) {
    clear_error(status);
    if (status == cudaErrorMemoryAllocation) {
        throw OutOfGpuMemory();
    }
    if (status != cudaSuccess) {
        throw GpuError(std::string("The GPU failed while ") + activity + ": " + cudaGetErrorString(status) +
                       ". If that happens again, restart Parlour or set GPU layers to 0.");
    }
}

DeviceGuard::DeviceGuard() {
    check(cudaGetDevice(&previous_device_), "being chosen");
    if (previous_device_ != 0) {
        check(cudaSetDevice(0), "being chosen");
    }
}

DeviceGuard::~DeviceGuard() {
    if (previous_device_ != 0) {
        clear_error(cudaSetDevice(previous_device_));
    }
}

Description describe_device() {
    require(driver_version() > 0, "No NVIDIA driver is installed.");
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    clear_error(status);
    require(status != cudaErrorInsufficientDriver,
            "The NVIDIA driver is older than the CUDA that Parlour was built with.");
    require(status != cudaErrorNoDevice && (status != cudaSuccess || count > 0), "No NVIDIA GPU was found.");
    check(status, "starting");

    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, 0), "describing itself");
    Description description{properties.name, 0, 0};
    if (10 * properties.major + properties.minor < 75) {
        throw Error("The " + description.name + " is too old: Parlour needs compute capability 7.5 or later.");
    }
    const DeviceGuard chosen;
    check(cudaMemGetInfo(&description.free_bytes, &description.total_bytes), "counting its memory");
    return description;
}

Device::Device()
    : multiprocessors_(attribute(cudaDevAttrMultiProcessorCount)),
      max_shared_bytes_(attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)),
      l2_bytes_(attribute(cudaDevAttrL2CacheSize)) {
    const DeviceGuard chosen;
    cudaFuncAttributes compiled{};
    check(cudaFuncGetAttributes(&compiled, reinterpret_cast<const void*>(matmul_single_use)), "loading its kernels");
    // It is the code that must be for sm_90, and not only the card: older code does not wait for its inputs.
    overlaps_ = tuning::overlaps_kernels && compiled.ptxVersion >= 90 &&
                driver_version() >= first_driver_with_overlap_in_graphs;
    const auto allow_shared = [](auto* kernel, int bytes) {
        check(cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel), cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   bytes),
              "loading its kernels");
    };
    allow_shared(matmul_single_use, get_small_batch_bytes());
    allow_shared(matmul_small_batch, get_small_batch_bytes());
    allow_shared(matmul_narrow_batch, get_large_batch_bytes(narrow_batch_slots));
    if (has_wide_batches()) {
        allow_shared(matmul_wide_batch, get_large_batch_bytes(wide_batch_slots));
    }
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "starting");
}

Device::~Device() {
    clear_error(cudaStreamDestroy(stream_));
}

bool Device::has_wide_batches() const {
    return get_large_batch_bytes(wide_batch_slots) <= max_shared_bytes_;
}

int Device::get_small_batch_bytes() const {
    return std::min(tuning::max_small_batch_bytes, max_shared_bytes_);
}

int Device::get_prefetch_bytes() const {
    const int warp_count = multiprocessors_ * tuning::small_batch_warps;
    return std::min(tuning::max_prefetch_bytes, l2_bytes_ / tuning::l2_prefetch_divisor / warp_count / 128 * 128);
}

void Device::copy(void* target, const void* source, size_t bytes, cudaMemcpyKind kind) const {
    check(cudaMemcpyAsync(target, source, bytes, kind, stream_), "copying");
}

void Device::copy_rows(void* target, size_t target_stride, const void* source, size_t source_stride, size_t bytes,
                       size_t rows, cudaMemcpyKind kind) const {
    if (rows == 1) {
        return copy(target, source, bytes, kind);
    }
    check(cudaMemcpy2DAsync(target, target_stride, source, source_stride, bytes, rows, kind, stream_), "copying");
}

void Device::clear(void* target, size_t bytes) const {
    check(cudaMemsetAsync(target, 0, bytes, stream_), "clearing memory");
}

void Device::wait() const {
    check(cudaStreamSynchronize(stream_), "working");
}

void Device::replay(const std::vector<int>& key, const std::function<void()>& launch_all) {
    const auto known = graphs_.find(key);
    if (known == graphs_.end()) {
        launch_all();  // which grows the buffers, as a capture could not
        if (graphs_.size() >= tuning::max_graphs) {
            clear_graphs();
        }
        graphs_[key] = nullptr;
        return;
    }
    const Graph graph = known->second ? known->second : (graphs_[key] = capture(launch_all));
    check(cudaGraphLaunch(graph.get(), stream_), "replaying a step");
}

Device::Graph Device::capture(const std::function<void()>& launch_all) const {
    // Relaxed, since Python's collector may free another model's memory at any time.
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed), "recording a step");
    std::exception_ptr failure;
    try {
        launch_all();
    } catch (...) {
        failure = std::current_exception();
    }
    cudaGraph_t recorded = nullptr;
    const cudaError_t status = cudaStreamEndCapture(stream_, &recorded);
    const auto destroy = [](cudaGraph_t graph) { clear_error(cudaGraphDestroy(graph)); };
    const std::unique_ptr<std::remove_pointer_t<cudaGraph_t>, decltype(destroy)> owned(recorded);
    if (failure) {
        clear_error(status);
        std::rethrow_exception(failure);
    }
    check(status, "recording a step");
    cudaGraphExec_t graph = nullptr;
    check(cudaGraphInstantiateWithFlags(&graph, recorded, 0), "recording a step");
    return {graph, [](cudaGraphExec_t done) { clear_error(cudaGraphExecDestroy(done)); }};
}

Memory::Memory(std::shared_ptr<Device> device, size_t bytes) : device_(std::move(device)), size_(bytes) {
    const DeviceGuard chosen;
    void* data = nullptr;
    check(cudaMalloc(&data, std::max<size_t>(bytes, 1)), "allocating memory");
    data_ = static_cast<uint8_t*>(data);
    device_->bytes_in_use_ += size_;
}

Memory::~Memory() {
    device_->bytes_in_use_ -= size_;
    clear_error(cudaFree(data_));
}

uint8_t* Staging::reserve(size_t bytes) {
    if (bytes > size_) {
        size_ = 0;
        data_.reset();
        const size_t size = std::bit_ceil(bytes);
        void* data = nullptr;
        const cudaError_t status = cudaHostAlloc(&data, size, cudaHostAllocDefault);
        clear_error(status);
        if (status == cudaSuccess) {
            data_.reset(data, [](void* pinned) { clear_error(cudaFreeHost(pinned)); });
        } else {
            data_.reset(::operator new(size), [](void* ordinary) { ::operator delete(ordinary); });
        }
        size_ = size;
    }
    return static_cast<uint8_t*>(data_.get());
}

}  // namespace parlour::cuda
