#include "cpu/executor.h"

#include <chrono>
#include <utility>

#include "cpu/instruction_sets.h"

namespace parlour::cpu {
namespace {

Program validated(Program program) {
    validate(program);
    return program;
}

bool fits(const PageLayout& layout, const Program& program) {
    const auto is_same = [](const PageLayout::State& held, const PagedState& expected) {
        return held.heads == expected.heads && held.format.size == expected.head_size &&
               (held.store == windowed_store) == (expected.window > 0);
    };
    return std::ranges::equal(layout.states, program.states, is_same) &&
           layout.block_bytes[fixed_store] >= program.fixed_floats * sizeof(float);
}

// Finds a run's pages and slots, and checks that it has all those that the program will touch.
void find_state(const Program& program, PagePool& pool, const Run& run, RunRows& rows) {
    for (const int page : run.pages) {
        rows.pages[paged_store].push_back(pool.host_block(paged_store, page).data());
    }
    require(size_t(run.source_length) <= run.source_pages.size() * page_positions, "A run has too few pages.");
    rows.source_length = run.source_length;
    for (const int page : run.source_pages) {
        rows.source_pages.push_back(pool.host_block(paged_store, page).data());
    }
    int window = 0;
    for (const PagedState& state : program.states) {
        window = std::max(window, state.window);
    }
    if (window) {
        const size_t end = (run.start + rows.count - 1) / page_positions + 1;
        require(run.window_pages.size() >= end, "A run has too few pages.");
        rows.pages[windowed_store].resize(end);
        for (size_t page = std::max(run.start - window + 1, 0) / page_positions; page < end; ++page) {
            rows.pages[windowed_store][page] = pool.host_block(windowed_store, run.window_pages[page]).data();
        }
    }
    if (program.fixed_floats) {
        const auto slot = [&](int index) {
            return reinterpret_cast<float*>(pool.host_block(fixed_store, index).data());
        };
        rows.state = run.slot ? slot(*run.slot) : nullptr;
        int count = 0;
        for (const Save& save : run.saves) {
            require(save.count > std::exchange(count, save.count), "A run's saves are out of order.");
            rows.saves.push_back(slot(save.slot));
        }
        require(count == rows.count, "A run has no slot for its last state.");
    }
}

std::vector<bool> placement_of(const Program& program, const Accelerator* accelerator) {
    const std::vector<bool> placement = accelerator ? accelerator->placement() : std::vector<bool>(program.ops.size());
    require(placement.size() == program.ops.size(), "The accelerator belongs to another model.");
    return placement;
}

std::vector<bool> without_last(std::vector<bool> placement) {
    if (!placement.empty()) {
        placement.back() = false;
    }
    return placement;
}

std::vector<int> history_of(const Run& run, int seen) {
    std::vector<int> history = run.history;
    history.insert(history.end(), run.tokens.begin(), run.tokens.begin() + seen);
    return history;
}

// How many of the most probable tokens a run's choice lies among, or 0 if it takes whole rows.
int get_top_k_count(const Run& run) {
    const int length = run.sampling->temperature > 0 ? run.sampling->top_k : 1;
    return run.logits || length < 0 || length > max_top_k ? 0 : length;
}

}  // namespace

Executor::Executor(Program program, const std::vector<std::filesystem::path>& paths, const std::string& instruction_set,
                   int threads, std::shared_ptr<Accelerator> accelerator)
    : program_(validated(std::move(program))),
      accelerator_(std::move(accelerator)),
      placement_(placement_of(program_, accelerator_.get())),
      splits_(split_graph(program_, placement_)),
      headless_splits_(split_graph(program_, without_last(placement_))),
      kernels_(kernels_for(instruction_set)),
      weights_(kernels_, program_, paths, placement_),
      threads_(threads) {
    workspace_.values.resize(program_.buffer_strides.size());
    workspace_.threads.resize(threads);
}

std::unique_ptr<PagePool> Executor::new_pool(int element_bytes, std::array<int, stores> capacities) const {
    const PageLayout layout(program_.states, program_.fixed_floats, element_bytes);
    return std::make_unique<PagePool>(layout, capacities, accelerator_ ? accelerator_->new_mirror(layout) : nullptr);
}

bool Executor::has_offloaded_output() const {
    return accelerator_ && splits_.back().outgoing.size() == 1 &&
           splits_.back().outgoing[0].width == program_.output.width;
}

int Executor::count_outputs(std::span<const Run> runs) {
    size_t tokens = 0;
    int outputs = 0;
    for (const Run& run : runs) {
        tokens += run.tokens.size();
        require(!run.tokens.empty() && tokens <= max_step_tokens, "A step takes between 1 and 8,192 tokens.");
        require(run.outputs >= 0 && size_t(run.outputs) <= run.tokens.size(), "A run wants outputs that it lacks.");
        require(!run.positions || run.positions->size() == run.tokens.size(), "A run needs one position per token.");
        require(
            run.start >= 0 && run.start < 1 << 30 && run.start + run.tokens.size() <= run.pages.size() * page_positions,
            "A run has too few pages.");
        outputs += run.outputs;
    }
    return outputs;
}

const Matmul& Executor::head() const {
    const Matmul* last = program_.ops.empty() ? nullptr : std::get_if<Matmul>(&program_.ops.back());
    require(
        last && last->projections.size() == 1 && !last->projections[0].output.offset && !last->residual && last->norm,
        "This model has no output matrix.");
    return *last;
}

void Executor::forward(PagePool& pool, std::span<const Run> runs, std::span<float> output,
                       const std::function<void()>& poll, const OutputOptions& output_options) {
    const Matmul* special = output_options.hidden || output_options.rows ? &head() : nullptr;
    const size_t width = output_options.hidden ? special->input.width
                         : output_options.rows ? output_options.rows->size()
                                               : program_.output.width;
    require(width > 0 && output.size() == count_outputs(runs) * width, "The output has the wrong size.");
    require(!output_options.seconds || output_options.seconds->size() == program_.ops.size(),
            "A profile needs a place for each op.");
    if (!output_options.rows || output_options.hidden || !placement_.back()) {
        return take_step(pool, runs, output.data(), poll, output_options);
    }
    // The device computes all of its head's rows in less time than the CPU would take to find some.
    const size_t vocabulary = program_.output.width;
    for (const int row : *output_options.rows) {
        require(row >= 0 && size_t(row) < vocabulary, "A token id is outside the vocabulary.");
    }
    float* logits = logits_.reserve<float>(output.size() / width * vocabulary);
    take_step(pool, runs, logits, poll, {.rows = {}, .seconds = output_options.seconds});
    for (size_t index = 0; index < output.size(); ++index) {
        output[index] = logits[index / width * vocabulary + (*output_options.rows)[index % width]];
    }
}

void Executor::take_step(PagePool& pool, std::span<const Run> runs, float* output, const std::function<void()>& poll,
                         const OutputOptions& output_options, std::span<TopKRequest> top_k_requests) {
    PageMirror* mirror = pool.synchronised_mirror();
    require(fits(pool.layout(), program_) && !mirror == !accelerator_, "The KV cache belongs to another model.");

    Step step{kernels_, program_, weights_, pool.layout(), threads_, workspace_, runs, reduction_};
    for (const Run& run : runs) {
        const int count = static_cast<int>(run.tokens.size());
        find_state(program_, pool, run, step.run_rows.emplace_back(RunRows{step.rows(), count, run.start}));
        for (int index = 0; index < count; ++index) {
            step.tokens.push_back(run.tokens[index]);
            step.positions.push_back(run.positions ? (*run.positions)[index] : run.start + index);
        }
    }
    for (size_t index = 0; index < program_.buffer_strides.size(); ++index) {
        const size_t floats = size_t(step.rows()) * program_.buffer_strides[index];
        const bool is_output = index == size_t(program_.output.buffer);
        step.buffers.push_back(is_output ? output : workspace_.values[index].reserve<float>(floats));
    }
    const int step_rows = step.rows();
    const std::vector<GraphSplit>& splits = output_options.hidden ? headless_splits_ : splits_;
    for (const GraphSplit& split : splits) {
        if (split.offloaded && step.rows() > 0) {
            poll();
            step.parallel(1, [](int, auto&) {});  // notices a cancelled run
            accelerator_->run({split, runs, compute_batch_layouts(step, split), step.buffers, step_rows,
                               output_options.hidden ? 0 : count_outputs(runs), *mirror,
                               &split == &splits.back() ? top_k_requests : std::span<TopKRequest>{},
                               output_options.seconds});
        }
        for (int op = split.first_op; !split.offloaded && op < split.end_op && step.rows() > 0; ++op) {
            poll();
            run_on_cpu(step, op, output_options);
            weights_.check_reads();
        }
    }
}

void Executor::run_on_cpu(Step& step, int op, const OutputOptions& output_options) const {
    using Clock = std::chrono::steady_clock;
    const auto began = output_options.seconds ? Clock::now() : Clock::time_point{};
    if (!(output_options.hidden || output_options.rows) || size_t(op) + 1 < program_.ops.size()) {
        std::visit([&](const auto& chosen) { execute(step, chosen); }, program_.ops[op]);
    } else if (output_options.hidden) {
        const int width = head().input.width;
        execute(step, Norm{head().input, *head().norm, {program_.output.buffer, 0, width, width}});
    } else {
        execute(step, head(), *output_options.rows, step.buffers[program_.output.buffer]);
    }
    if (output_options.seconds) {
        (*output_options.seconds)[op] += std::chrono::duration<double>(Clock::now() - began).count();
    }
}

std::vector<std::vector<int>> Executor::sample(PagePool& pool, std::span<const Run> runs,
                                               const std::function<void()>& poll) {
    struct Choice {
        const Run* run;
        int seen;  // of the run's tokens
        int* token;
    };
    const size_t width = program_.output.width;
    const size_t floats = count_outputs(runs) * width;
    std::vector<std::vector<int>> tokens(runs.size());
    std::vector<Choice> choices;
    for (size_t index = 0; index < runs.size(); ++index) {
        const Run& run = runs[index];
        require(run.sampling || run.outputs == 0, "A run wants tokens but has no sampling settings.");
        require(!run.logits || run.logits->size() >= run.outputs * width,
                "A run's logits buffer is smaller than outputs * vocabulary size.");
        tokens[index].resize(run.outputs);
        for (int output = 0; output < run.outputs; ++output) {
            choices.push_back(
                {&run, static_cast<int>(run.tokens.size()) - run.outputs + output + 1, &tokens[index][output]});
        }
    }
    const auto uses_top_k = [](const Choice& choice) { return get_top_k_count(*choice.run) > 0; };
    if (has_offloaded_output() && std::ranges::all_of(choices, uses_top_k)) {
        std::vector<TopKRequest> top_k_requests;
        for (const auto& [run, seen, token] : choices) {
            top_k_requests.push_back({run, history_of(*run, seen), get_top_k_count(*run)});
        }
        take_step(pool, runs, nullptr, poll, {}, top_k_requests);
        for (size_t row = 0; row < choices.size(); ++row) {
            const auto& [run, seen, token] = choices[row];
            *token = sample_among(std::move(top_k_requests[row].found), *run->sampling, run->start + seen);
        }
        return tokens;
    }
    float* logits = logits_.reserve<float>(floats);
    forward(pool, runs, {logits, floats}, poll);
    threads_.run(static_cast<int>(choices.size()), [&](int row, int) {
        const auto& [run, seen, token] = choices[row];
        const std::span<float> own(logits + row * width, width);
        if (run->logits) {
            std::ranges::copy(own, run->logits->begin() + (seen - 1 + run->outputs - run->tokens.size()) * width);
        }
        add_bias(own, run->bias);
        if (run->allowed) {
            keep_allowed(own, *run->allowed);
        }
        *token = parlour::sample(own, *run->sampling, history_of(*run, seen), run->start + seen);
    });
    return tokens;
}

}  // namespace parlour::cpu
