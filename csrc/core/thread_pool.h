// Runs numbered tasks on several threads.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <thread>
#include <vector>

namespace parlour {

// Each thread starts on its own range of the tasks, so that it reads memory in order, and then takes tasks from
// the far end of the others'. Nobody waits for a thread that has not begun, so shared cores cost little. Idle
// threads spin briefly and then sleep. One thread at a time may call `run`.
class ThreadPool {
  public:
    explicit ThreadPool(int threads);
    ~ThreadPool();

    int threads() const { return threads_; }

    // Calls `body(first, end, thread)` for ranges of up to `most` tasks, which shrink as the work runs out.
    // Rethrows the first exception once the rest are skipped. The caller is thread 0.
    template <class Body>
    void run_ranges(int tasks, int most, const Body& body) {
        dispatch(tasks, most, {&body, [](const void* target, int first, int end, int thread) {
                                   (*static_cast<const Body*>(target))(first, end, thread);
                               }});
    }

    // Calls `body(task, thread)` for each task.
    template <class Body>
    void run(int tasks, const Body& body) {
        run_ranges(tasks, 1, [&](int task, int, int thread) { body(task, thread); });
    }

  private:
    struct Job {
        const void* body;
        void (*call)(const void* body, int first, int end, int thread);
    };
    struct alignas(128) TaskRange {
        std::atomic<uint64_t> bounds{0};  // a packed Bounds
    };

    void dispatch(int tasks, int most, Job job);
    void work(int thread);
    void serve(int thread);
    void stop();

    const int threads_;
    std::unique_ptr<TaskRange[]> task_ranges_;
    std::vector<std::thread> workers_;
    std::exception_ptr failure_;
    alignas(128) std::atomic<uint32_t> round_{0};
    Job job_{};
    std::atomic<bool> failed_{false};
    std::atomic<bool> stopping_{false};
    alignas(128) std::atomic<int> unfinished_{0};
};

}  // namespace parlour
