#include "cpu/offload.h"

#include "core/dataflow.h"

namespace parlour::cpu {

std::vector<GraphSplit> split_graph(const Program& program, const std::vector<bool>& placement) {
    const int ops = static_cast<int>(program.ops.size());
    std::vector<GraphSplit> splits;
    for (int op = 0; op < ops; ++op) {
        if (splits.empty() || splits.back().offloaded != placement[op]) {
            splits.push_back({op, op, placement[op]});
        }
        ++splits.back().end_op;
    }
    if (splits.size() == 1 && !splits[0].offloaded) {
        return splits;
    }

    // A value crosses as soon as its writer's split ends, if the other side will ever read it.
    const Dataflow flow(program);
    for (GraphSplit& split : splits) {
        const auto is_across = [&](int reader) { return (reader < ops && placement[reader]) != split.offloaded; };
        for (int op = split.first_op; op < split.end_op; ++op) {
            for (const Value& value : flow.writes(op)) {
                if (std::ranges::any_of(flow.readers(op, value), is_across)) {
                    std::vector<Value>& crossing = split.offloaded ? split.outgoing : (&split)[1].incoming;
                    std::erase_if(crossing, [&](const Value& earlier) { return covers(value, earlier); });
                    crossing.push_back(value);
                }
            }
        }
    }
    return splits;
}

std::vector<BatchLayout> compute_batch_layouts(Step& step, const GraphSplit& split) {
    std::vector<BatchLayout> layouts;
    const auto record = [&] {
        BatchLayout& layout = layouts.emplace_back(BatchLayout{{}, step.positions});
        for (const RunRows& run : step.run_rows) {
            layout.runs.push_back({run.first, run.count, run.start});
        }
    };
    record();
    // Given no columns, the CPU's ops only renumber the rows.
    for (int index = split.first_op; index < split.end_op && step.rows() > 0; ++index) {
        const Op& op = step.program.ops[index];
        if (std::holds_alternative<SelectRows>(op)) {
            execute(step, SelectRows{});
            record();
        } else if (const Unfold* unfold = std::get_if<Unfold>(&op)) {
            Unfold empty = *unfold;
            empty.input.width = 0;
            execute(step, empty);
            record();
        }
    }
    return layouts;
}

}  // namespace parlour::cpu
