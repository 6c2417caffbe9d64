// The device's memory, and the check of every read and write that a kernel makes.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <unordered_map>

#include "emulator.h"

// From the linker: the bounds of this module, which holds the kernels' constants and parameters.
extern "C" [[gnu::visibility("hidden")]] const uint8_t __ehdr_start[], _end[];

namespace emulator {
namespace {

constexpr size_t range_bytes = size_t{1} << 36;
constexpr size_t word_bytes = 4;
constexpr size_t line_bytes = 256;
constexpr size_t page_bytes = 64 << 10;

void* reserve(size_t bytes) {
    return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

uint8_t* const range = static_cast<uint8_t*>(reserve(range_bytes));
uint16_t* const allocated = static_cast<uint16_t*>(reserve(range_bytes / line_bytes * 2));  // bytes of each line
size_t next_offset = page_bytes;
std::map<void*, size_t> sizes;

// Who last touched a word. Unless both only read, two threads need a barrier between them, and two blocks a launch.
struct Touch {
    uint32_t write_epoch, writer, read_epoch, reader;
};
constexpr uint32_t several = ~0u;
Touch shared_touches[max_shared_bytes / word_bytes];
Touch* const global_touches = static_cast<Touch*>(reserve(range_bytes / word_bytes * sizeof(Touch)));
std::unordered_map<size_t, Touch> narrow_touches;  // of bytes and halves in global memory, whose words threads share
alignas(16) uint8_t shared[2 * max_shared_bytes];

// Touches before `first_epoch` no longer count.
bool races(Touch& touch, bool writes, uint32_t first_epoch) {
    const uint32_t thread = threadIdx.x;
    const auto is_unordered = [&](uint32_t epoch, uint32_t other) {
        return epoch >= first_epoch && (epoch < running.block_epoch || (epoch == running.epoch && other != thread));
    };
    const bool other_wrote = is_unordered(touch.write_epoch, touch.writer);
    const bool other_read = is_unordered(touch.read_epoch, touch.reader);
    if (writes) {
        touch.write_epoch = running.epoch;
        touch.writer = thread;
    } else if (other_read) {
        touch.reader = several;
    } else {
        touch.read_epoch = running.epoch;
        touch.reader = thread;
    }
    return other_wrote || (writes && other_read);
}

bool races(Touch* words, size_t offset, size_t bytes, bool writes, uint32_t first_epoch) {
    return std::any_of(words + offset / word_bytes, words + (offset + bytes - 1) / word_bytes + 1,
                       [&](Touch& touch) { return races(touch, writes, first_epoch); });
}

void check_shared(size_t offset, size_t bytes, bool writes) {
    if (offset + bytes > running.shared_bytes) {
        fault("an access past the end of shared memory");
    }
    if (races(shared_touches, offset, bytes, writes, running.block_epoch)) {
        fault("a race on shared memory");
    }
}

void check_global(size_t offset, size_t bytes, bool writes) {
    if (bytes < word_bytes ? races(narrow_touches[offset], writes, running.launch_epoch)
                           : races(global_touches, offset, bytes, writes, running.launch_epoch)) {
        fault("a race on global memory");
    }
}

size_t distance(const void* address, const void* start) {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(start);
}

}  // namespace

uint8_t* shared_bytes() {
    return shared;
}

void begin_launch() {
    running.launch_epoch = running.epoch + 1;
    narrow_touches = {};
}

uint8_t* allocate(size_t bytes) {
    const size_t start = next_offset;
    next_offset += (bytes / page_bytes + 2) * page_bytes;
    for (size_t offset = 0; offset < bytes; offset += line_bytes) {
        allocated[(start + offset) / line_bytes] = std::min(line_bytes, bytes - offset);
    }
    sizes[range + start] = bytes;
    return static_cast<uint8_t*>(std::memset(range + start, 0xff, bytes));  // NaNs, for whoever reads before writing
}

size_t release(void* data) {
    const size_t bytes = sizes.extract(data).mapped();
    std::fill_n(allocated + distance(data, range) / line_bytes, bytes / line_bytes + 1, 0);
    madvise(data, bytes, MADV_DONTNEED);
    madvise(global_touches + distance(data, range) / word_bytes, bytes / word_bytes * sizeof(Touch), MADV_DONTNEED);
    return bytes;
}

bool is_in_device_range(const void* address) {
    return distance(address, range) < range_bytes;
}

bool is_allocated(const void* address, size_t bytes) {
    if (!is_in_device_range(address)) {
        return false;
    }
    const size_t last = distance(address, range) + bytes - 1;
    for (size_t line = distance(address, range) / line_bytes; line < last / line_bytes; ++line) {
        if (allocated[line] < line_bytes) {
            return false;
        }
    }
    return last % line_bytes < allocated[last / line_bytes];
}

void check_access(const void* address, size_t bytes, size_t alignment, bool writes) {
    // Outside a launch it is the host, in an inline function that it shares with the kernels.
    if (!running.stack || distance(address, running.stack) < stack_bytes) {
        return;
    }
    const bool is_shared = distance(address, shared) < sizeof(shared);
    if (!is_shared && !writes && distance(address, __ehdr_start) < distance(_end, __ehdr_start)) {
        return;
    }
    if (reinterpret_cast<uintptr_t>(address) & (alignment - 1)) {
        fault("a misaligned access");
    }
    if (is_shared) {
        check_shared(distance(address, shared), bytes, writes);
    } else if (!is_in_device_range(address)) {
        fault("an access to the host's memory");
    } else if (!is_allocated(address, bytes)) {
        fault("an access outside any allocation");
    } else if (!running.has_waited && (writes || global_touches[distance(address, range) / word_bytes].write_epoch)) {
        fault("an access to global memory before wait_for_prior_grid");
    } else {
        check_global(distance(address, range), bytes, writes);
    }
}

}  // namespace emulator

#define CHECK_SIZE(size)                                                 \
    extern "C" [[gnu::flatten]] void __tsan_read##size(void* address) {  \
        emulator::check_access(address, size, size, false);              \
    }                                                                    \
    extern "C" [[gnu::flatten]] void __tsan_write##size(void* address) { \
        emulator::check_access(address, size, size, true);               \
    }
CHECK_SIZE(1)
CHECK_SIZE(2)
CHECK_SIZE(4)
CHECK_SIZE(8)
CHECK_SIZE(16)

extern "C" void __tsan_read_range(void* address, size_t bytes) {
    emulator::check_access(address, bytes, 1, false);
}
extern "C" void __tsan_write_range(void* address, size_t bytes) {
    emulator::check_access(address, bytes, 1, true);
}
extern "C" void __tsan_init() {}
