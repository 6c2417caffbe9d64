// Which values each op reads and writes, and so who needs whose results.
#pragma once

#include "core/program.h"

namespace parlour {

class Dataflow {
  public:
    explicit Dataflow(const Program& program);

    const std::vector<Value>& reads(int op) const { return reads_[op]; }
    const std::vector<Value>& writes(int op) const { return writes_[op]; }

    // The later ops that may read what `op` wrote to `value`. The caller counts as one more op, which reads the output.
    std::vector<int> readers(int op, const Value& value) const;

  private:
    std::vector<std::vector<Value>> reads_;
    std::vector<std::vector<Value>> writes_;
};

inline bool covers(const Value& outer, const Value& inner) {
    return outer.buffer == inner.buffer && outer.offset <= inner.offset &&
           outer.offset + outer.width >= inner.offset + inner.width;
}

}  // namespace parlour
