#include "core/dataflow.h"

#include <algorithm>

namespace parlour {
namespace {

template <class Field>
void collect(const Field& field, std::vector<Value>& values) {
    if constexpr (std::is_same_v<Field, Value>) {
        values.push_back(field);
    } else if constexpr (std::is_same_v<Field, Projection>) {
        values.push_back(field.output);
    } else if constexpr (std::is_same_v<Field, std::optional<Value>>) {
        values.insert(values.end(), field.has_value(), field.value_or(Value{}));
    } else if constexpr (requires { field.begin(); }) {
        for (const auto& item : field) {
            collect(item, values);
        }
    }
}

const void* written_field(const auto& op) {
    if constexpr (requires { op.output; }) {
        return &op.output;
    } else if constexpr (requires { op.outputs; }) {
        return &op.outputs;
    } else if constexpr (requires { op.projections; }) {
        return &op.projections;
    } else {
        return nullptr;
    }
}

}  // namespace

Dataflow::Dataflow(const Program& program) {
    for (const Op& any : program.ops) {
        std::vector<Value>& reads = reads_.emplace_back();
        std::vector<Value>& writes = writes_.emplace_back();
        const auto sort_fields = [&](auto op) {
            op.fields([&](const char*, const auto&... fields) {
                (collect(fields, &fields == written_field(op) ? writes : reads), ...);
            });
        };
        std::visit(sort_fields, any);
    }
    reads_.push_back({program.output});
    writes_.emplace_back();
}

std::vector<int> Dataflow::readers(int op, const Value& value) const {
    const auto overlaps = [&](const Value& read) {
        return read.buffer == value.buffer && read.offset < value.offset + value.width &&
               value.offset < read.offset + read.width;
    };
    std::vector<int> found;
    for (int later = op + 1; size_t(later) < reads_.size(); ++later) {
        if (std::ranges::any_of(reads_[later], overlaps)) {
            found.push_back(later);
        }
        if (std::ranges::any_of(writes_[later], [&](const Value& written) { return covers(written, value); })) {
            break;
        }
    }
    return found;
}

}  // namespace parlour
