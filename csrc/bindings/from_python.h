// Fills native structs from the Python dataclasses of the same shape.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <span>
#include <string_view>

#include "core/error.h"
#include "core/program.h"

namespace parlour::bindings {

namespace py = pybind11;

template <class Native>
struct FromPython {
    static Native read(py::handle source) {
        if constexpr (std::is_enum_v<Native>) {
            return static_cast<Native>(source.cast<int>());
        } else if constexpr (std::is_aggregate_v<Native>) {
            Native result{};
            result.fields([&]<class... Field>(std::string_view names, Field&... fields) {
                const auto next_name = [&] {
                    const std::string_view name = names.substr(0, names.find(','));
                    names.remove_prefix(std::min(names.size(), name.size() + 2));
                    return py::str(name);
                };
                ((fields = FromPython<Field>::read(source.attr(next_name()))), ...);
            });
            return result;
        } else {
            return source.cast<Native>();
        }
    }
};

template <class Item>
struct FromPython<std::optional<Item>> {
    static std::optional<Item> read(py::handle source) {
        return source.is_none() ? std::nullopt : std::optional{FromPython<Item>::read(source)};
    }
};

template <class Item>
struct FromPython<std::vector<Item>> {
    static std::vector<Item> read(py::handle source) {
        std::vector<Item> items;
        for (const py::handle item : source) {
            items.push_back(FromPython<Item>::read(item));
        }
        return items;
    }
};

template <>
struct FromPython<std::vector<float>> {
    static std::vector<float> read(py::handle source) {
        const auto array = source.cast<py::array_t<float, py::array::c_style | py::array::forcecast>>();
        return {array.data(), array.data() + array.size()};
    }
};

// A view of an array that the Python object keeps alive.
template <class Item>
struct FromPython<std::span<Item>> {
    static std::span<Item> read(py::handle source) {
        using Array = py::array_t<std::remove_const_t<Item>, py::array::c_style>;
        require(py::isinstance<Array>(source), "An array has the wrong type or layout.");
        auto array = py::reinterpret_borrow<Array>(source);
        if constexpr (std::is_const_v<Item>) {
            return {array.data(), size_t(array.size())};
        } else {
            return {array.mutable_data(), size_t(array.size())};
        }
    }
};

template <>
struct FromPython<Op> {
    static Op read(py::handle source) {
        return make_op(py::type::handle_of(source).attr("__name__").cast<std::string>(),
                       [&]<class Kind>(Kind& op) { op = FromPython<Kind>::read(source); });
    }
};

}  // namespace parlour::bindings
