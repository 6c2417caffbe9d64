#include "cuda/weights.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <utility>

#include "core/thread_pool.h"

namespace parlour::cuda {
namespace {

constexpr size_t allocation_alignment = 256;
constexpr size_t tile_scale_bytes = tile_rows * sizeof(float);

}  // namespace

std::vector<Projection> sort_by_output(std::vector<Projection> projections) {
    std::ranges::stable_sort(projections, {}, [](const Projection& projection) {
        return std::pair(projection.output.buffer, projection.output.offset);
    });
    return projections;
}

Weights::Weights(std::shared_ptr<Device> device, const Program& program, const std::vector<bool>& placement)
    : device_(std::move(device)), program_(program) {
    size_t total = 0;
    const auto allocate = [&](size_t bytes) { return std::exchange(total, total + bytes); };
    const auto align = [&] {
        total = (total + allocation_alignment - 1) / allocation_alignment * allocation_alignment;
    };
    // An op's matrices are contiguous in the order of their outputs, so that neighbours can be one operand.
    const auto allocate_matrices = [&](const auto& op) {
        if constexpr (requires { op.projections; }) {
            std::vector<Matrix*> added;
            for (const Projection& projection : sort_by_output(op.projections)) {
                if (!matrices_.contains(projection.weight)) {
                    const Packer packer(program.weights[projection.weight]);
                    const size_t offset = allocate(packer.get_tile_count() * packer.format().get_tile_bytes());
                    added.push_back(&matrices_.emplace(projection.weight, Matrix{packer, offset, 0}).first->second);
                }
            }
            for (Matrix* matrix : added) {
                matrix->row_scales_offset = allocate(matrix->packer.get_tile_count() * tile_scale_bytes);
            }
            align();
        }
    };
    for (size_t index = 0; index < program.ops.size(); ++index) {
        if (placement[index]) {
            std::visit(allocate_matrices, program.ops[index]);
        }
    }
    for (const std::vector<float>& constant : program.constants) {
        constant_offsets_.push_back(allocate(constant.size() * sizeof(float)));
        align();
    }
    memory_.emplace(device_, total);
}

void Weights::upload(std::span<const std::filesystem::path> paths, int thread_count,
                     const std::function<void(double)>& progress) {
    const std::deque<MappedFile> files(paths.begin(), paths.end());
    ThreadPool threads(thread_count);
    Staging staging[2];  // one is filled while the other is copied
    int staging_index = 0;
    size_t done = 0;
    for (const auto& [index, matrix] : matrices_) {
        const Packer& packer = matrix.packer;
        const ByteRange file = files[program_.weights[index].file].bytes();
        const size_t bytes = packer.format().get_tile_bytes();
        const size_t group_tiles = std::max<size_t>(tuning::upload_bytes / bytes, 1);
        for (size_t first = 0; first < packer.get_tile_count();
             first += group_tiles, staging_index = 1 - staging_index) {
            progress(static_cast<double>(done) / static_cast<double>(memory_->size()));
            const size_t count = std::min(group_tiles, packer.get_tile_count() - first);
            uint8_t* packed = staging[staging_index].reserve(count * (bytes + tile_scale_bytes));
            float* row_scales = reinterpret_cast<float*>(packed + count * bytes);
            std::fill_n(row_scales, count * tile_rows, 0);
            threads.run(static_cast<int>(count), [&](int tile, int) {
                std::memset(packed + tile * bytes, 0, bytes);
                packer.pack(file, first + tile, packed + tile * bytes, row_scales + tile * tile_rows);
            });
            device_->wait();
            device_->copy(memory_->data() + matrix.tiles_offset + first * bytes, packed, count * bytes,
                          cudaMemcpyHostToDevice);
            device_->copy(memory_->data() + matrix.row_scales_offset + first * tile_scale_bytes, row_scales,
                          count * tile_scale_bytes, cudaMemcpyHostToDevice);
            done += count * bytes;
        }
        release_mapped(file);
    }
    for (size_t index = 0; index < program_.constants.size(); ++index) {
        const std::vector<float>& values = program_.constants[index];
        device_->copy(memory_->data() + constant_offsets_[index], values.data(), values.size() * sizeof(float),
                      cudaMemcpyHostToDevice);
    }
    device_->wait();
}

WeightOperand Weights::get_operand(const Projection& projection, const UseView& output) const {
    const Matrix& matrix = matrices_.at(projection.weight);
    return {.tiles = memory_->data() + matrix.tiles_offset,
            .row_scales = reinterpret_cast<const float*>(memory_->data() + matrix.row_scales_offset),
            .format = matrix.packer.format(),
            .rows = program_.weights[projection.weight].rows,
            .bias = constant(projection.bias),
            .activation = projection.activation,
            .output = output};
}

const float* Weights::constant(std::optional<int> index) const {
    return index ? reinterpret_cast<const float*>(memory_->data() + constant_offsets_[*index]) : nullptr;
}

}  // namespace parlour::cuda
