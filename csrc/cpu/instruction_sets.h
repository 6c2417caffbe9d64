// Which sets of kernels this build has and this CPU can run.
#pragma once

#include <string>
#include <vector>

#include "cpu/kernels.h"

namespace parlour::cpu {

// Fastest first. The last is always "portable".
std::vector<std::string> instruction_sets();

const Kernels& kernels_for(const std::string& instruction_set);

}  // namespace parlour::cpu
