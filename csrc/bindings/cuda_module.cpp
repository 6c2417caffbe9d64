// The module parlour_engine._cuda. Its types are in _cuda.pyi.
#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include "bindings/errors.h"
#include "bindings/from_python.h"
#include "cuda/gpu.h"

PYBIND11_MODULE(_cuda, module) {
    using namespace parlour;
    using namespace parlour::bindings;
    using cuda::Gpu;
    py::register_local_exception_translator(translate);
    module.def(
        "describe_device",
        [] {
            const auto [name, free_bytes, total_bytes] = cuda::describe_device();
            return std::tuple(name, free_bytes, total_bytes);
        },
        py::call_guard<py::gil_scoped_release>());
    module.def("weight_bytes", [](py::handle source) {
        const auto weight = FromPython<Weight>::read(source);
        return cuda::Packer(weight).get_bytes();
    });
    py::class_<Gpu, std::shared_ptr<Gpu>>(module, "Gpu", py::module_local())
        .def(py::init([](py::handle program, std::vector<bool> placement) {
            return std::make_shared<Gpu>(FromPython<Program>::read(program), std::move(placement));
        }))
        .def("upload", &Gpu::upload, py::call_guard<py::gil_scoped_release>())
        .def("bytes_in_use", &Gpu::bytes_in_use)
        .def("handle", [](std::shared_ptr<Gpu> gpu) {
            using Handle = std::shared_ptr<Accelerator>;
            return py::capsule(new Handle(gpu), [](void* handle) { delete static_cast<Handle*>(handle); });
        });
}
