#include "cuda/gpu.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstring>

namespace parlour::cuda {
namespace {

Program validate_for_gpu(Program program, const std::vector<bool>& placement) {
    validate(program);
    require(placement.size() == program.ops.size(), "A placement needs an entry for each op.");
    for (size_t index = 0; index < placement.size(); ++index) {
        const auto* scan = placement[index] ? std::get_if<DeltaScan>(&program.ops[index]) : nullptr;
        if (const int key_size = scan ? scan->keys.width / scan->key_heads : 0; key_size > largest_head_size) {
            throw GpuError("The recurrent key size is " + std::to_string(key_size) + ", above the GPU's limit of " +
                           std::to_string(largest_head_size) + ".");
        }
    }
    return program;
}

const Matmul* find_next_matmul(const Program& program, int after, int end) {
    while (++after < end) {
        if (const auto* matmul = std::get_if<Matmul>(&program.ops[after])) {
            return matmul;
        }
    }
    return nullptr;
}

size_t count_bytes(const std::vector<Value>& values, int rows) {
    size_t bytes = 0;
    for (const Value& value : values) {
        bytes += sizeof(float) * value.width * rows;
    }
    return bytes;
}

}  // namespace

Gpu::Gpu(Program program, std::vector<bool> placement)
    : program_(validate_for_gpu(std::move(program), placement)),
      placement_(std::move(placement)),
      fusions_(plan_fusions(program_, placement_)),
      weights_(device_, program_, placement_),
      buffers_(program_.buffer_strides.size()) {
    workspace_.values.resize(buffers_.size());
}

void Gpu::upload(const std::vector<std::filesystem::path>& paths, int threads,
                 const std::function<void(double)>& progress) {
    const DeviceGuard chosen;
    weights_.upload(paths, threads, progress);
    is_uploaded_ = true;
}

std::unique_ptr<PageMirror> Gpu::new_mirror(const PageLayout& layout) {
    return std::make_unique<Pages>(device_, layout, program_, placement_);
}

void Gpu::run(const SplitInputs& inputs) {
    require(is_uploaded_, "The model's weights are not on the GPU yet.");
    Pages& pages = static_cast<Pages&>(inputs.pages);
    require(pages.device() == device_.get(), "The KV cache belongs to another model.");
    for (int op = inputs.split.first_op; op < inputs.split.end_op; ++op) {
        const auto* attention = std::get_if<Attention>(&program_.ops[op]);
        require(!attention || !attention->scoring.cross || std::ranges::all_of(inputs.runs, &Run::source_length),
                "A run has nothing for its cross-attention to read.");
    }
    const DeviceGuard chosen;
    // Sizes that stay the same all through a step, so that no buffer grows between two of its splits.
    for (size_t index = 0; index < buffers_.size(); ++index) {
        const size_t rows = int(index) == program_.output.buffer ? inputs.output_rows : inputs.step_rows;
        buffers_[index] = workspace_.values[index].reserve<float>(device_, rows * program_.buffer_strides[index]);
    }

    const StepTables tables = send(inputs, pages);
    if (inputs.seconds || inputs.step_rows > tuning::max_graph_rows) {
        launch_all(inputs, tables, pages);
    } else {
        std::vector key{inputs.split.first_op, inputs.split.end_op, int(inputs.top_k_requests.size()),
                        pages.element_bytes()};
        for (const DeviceBatchLayout& layout : tables.layouts()) {
            key.insert(key.end(), {layout.rows, layout.runs, layout.longest_run, layout.page_slots});
        }
        device_->replay(key, [&] { launch_all(inputs, tables, pages); });
    }
    inputs.top_k_requests.empty() ? receive_values(inputs, tables.layouts().back().rows)
                                  : receive_top_k(inputs.top_k_requests);
}

StepTables Gpu::send(const SplitInputs& inputs, Pages& pages) {
    uint8_t* base = workspace_.tables.reserve<uint8_t>(device_, table_capacity_);
    StepTables tables(inputs, pages, program_.output.width, base);
    const size_t table_bytes = tables.bytes().size();
    if (table_bytes > table_capacity_) {
        table_capacity_ = std::bit_ceil(table_bytes);
        return send(inputs, pages);
    }
    const int rows = tables.layouts()[0].rows;
    uint8_t* next = sent_.reserve(table_bytes + count_bytes(inputs.split.incoming, rows));
    std::memcpy(next, tables.bytes().data(), table_bytes);
    device_->copy(base, next, table_bytes, cudaMemcpyHostToDevice);
    next += table_bytes;
    for (const auto& [buffer, offset, width, stride] : inputs.split.incoming) {
        const size_t bytes = width * sizeof(float);
        for (int row = 0; row < rows; ++row) {
            std::memcpy(next + row * bytes, inputs.buffers[buffer] + size_t(row) * stride + offset, bytes);
        }
        device_->copy_rows(buffers_[buffer] + offset, stride * sizeof(float), next, bytes, bytes, rows,
                           cudaMemcpyHostToDevice);
        next += rows * bytes;
    }
    return tables;
}

void Gpu::launch_all(const SplitInputs& inputs, const StepTables& tables, const Pages& pages) {
    using Clock = std::chrono::steady_clock;
    Step step{device_, program_, weights_, pages, workspace_, buffers_, tables.layouts().data()};
    const auto launch_any = [&](const auto& op) {
        if constexpr (requires { launch(step, op); }) {
            launch(step, op);
        } else {
            throw Error("An op that reads the host's memory was placed on the GPU. This is a bug in Parlour.");
        }
    };
    for (int index = inputs.split.first_op; index < inputs.split.end_op && step.rows() > 0; ++index) {
        const Op& op = program_.ops[index];
        const auto began = Clock::now();
        step.next_matmul = find_next_matmul(program_, index, inputs.split.end_op);
        step.fusion = &fusions_[index];
        if (!step.fusion->is_absorbed) {
            std::visit(launch_any, op);
        }
        if (inputs.seconds) {
            device_->wait();
            (*inputs.seconds)[index] += std::chrono::duration<double>(Clock::now() - began).count();
        }
    }
    if (const int rows = static_cast<int>(inputs.top_k_requests.size())) {
        const TopKParams params{
            step.view(program_.output), tables.sampling(),
            step.reserve<float>(workspace_.maxima, size_t(rows) * sampling_slices * elementwise_threads),
            step.reserve<TopKResult>(workspace_.found, rows)};
        device_->launch(adjust_logits, {dim3(sampling_slices, rows), elementwise_threads}, params);
        device_->launch(select_top_k, {dim3(1, rows), elementwise_threads, (elementwise_threads + 1) * sizeof(float)},
                        params);
    }
}

void Gpu::receive_values(const SplitInputs& inputs, int rows) {
    uint8_t* const staged = received_.reserve(count_bytes(inputs.split.outgoing, rows));
    const auto for_each_value = [&](auto move) {
        uint8_t* next = staged;
        for (const Value& value : inputs.split.outgoing) {
            if (rows > 0) {
                move(value, value.width * sizeof(float), next);
                next += sizeof(float) * rows * value.width;
            }
        }
    };
    for_each_value([&](const Value& value, size_t bytes, uint8_t* staged_value) {
        device_->copy_rows(staged_value, bytes, buffers_[value.buffer] + value.offset, value.stride * sizeof(float),
                           bytes, rows, cudaMemcpyDeviceToHost);
    });
    device_->wait();
    for_each_value([&](const Value& value, size_t bytes, uint8_t* staged_value) {
        for (int row = 0; row < rows; ++row) {
            std::memcpy(inputs.buffers[value.buffer] + size_t(row) * value.stride + value.offset,
                        staged_value + row * bytes, bytes);
        }
    });
}

void Gpu::receive_top_k(std::span<TopKRequest> top_k_requests) {
    const size_t rows = top_k_requests.size();
    TopKResult* found = reinterpret_cast<TopKResult*>(received_.reserve(rows * sizeof(TopKResult)));
    device_->copy(found, workspace_.found.reserve<TopKResult>(device_, rows), rows * sizeof(TopKResult),
                  cudaMemcpyDeviceToHost);
    device_->wait();
    for (size_t row = 0; row < rows; ++row) {
        const auto& [count, has_non_finite, candidates] = found[row];
        if (has_non_finite) {
            continue;
        }
        if (count > 0 && count <= max_candidates) {
            top_k_requests[row].found.assign(candidates, candidates + count);
            continue;
        }
        // Hundreds of tokens tie, or all are ruled out. That is rare enough to fetch the row.
        const Value& output = program_.output;
        std::vector<float> logits(output.width);
        device_->copy(logits.data(), buffers_[output.buffer] + row * output.stride + output.offset,
                      logits.size() * sizeof(float), cudaMemcpyDeviceToHost);
        device_->wait();
        for (int token = 0; token < output.width; ++token) {
            top_k_requests[row].found.push_back({logits[token], token});
        }
    }
}

}  // namespace parlour::cuda
