// The GPU: its memory, its one stream, and launches on it. Every CUDA call passes through `check`.
#pragma once

#include <cuda_runtime.h>

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/error.h"

namespace parlour::cuda {

// Throws unless the call succeeded. `activity` completes "The GPU failed while".
void check(cudaError_t status, const char* activity);

// While it lives, this thread's calls go to the first GPU. Another library in the process may have chosen another.
class DeviceGuard {
  public:
    DeviceGuard();
    ~DeviceGuard();
    DeviceGuard(const DeviceGuard&) = delete;

  private:
    int previous_device_ = 0;
};

struct Description {
    std::string name;
    size_t free_bytes;
    size_t total_bytes;
};

// The first GPU that CUDA shows. Throws an Error with the plain reason if there is none that can be used.
Description describe_device();

struct Shape {
    dim3 blocks;
    int threads;
    size_t shared_bytes = 0;
};

// Whoever gives it work holds a `DeviceGuard`.
class Device {
  public:
    Device();
    ~Device();
    Device(const Device&) = delete;

    int multiprocessors() const { return multiprocessors_; }
    bool has_wide_batches() const;
    // Of shared memory.
    int get_small_batch_bytes() const;
    // That a warp of the small-batch kernel may prefetch.
    int get_prefetch_bytes() const;
    size_t bytes_in_use() const { return bytes_in_use_; }

    template <class Params>
    void launch(void (*kernel)(Params), const Shape& shape, const Params& params) const {
        cudaLaunchAttribute overlap{};
        overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
        overlap.val.programmaticStreamSerializationAllowed = 1;
        const cudaLaunchConfig_t config{shape.blocks, dim3(shape.threads), shape.shared_bytes, stream_, &overlap,
                                        overlaps_};
        check(cudaLaunchKernelEx(&config, kernel, params), "starting a kernel");
    }

    // A copy is only sure to be over after `wait`.
    void copy(void* target, const void* source, size_t bytes, cudaMemcpyKind kind) const;
    void copy_rows(void* target, size_t target_stride, const void* source, size_t source_stride, size_t bytes,
                   size_t rows, cudaMemcpyKind kind) const;
    void clear(void* target, size_t bytes) const;
    void wait() const;

    // Makes the launches, as one graph from the second time on. The key must cover all that they depend on.
    void replay(const std::vector<int>& key, const std::function<void()>& launch_all);
    // For when memory that the graphs may name has moved.
    void clear_graphs() { graphs_.clear(); }

  private:
    friend class Memory;
    using Graph = std::shared_ptr<std::remove_pointer_t<cudaGraphExec_t>>;
    Graph capture(const std::function<void()>& launch_all) const;

    cudaStream_t stream_ = nullptr;
    int multiprocessors_;
    int max_shared_bytes_;
    int l2_bytes_;
    bool overlaps_;
    std::atomic<size_t> bytes_in_use_{0};
    std::map<std::vector<int>, Graph> graphs_;  // null after the first time
};

// An allocation on the device.
class Memory {
  public:
    Memory(std::shared_ptr<Device> device, size_t bytes);
    ~Memory();
    Memory(const Memory&) = delete;

    uint8_t* data() const { return data_; }
    size_t size() const { return size_; }

  private:
    std::shared_ptr<Device> device_;
    uint8_t* data_ = nullptr;
    size_t size_;
};

// Device memory that only ever grows.
class Scratch {
  public:
    // Returns memory for `count` items. Growing loses the contents.
    template <class Item>
    Item* reserve(const std::shared_ptr<Device>& device, size_t count) {
        if (!memory_ || count * sizeof(Item) > memory_->size()) {
            device->wait();
            device->clear_graphs();
            memory_.reset();
            memory_ = std::make_unique<Memory>(device, count * sizeof(Item));
        }
        return reinterpret_cast<Item*>(memory_->data());
    }

  private:
    std::unique_ptr<Memory> memory_;
};

// Host memory for copies, which only ever grows. It is pinned, or ordinary where that is refused.
class Staging {
  public:
    uint8_t* reserve(size_t bytes);

  private:
    std::shared_ptr<void> data_;
    size_t size_ = 0;
};

}  // namespace parlour::cuda
