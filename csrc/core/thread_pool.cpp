#include "core/thread_pool.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <system_error>
#include <utility>

#include "core/error.h"

namespace parlour {
namespace {

constexpr int max_threads = 512;
constexpr auto spin_time = std::chrono::milliseconds(1);  // longer than the pause between two steps of a reply

void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

// Waits a few microseconds for `ready`, then offers the core to any thread that needs it.
template <class Ready>
bool spin_for(Ready ready) {
    for (int spin = 0; spin < 512; ++spin) {
        if (ready()) {
            return true;
        }
        relax();
    }
    std::this_thread::yield();
    return false;
}

// The tasks of a range that nobody has claimed, and how many may be claimed at once.
struct Bounds {
    uint64_t first : 26;
    uint64_t end : 26;
    uint64_t most : 12;
};

constexpr int max_tasks = (1 << 26) - 1;
constexpr int largest_claim = (1 << 12) - 1;

// Takes up to half of what is left. The result is empty if nothing is.
Bounds claim(std::atomic<uint64_t>& range, bool from_front) {
    for (uint64_t seen = range.load(std::memory_order_relaxed);;) {
        Bounds left = std::bit_cast<Bounds>(seen);
        Bounds taken = left;
        const uint64_t count = std::min<uint64_t>(left.most, (left.end - left.first + 1) / 2);
        if (from_front) {
            taken.end = left.first += count;
        } else {
            taken.first = left.end -= count;
        }
        if (count == 0 || range.compare_exchange_weak(seen, std::bit_cast<uint64_t>(left), std::memory_order_acquire,
                                                      std::memory_order_relaxed)) {
            return taken;
        }
    }
}

}  // namespace

ThreadPool::ThreadPool(int threads) : threads_(threads) {
    require(threads >= 1 && threads <= max_threads, "The number of threads must be between 1 and 512.");
    task_ranges_ = std::make_unique<TaskRange[]>(threads);
    workers_.reserve(threads);
    try {
        for (int thread = 1; thread < threads; ++thread) {
            workers_.emplace_back([this, thread] { serve(thread); });
        }
    } catch (const std::system_error& error) {
        stop();
        throw Error(std::string("The system refused to start a thread (") + error.what() + "). Use fewer threads.");
    } catch (...) {
        stop();  // destroying a thread that still runs would abort
        throw;
    }
}

ThreadPool::~ThreadPool() {
    stop();
}

void ThreadPool::stop() {
    stopping_ = true;
    ++round_;
    round_.notify_all();
    for (std::thread& worker : workers_) {
        worker.join();
    }
}

void ThreadPool::dispatch(int tasks, int most, Job job) {
    require(tasks <= max_tasks, "An op's task count is above the limit of 67,108,863.");
    most = std::clamp(most, 1, largest_claim);
    if (tasks <= 1 || threads_ == 1) {
        for (int first = 0; first < tasks; first += most) {
            job.call(job.body, first, std::min(first + most, tasks), 0);
        }
        return;
    }
    job_ = job;
    unfinished_.store(tasks, std::memory_order_relaxed);
    const auto bound = [&](int thread) { return uint64_t(tasks) * thread / threads_; };
    for (int thread = 0; thread < threads_; ++thread) {
        const Bounds bounds{bound(thread), bound(thread + 1), uint64_t(most)};
        task_ranges_[thread].bounds.store(std::bit_cast<uint64_t>(bounds), std::memory_order_release);
    }
    ++round_;
    round_.notify_all();
    work(0);
    while (!spin_for([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
    }
    if (failed_.load(std::memory_order_relaxed)) {
        failed_ = false;
        std::rethrow_exception(std::exchange(failure_, nullptr));
    }
}

// A claimed task keeps its round open, so `job_` is safe to read after a claim and at no other time.
void ThreadPool::work(int thread) {
    int finished = 0;
    for (int distance = 0; distance < threads_; ++distance) {
        std::atomic<uint64_t>& bounds = task_ranges_[(thread + distance) % threads_].bounds;
        for (Bounds taken; (taken = claim(bounds, distance == 0)).first != taken.end;) {
            finished += taken.end - taken.first;
            try {
                if (!failed_.load(std::memory_order_relaxed)) {
                    job_.call(job_.body, taken.first, taken.end, thread);
                }
            } catch (...) {
                if (!failed_.exchange(true)) {
                    failure_ = std::current_exception();
                }
            }
        }
    }
    if (finished > 0) {
        unfinished_.fetch_sub(finished, std::memory_order_release);
    }
}

void ThreadPool::serve(int thread) {
    for (uint32_t seen = 0; !stopping_; work(thread)) {
        const auto deadline = std::chrono::steady_clock::now() + spin_time;
        while (!spin_for([&] { return round_.load(std::memory_order_acquire) != seen; })) {
            if (std::chrono::steady_clock::now() > deadline) {
                round_.wait(seen);
            }
        }
        seen = round_;
    }
}

}  // namespace parlour
