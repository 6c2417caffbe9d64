// The exceptions that native code throws. Python sees them as EngineError and Cancelled.
#pragma once

#include <stdexcept>
#include <string>

namespace parlour {

struct Error : std::runtime_error {
    using std::runtime_error::runtime_error;
};

struct Cancelled : Error {
    Cancelled() : Error("The work was cancelled.") {}
};

struct GpuError : Error {
    using Error::Error;
};

struct OutOfGpuMemory : GpuError {
    OutOfGpuMemory()
        : GpuError("The GPU ran out of memory. Close other programs that use it, or offload fewer layers.") {}
};

inline void require(bool holds, const char* message) {
    if (!holds) {
        throw Error(message);
    }
}

}  // namespace parlour
