#include "cpu/ceilings.h"

#include <algorithm>
#include <chrono>
#include <cstring>

#include "core/platform.h"
#include "core/thread_pool.h"
#include "cpu/instruction_sets.h"

namespace parlour::cpu {
namespace {

constexpr int tasks = 512;

// The median rate of a few rounds. `work(task)` returns the amount that it did.
template <class Work>
double median_rate(ThreadPool& pool, Work work) {
    double rates[7];
    for (double& rate : rates) {
        std::atomic<double> amount = 0;
        const auto start = std::chrono::steady_clock::now();
        pool.run(tasks, [&](int task, int) { amount = work(task); });
        rate = amount * tasks / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    std::ranges::sort(rates);
    return rates[std::size(rates) / 2];
}

}  // namespace

double measure_multiply_rate(const std::string& instruction_set, int threads) {
    const Kernels& kernels = kernels_for(instruction_set);
    ThreadPool pool(threads);
    return median_rate(pool, [&](int) { return kernels.exercise_multipliers(20000); });
}

double measure_bandwidth(const std::string& instruction_set, int threads, size_t bytes) {
    const Kernels& kernels = kernels_for(instruction_set);
    const size_t share = bytes / tasks / 64 * 64;
    ThreadPool pool(threads);
    Reservation reservation(bytes);
    uint8_t* memory = reservation.commit(0, bytes);
    pool.run(tasks, [&](int task, int) { std::memset(memory + task * share, 1, share); });
    return median_rate(pool, [&](int task) {
        kernels.read_memory(memory + task * share, share);
        return static_cast<double>(share);
    });
}

}  // namespace parlour::cpu
