// Runs steps of a program without Python, so that kernels can be tested under an emulator.
//
//   driver MODEL INSTRUCTION_SET < job > logits
//
// The job is written by tests/kernel_runner.py. The logits are the raw floats of every step.
#include <deque>
#include <iostream>

#include "cpu/executor.h"

using namespace parlour;

namespace {

struct Job {
    Program program;
    int threads;
    int element_bytes;
    bool repack;
    int blocks;  // of each store
    std::vector<std::vector<Run>> steps;

    PARLOUR_FIELDS(program, threads, element_bytes, repack, blocks, steps);
};

struct Reader {
    std::deque<std::vector<float>> arrays;  // what the job's views point into

    template <class Field>
    void read(Field& field) {
        if constexpr (std::is_enum_v<Field>) {
            field = static_cast<Field>(next<int>());
        } else if constexpr (std::is_arithmetic_v<Field>) {
            require(bool(std::cin >> field), "The job is cut short.");
        } else {
            field.fields([&](const char*, auto&... fields) { (read(fields), ...); });
        }
    }

    template <class Item>
    void read(std::vector<Item>& items) {
        items.resize(next<size_t>());
        for (Item& item : items) {
            read(item);
        }
    }

    template <class Item>
    void read(std::optional<Item>& item) {
        if (next<bool>()) {
            read(item.emplace());
        }
    }

    void read(std::span<const float>& view) { view = arrays.emplace_back(next<std::vector<float>>()); }

    template <class Item>
    void read(std::span<Item>&) {
        throw Error("A job cannot hold a view of an array.");
    }
    void read(std::pair<int, float>&) { throw Error("A job cannot hold a bias."); }
    void read(std::shared_ptr<CancelFlag>&) { throw Error("A job cannot hold a cancel flag."); }

    void read(Op& op) {
        std::string name;
        std::cin >> name;
        op = make_op(name, [&](auto& chosen) { read(chosen); });
    }

    template <class Field>
    Field next() {
        Field field{};
        read(field);
        return field;
    }
};

}  // namespace

int main(int count, char** arguments) try {
    require(count == 3, "Usage: driver MODEL INSTRUCTION_SET");
    std::ios::sync_with_stdio(false);
    Reader reader;
    const Job job = reader.next<Job>();
    cpu::Executor executor(job.program, {arguments[1]}, arguments[2], job.threads);
    if (job.repack) {
        executor.repack(SIZE_MAX, [](double) {});
    }
    PagePool pool(PageLayout(job.program.states, job.program.fixed_floats, job.element_bytes),
                  {job.blocks, job.blocks, job.blocks});
    for (const std::vector<Run>& runs : job.steps) {
        std::vector<float> logits(size_t(cpu::Executor::count_outputs(runs)) * job.program.output.width);
        executor.forward(pool, runs, logits, [] {});
        std::cout.write(reinterpret_cast<const char*>(logits.data()), std::streamsize(logits.size() * sizeof(float)));
    }
} catch (const Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
