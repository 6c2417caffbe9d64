// Measures the two limits on an engine's speed on this machine.
#pragma once

#include <cstddef>
#include <string>

namespace parlour::cpu {

// Int8 operations a second, counting a multiply and an add as two, on registers alone.
double measure_multiply_rate(const std::string& instruction_set, int threads);

// Bytes a second, reading `bytes` of huge pages again and again.
double measure_bandwidth(const std::string& instruction_set, int threads, size_t bytes);

}  // namespace parlour::cpu
