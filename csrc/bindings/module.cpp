// The module parlour_engine._native. Its types are in _native.pyi.
#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include <chrono>
#include <cstring>

#include "bindings/errors.h"
#include "bindings/from_python.h"
#include "cpu/ceilings.h"
#include "cpu/executor.h"
#include "cpu/instruction_sets.h"

namespace parlour::bindings {
namespace {

using cpu::Executor;
using WithoutGil = py::call_guard<py::gil_scoped_release>;
using Logits = py::array_t<float, py::array::c_style>;

// Lets Ctrl-C interrupt a long step.
std::function<void()> signal_poll() {
    using Clock = std::chrono::steady_clock;
    constexpr auto interval = std::chrono::milliseconds(100);
    return [=, next = Clock::now() + interval]() mutable {
        if (Clock::now() > next) {
            next = Clock::now() + interval;
            py::gil_scoped_acquire gil;
            if (PyErr_CheckSignals() != 0) {
                throw py::error_already_set();
            }
        }
    };
}

void bind_pages(py::module_& module) {
    module.attr("PAGE_POSITIONS") = page_positions;
    module.attr("STRIP_COLUMNS") = strip_columns;
    module.attr("MAX_STEP_TOKENS") = cpu::max_step_tokens;
    const auto layout = [](py::handle states, int fixed_floats, int element_bytes) {
        return PageLayout(FromPython<std::vector<PagedState>>::read(states), fixed_floats, element_bytes);
    };
    module.def("block_bytes", [=](py::handle states, int fixed_floats, int element_bytes) {
        return layout(states, fixed_floats, element_bytes).block_bytes;
    });
    py::class_<PagePool>(module, "PagePool")
        .def(py::init([=](py::handle states, int fixed_floats, int element_bytes, std::array<int, stores> capacities) {
            return std::make_unique<PagePool>(layout(states, fixed_floats, element_bytes), capacities);
        }))
        .def("reserve_mirror", &PagePool::reserve_mirror, WithoutGil())
        .def("copy", &PagePool::copy, WithoutGil())
        .def("trim", &PagePool::trim, WithoutGil())
        .def("block", [](py::object self, int store, int index) {
            const std::span<uint8_t> block = self.cast<PagePool&>().block(store, index);
            return py::array_t<uint8_t>(static_cast<py::ssize_t>(block.size()), block.data(), self);
        });
}

void bind_executor(py::module_& module) {
    py::class_<CancelFlag, std::shared_ptr<CancelFlag>>(module, "CancelFlag")
        .def(py::init())
        .def("set", [](CancelFlag& flag) { flag.is_set = true; })
        .def("is_set", [](const CancelFlag& flag) { return flag.is_set.load(); });

    py::class_<Executor>(module, "Executor")
        .def(py::init([](py::handle program, const std::vector<std::filesystem::path>& paths, const std::string& set,
                         int threads, std::optional<py::capsule> device) {
                 auto accelerator = device ? *device->get_pointer<std::shared_ptr<Accelerator>>() : nullptr;
                 return std::make_unique<Executor>(FromPython<Program>::read(program), paths, set, threads,
                                                   accelerator);
             }),
             py::arg("program"), py::arg("paths"), py::arg("set"), py::arg("threads"), py::arg("device") = py::none())
        .def("new_pool", &Executor::new_pool)
        .def("repack", &Executor::repack, WithoutGil())
        .def("set_reduction",
             [](Executor& executor, py::function reduce) {
                 executor.set_reduction([reduce](std::span<float> floats) {
                     py::gil_scoped_acquire gil;
                     reduce(py::array_t<float>(static_cast<py::ssize_t>(floats.size()), floats.data(), py::none()));
                 });
             })
        .def("lock_weights", &Executor::lock_weights, WithoutGil())
        .def(
            "forward",
            [](Executor& executor, PagePool& pool, py::handle batch, Logits output, py::handle options) {
                const auto output_options = FromPython<OutputOptions>::read(options);
                const auto runs = FromPython<std::vector<Run>>::read(batch);
                const std::span<float> floats(output.mutable_data(), output.size());
                py::gil_scoped_release released;
                executor.forward(pool, runs, floats, signal_poll(), output_options);
            },
            py::arg("pool"), py::arg("runs"), py::arg("output").noconvert(), py::arg("output_options"))
        .def("sample", [](Executor& executor, PagePool& pool, py::handle batch) {
            const auto runs = FromPython<std::vector<Run>>::read(batch);
            py::gil_scoped_release released;
            return executor.sample(pool, runs, signal_poll());
        });
}

// Walks over strings that each follow their 8-byte length. `bounds` has where the first `known` start, and gets more
// of them as far as `data` goes. Returns how many it then has.
size_t follow_lengths(const py::bytearray& data, py::array_t<int64_t, py::array::c_style> bounds, size_t known) {
    constexpr uint64_t longest = uint64_t{1} << 62;
    const char* bytes = PyByteArray_AS_STRING(data.ptr());
    const std::span<int64_t> starts(bounds.mutable_data(), bounds.size());
    require(known > 0 && known <= starts.size() && starts[known - 1] >= 0, "The walk has no start.");
    for (uint64_t length; known < starts.size() && starts[known - 1] + sizeof length <= data.size(); ++known) {
        std::memcpy(&length, bytes + starts[known - 1], sizeof length);
        starts[known] = starts[known - 1] + sizeof length + std::min(length, longest);
    }
    return known;
}

}  // namespace
}  // namespace parlour::bindings

PYBIND11_MODULE(_native, module) {
    using namespace parlour;
    using namespace parlour::bindings;
    py::register_local_exception_translator(translate);
    bind_pages(module);
    bind_executor(module);
    module.def("follow_lengths", follow_lengths, py::arg("data"), py::arg("bounds").noconvert(), py::arg("known"));
    module.def("instruction_sets", cpu::instruction_sets);
    module.def("weight_types", [] { return cpu::weight_types(cpu::kernels_for(cpu::instruction_sets()[0])); });
    module.def("measure_multiply_rate", cpu::measure_multiply_rate, WithoutGil());
    module.def("measure_bandwidth", cpu::measure_bandwidth, WithoutGil());
    module.def("sample", [](py::handle logits, py::handle sampling, const std::vector<int>& history, int position) {
        std::vector<float> row = FromPython<std::vector<float>>::read(logits);
        require(!row.empty(), "There are no logits to sample from.");
        return sample(row, FromPython<Sampling>::read(sampling), history, position);
    });
}
