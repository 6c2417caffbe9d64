// Turns native exceptions into those of parlour_engine.errors.
#pragma once

#include <pybind11/pybind11.h>

#include "core/error.h"

namespace parlour::bindings {

inline void translate(std::exception_ptr thrown) {
    const auto raise = [](const char* name, const char* message) {
        pybind11::set_error(pybind11::module_::import("parlour_engine.errors").attr(name), message);
    };
    try {
        std::rethrow_exception(thrown);
    } catch (const Cancelled& error) {
        raise("Cancelled", error.what());
    } catch (const OutOfGpuMemory& error) {
        raise("OutOfGpuMemory", error.what());
    } catch (const GpuError& error) {
        raise("GpuError", error.what());
    } catch (const Error& error) {
        raise("EngineError", error.what());
    } catch (const std::bad_alloc&) {
        raise("EngineError", "The computer ran out of memory. Close other programs, or use a smaller model.");
    }
}

}  // namespace parlour::bindings
