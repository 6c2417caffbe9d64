// Runs a block as one fibre for each thread. A warp's lanes take turns until it reaches a barrier or its end.
#include <ucontext.h>

#include <bit>
#include <cstring>
#include <utility>

#include "emulator.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

Running running;

namespace {

constexpr int lanes = 32;
enum Stop { waiting = 0, ended = -1, shuffling = -2, multiplying = -3 };  // or else the line of a barrier

struct Copy {
    void* target;
    const void* source;
    size_t bytes;
    int group;
};

struct Fibre {
    void* resume[5];
    int stop;
    bool has_waited;
    int groups;
    std::vector<Copy> copies;
    const std::function<bool()>* condition;
    uint8_t* stack;
};

// What a lane brings to a warp's instruction, and takes from it.
struct Operands {
    float sums[4];
    uint32_t left[4];
    uint32_t right[2];
    int distance;
};

Fibre fibres[max_threads];
Operands operands[lanes];
void* scheduler[5];
const Launch* current;
alignas(16) uint8_t parameters[max_params_bytes];
std::string failure;
int end_of_warp;

[[gnu::noipa, noreturn]] void jump(void** context) {
    __builtin_longjmp(context, 1);
}

[[noreturn]] void enter(int thread) {
    threadIdx.x = thread;
    running.stack = fibres[thread].stack;
    running.has_waited = fibres[thread].has_waited;
    jump(fibres[thread].resume);
}

[[gnu::noipa]] void pause(int stop) {
    Fibre& fibre = fibres[threadIdx.x];
    fibre.stop = stop;
    if (__builtin_setjmp(fibre.resume) == 0) {
        int(threadIdx.x) + 1 < end_of_warp ? enter(threadIdx.x + 1) : jump(scheduler);
    }
}

void live() {
    while (true) {
        pause(ended);
        current->call(current->kernel, parameters);
        if (!running.has_waited) {
            fault("a thread that never called wait_for_prior_grid");
        }
    }
}

[[gnu::noipa]] void create(int thread) {
    static ucontext_t context;
    // Stacks that start in different cache sets.
    fibres[thread].stack = new uint8_t[stack_bytes];
    getcontext(&context);
    context.uc_stack = {fibres[thread].stack, 0, stack_bytes - thread % 64 * 64};
    makecontext(&context, live, 0);
    threadIdx.x = thread;
    end_of_warp = 0;
    if (__builtin_setjmp(scheduler) == 0) {
        setcontext(&context);
    }
}

[[gnu::noipa]] void run_lanes(int first, int end) {
    end_of_warp = end;
    if (__builtin_setjmp(scheduler) == 0) {
        enter(first);
    }
}

// The layouts are those of mma.m16n8k16. Like the tensor cores, it rounds towards zero.
void multiply_warp() {
    double left[16][16], right[16][8];
    for (int lane = 0; lane < lanes; ++lane) {
        for (int index = 0; index < 8; ++index) {
            left[lane / 4 + index / 2 % 2 * 8][lane % 4 * 2 + index % 2 + index / 4 * 8] =
                half_of(operands[lane].left[index / 2], index % 2);
        }
        for (int index = 0; index < 4; ++index) {
            right[lane % 4 * 2 + index % 2 + index / 2 * 8][lane / 4] =
                half_of(operands[lane].right[index / 2], index % 2);
        }
    }
    for (int row = 0; row < 16; ++row) {
        using Row = double __attribute__((vector_size(32), aligned(8)));
        Row products[2] = {};
        for (int depth = 0; depth < 16; ++depth) {
            products[0] += left[row][depth] * reinterpret_cast<Row*>(right[depth])[0];
            products[1] += left[row][depth] * reinterpret_cast<Row*>(right[depth])[1];
        }
        for (int column = 0; column < 8; ++column) {
            float& sum = operands[row % 8 * 4 + column / 2].sums[row / 8 * 2 + column % 2];
            const auto exact = std::bit_cast<uint64_t>(sum + products[column / 4][column % 4]);
            sum = static_cast<float>(std::bit_cast<double>(exact >> 29 << 29));
        }
    }
}

// Returns where the warp stopped, which is a barrier, a condition or its end.
int run_warp(int first, int end) {
    while (true) {
        run_lanes(first, end);
        const int stop = fibres[first].stop;
        for (int thread = first; failure.empty() && thread < end; ++thread) {
            if (fibres[thread].stop != stop || (stop < ended && end - first < lanes)) {
                failure = "a barrier, shuffle or product that only some lanes of a warp reach";
            }
        }
        if (!failure.empty() || stop >= ended) {
            return stop;
        }
        if (stop == multiplying) {
            multiply_warp();
        }
        for (int lane = 0; stop == shuffling && lane < lanes; ++lane) {
            operands[lane].sums[1] = operands[lane ^ operands[lane].distance].sums[0];
        }
    }
}

// Runs each warp as far as it can go, until all are at one barrier or have ended. Returns where.
int run_to_barrier(int threads) {
    const auto run_from = [&](int first) {
        return failure.empty() && run_warp(first, min(first + lanes, threads)) >= ended;
    };
    for (int first = 0; first < threads; first += lanes) {
        run_from(first);
    }
    for (bool has_moved = true; std::exchange(has_moved, false);) {
        for (int first = 0; first < threads; first += lanes) {
            while (failure.empty() && fibres[first].stop == waiting && (*fibres[first].condition)()) {
                has_moved = run_from(first);
            }
        }
    }
    for (int first = 0; first < threads && failure.empty(); first += lanes) {
        if (fibres[first].stop != fibres[0].stop || fibres[first].stop == waiting) {
            failure = "a barrier that only some warps reach";
        }
    }
    return fibres[0].stop;
}

void run_block(int threads) {
    std::memset(shared_bytes(), 0xff, running.shared_bytes);
    for (int thread = 0; thread < threads; ++thread) {
        fibres[thread].has_waited = false;
        fibres[thread].copies.clear();
    }
    running.block_epoch = running.epoch + 1;
    do {
        ++running.epoch;
    } while (run_to_barrier(threads) != ended && failure.empty());
}

}  // namespace

