// The executor's side of a model that is split with a device: where the program is cut, and what crosses each cut.
#pragma once

#include "core/accelerator.h"
#include "cpu/step.h"

namespace parlour::cpu {

std::vector<GraphSplit> split_graph(const Program& program, const std::vector<bool>& placement);

// Numbers the step's rows as the split's ops would, and returns each layout on the way.
std::vector<BatchLayout> compute_batch_layouts(Step& step, const GraphSplit& split);

}  // namespace parlour::cpu
