// The module parlour_engine._quantize. Its types are in _quantize.pyi.
#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <vector>

#include "convert/encoders.h"

namespace parlour::bindings {
namespace {

namespace py = pybind11;

std::vector<int> tensor_types() {
    std::vector<int> types;
    for (const convert::Encoder& encoder : convert::encoders()) {
        types.push_back(encoder.type);
    }
    return types;
}

py::array_t<uint8_t> encode(const py::array_t<float, py::array::c_style>& values, int type) {
    const auto encoders = convert::encoders();
    const auto encoder = std::ranges::find(encoders, type, &convert::Encoder::type);
    if (encoder == encoders.end() || values.size() % encoder->block_values != 0) {
        throw py::value_error("The values are not whole blocks of a type that has an encoder.");
    }
    const size_t blocks = values.size() / encoder->block_values;
    py::array_t<uint8_t> encoded(static_cast<py::ssize_t>(blocks * encoder->block_bytes));
    const float* source = values.data();
    uint8_t* target = encoded.mutable_data();
    {
        py::gil_scoped_release released;
        encoder->encode(source, blocks, target);
    }
    return encoded;
}

}  // namespace

PYBIND11_MODULE(_quantize, module) {
    module.def("tensor_types", tensor_types);
    module.def("encode", encode);
}

}  // namespace parlour::bindings