std::string run(const Launch& launch) {
    current = &launch;
    std::memcpy(parameters, launch.job.data(), launch.job.size());
    gridDim = launch.blocks;
    blockDim = dim3(launch.threads);
    running.shared_bytes = launch.shared_bytes;
    failure.clear();
    begin_launch();
    for (int thread = 0; thread < launch.threads; ++thread) {
        if (!fibres[thread].stack) {
            create(thread);
        }
    }
    // Last first, since a GPU promises no order.
    for (size_t block = size_t(gridDim.x) * gridDim.y * gridDim.z; block-- > 0 && failure.empty();) {
        blockIdx = dim3(block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y);
        run_block(launch.threads);
    }
    running.stack = nullptr;
    for (int thread = 0; !failure.empty() && thread < launch.threads; ++thread) {
        delete[] std::exchange(fibres[thread].stack, nullptr);
    }
    return failure;
}

void fault(const char* what) {
    failure = what;
    jump(scheduler);
}

void wait_until(const std::function<bool()>& holds) {
    fibres[threadIdx.x].condition = &holds;
    pause(waiting);
}

void synchronize_block(int line) {
    pause(line);
}

float exchange(uint32_t mask, float value, int distance) {
    if (mask != ~0u || distance >= lanes) {
        fault("a shuffle that is not of a whole warp");
    }
    Operands& own = operands[threadIdx.x % lanes];
    own.sums[0] = value;
    own.distance = distance;
    pause(shuffling);
    return own.sums[1];
}

}  // namespace emulator

using namespace emulator;

int atomicAdd(int* place, int amount) {
    check_access(place, sizeof(int), sizeof(int), false);  // like a read, it races only with plain writes
    return std::exchange(*place, *place + amount);
}

namespace parlour::cuda {

void wait_for_prior_grid() {
    running.has_waited = fibres[threadIdx.x].has_waited = true;
}

void prefetch_l2(const void* start, int bytes) {
    if (bytes > 0 && !is_allocated(start, bytes)) {
        fault("a prefetch outside any allocation");
    }
    if (bytes > 0 && (reinterpret_cast<uintptr_t>(start) | bytes) % sizeof(uint4) != 0) {
        fault("a prefetch of part of a vector");
    }
}

// The target is poisoned at once and filled as late as is allowed.
static void enqueue_copy(void* target, const void* source, size_t bytes) {
    check_access(source, bytes, bytes, false);
    check_access(target, bytes, bytes, true);
    std::memset(target, 0xff, bytes);
    fibres[threadIdx.x].copies.push_back({target, source, bytes, fibres[threadIdx.x].groups});
}

void copy_async(uint4* target, const uint4* source) {
    enqueue_copy(target, source, sizeof(*target));
}

void copy_async(float* target, const float* source) {
    enqueue_copy(target, source, sizeof(*target));
}

uint4 load_matrices(const uint4* row) {
    static uint4 rows[lanes];
    const int lane = threadIdx.x % lanes;
    check_access(row, sizeof(*row), sizeof(*row), false);
    rows[lane] = *row;
    __syncwarp();
    const auto get_word = [&](int matrix) { return reinterpret_cast<const uint32_t*>(rows + 8 * matrix)[lane]; };
    const uint4 words{get_word(0), get_word(1), get_word(2), get_word(3)};
    __syncwarp();
    return words;
}

void commit_copies() {
    ++fibres[threadIdx.x].groups;
}

void complete_copies(int pending_groups) {
    Fibre& fibre = fibres[threadIdx.x];
    std::erase_if(fibre.copies, [&](const Copy& copy) {
        const bool is_due = copy.group < fibre.groups - pending_groups;
        if (is_due) {
            check_access(copy.target, copy.bytes, copy.bytes, true);
            std::memcpy(copy.target, copy.source, copy.bytes);
        }
        return is_due;
    });
}

void mma_m16n8k16(float (&sums)[4], const Fp16x2 (&left)[4], Fp16x2 right_low, Fp16x2 right_high) {
    Operands& own = operands[threadIdx.x % lanes];
    std::memcpy(own.sums, sums, sizeof(sums));
    std::memcpy(own.left, left, sizeof(left));
    own.right[0] = right_low;
    own.right[1] = right_high;
    pause(multiplying);
    std::memcpy(sums, own.sums, sizeof(sums));
}

}  // namespace parlour::cuda
