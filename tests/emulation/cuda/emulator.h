// What the emulator's files share: the running thread, and the device's memory.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "cuda/builtins.h"

namespace emulator {

constexpr int max_threads = 1024;
constexpr size_t max_params_bytes = 4096;
constexpr size_t stack_bytes = 64 << 10;
constexpr size_t max_shared_bytes = 227 << 10;

struct Launch {
    dim3 blocks;
    int threads;
    size_t shared_bytes;
    void* kernel;
    void (*call)(void*, const void*);
    std::vector<uint8_t> job;
};

// Runs the blocks one after another. Returns what a thread did wrong, if anything.
std::string run(const Launch& launch);

// Ends the launch from within one of its threads.
[[noreturn]] void fault(const char* what);

// Lets the other warps run until it holds. A whole warp calls it.
void wait_until(const std::function<bool()>& holds);

struct Running {
    const uint8_t* stack;
    bool has_waited;
    uint32_t epoch = 0;     // rises at each barrier and each block
    uint32_t launch_epoch;  // the first of this launch
    uint32_t block_epoch;   // the first of this block
    size_t shared_bytes;
};
extern Running running;

// Memory is never used twice, and has gaps between allocations, so that stale and stray pointers are both caught.
uint8_t* allocate(size_t bytes);
size_t release(void* data);
bool is_in_device_range(const void* address);
bool is_allocated(const void* address, size_t bytes);

// Faults unless the running thread may make this access.
void check_access(const void* address, size_t bytes, size_t alignment, bool writes);
// Within a launch, memory remembers who has touched it.
void begin_launch();

// A table, since the compiler's own conversions are slow.
extern const std::array<float, 1 << 16> half_values;

inline float half_of(uint32_t both, int which) {
    return half_values[both >> 16 * which & 0xffff];
}

}  // namespace emulator
