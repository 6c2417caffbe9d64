#include "cuda/fusion.h"

#include <algorithm>

#include "core/dataflow.h"

namespace parlour::cuda {
namespace {

bool is_same_value(const Value& left, const Value& right) {
    return covers(left, right) && covers(right, left);
}

class FusionPlanner {
  public:
    FusionPlanner(const Program& program, const std::vector<bool>& placement)
        : program_(program), placement_(placement), flow_(program), fusions_(placement.size()) {}

    // Consumers come first, so an op is absorbed before it could absorb another.
    std::vector<Fusion> plan() && {
        for (int index = static_cast<int>(fusions_.size()) - 1; index >= 0; --index) {
            if (placement_[index] && !fusions_[index].is_absorbed) {
                std::visit([&](const auto& op) { fuse(index, op); }, program_.ops[index]);
            }
        }
        return std::move(fusions_);
    }

  private:
    template <class Kind>
    const Kind* find_op(int index) const {
        const bool is_free =
            index >= 0 && size_t(index) < fusions_.size() && placement_[index] && !fusions_[index].is_absorbed;
        return is_free ? std::get_if<Kind>(&program_.ops[index]) : nullptr;
    }

    // Whether `value`, which op `producer` writes, is read only as one operand of op `consumer`.
    bool is_private(int producer, const Value& value, int consumer) const {
        return flow_.readers(producer, value) == std::vector{consumer} &&
               std::ranges::count(flow_.reads(consumer), value.buffer, &Value::buffer) == 1;
    }

    // Absorbs the ops that end at `last` and transform `heads` for `consumer`. Moves `last` before them.
    HeadFusion absorb_head_ops(int& last, int consumer, Value heads, int head_size, bool takes_rope) {
        HeadFusion fused;
        const Rope* rope = takes_rope ? find_op<Rope>(last) : nullptr;
        if (rope && is_same_value(rope->output, heads) && rope->head_size == head_size &&
            is_private(last, heads, consumer)) {
            fused.rope = rope;
            heads = rope->input;
            consumer = last;
            fusions_[last--].is_absorbed = true;
        }
        const Norm* norm = find_op<Norm>(last);
        if (norm && is_same_value(norm->output, heads) && get_norm_size(*norm) == head_size && !norm->scaling.bias &&
            !norm->scaling.centred && is_private(last, heads, consumer)) {
            fused.norm = norm;
            fusions_[last--].is_absorbed = true;
        }
        return fused;
    }

    // Absorbs the next op if it is `join` of `result` and another value, and its output passes `can_store`.
    void absorb_pointwise(int index, const Value& result, Join join, auto can_store) {
        const Pointwise* next = find_op<Pointwise>(index + 1);
        if (next && next->join == join && next->activation.curve == Curve::identity &&
            next->input.width == result.width && is_same_value(*next->other, result) &&
            is_private(index, result, index + 1) && can_store(next->output)) {
            fusions_[index].pointwise_operand = next->input;
            fusions_[index].pointwise_output = next->output;
            fusions_[index + 1].is_absorbed = true;
        }
    }

    int get_norm_size(const Norm& norm) const {
        return static_cast<int>(program_.constants[norm.scaling.weight].size());
    }

    void fuse(int, const auto&) {}

    void fuse(int index, const KvWrite& op) {
        int last = index - 1;
        fusions_[index].keys = absorb_head_ops(last, index, op.keys, program_.states[op.state].head_size, true);
    }

    void fuse(int index, const Attention& op) {
        Fusion& fusion = fusions_[index];
        int last = index - 1;
        fusion.queries = absorb_head_ops(last, index, op.queries, program_.states[op.state].head_size, true);
        if (const KvWrite* write = find_op<KvWrite>(last); write && write->state == op.state) {
            fuse(last, *write);
            fusion.kv_write = write;
            fusion.keys = fusions_[last].keys;
            fusions_[last].is_absorbed = true;
        }
    }

    void fuse(int index, const DeltaScan& op) {
        int last = index - 1;
        const auto absorb = [&](const Value& heads) {
            const Norm* norm = find_op<Norm>(last);
            const bool is_overwritten = norm && norm->input.buffer == op.output.buffer;
            return is_overwritten ? HeadFusion{}
                                  : absorb_head_ops(last, index, heads, heads.width / op.key_heads, false);
        };
        fusions_[index].keys = absorb(op.keys);
        fusions_[index].queries = absorb(op.queries);
    }

    void fuse(int index, const ExpertMatmul& op) {
        const ExpertMatmul* previous = find_op<ExpertMatmul>(index - 1);
        const auto count_experts = [&](const ExpertMatmul& matmul) {
            return program_.weights[matmul.projections[0].weight].members;
        };
        fusions_[index].reuses_sort =
            previous && is_same_value(previous->routes, op.routes) && count_experts(*previous) == count_experts(op);
        if (op.mixed) {
            absorb_pointwise(index, op.projections[0].output, Join::add,
                             [&](const Value& output) { return output.buffer != op.routes.buffer; });
        }
    }

    void fuse(int index, const Norm& op) {
        const std::vector<int> readers = flow_.readers(index, op.output);
        if (!readers.empty() && get_norm_size(op) == op.input.width && is_unchanged(op.input, index, readers.back()) &&
            std::ranges::all_of(readers, [&](int reader) { return can_normalize(reader, op.output); })) {
            for (const int reader : readers) {
                fusions_[reader].input_norm = &op;
            }
            fusions_[index].is_absorbed = true;
            return;
        }
        absorb_pointwise(index, op.output, Join::multiply, [&](const Value& output) {
            return output.buffer != op.input.buffer || is_same_value(output, op.input);
        });
    }

    // Whether op `reader` reads `value` only as the input of a matmul that has no norm of its own.
    bool can_normalize(int reader, const Value& value) const {
        const Matmul* dense = find_op<Matmul>(reader);
        const ExpertMatmul* experts = find_op<ExpertMatmul>(reader);
        return ((dense && !dense->norm && is_same_value(dense->input, value)) ||
                (experts && !experts->mixed && is_same_value(experts->input, value))) &&
               std::ranges::count(flow_.reads(reader), value.buffer, &Value::buffer) == 1;
    }

    // Whether the ops after `first`, up to `last`, are all on the device and leave the buffer of `value` as it is.
    bool is_unchanged(const Value& value, int first, int last) const {
        for (int index = first + 1; index <= last; ++index) {
            if (size_t(index) == placement_.size() || !placement_[index] ||
                std::ranges::count(flow_.writes(index), value.buffer, &Value::buffer) > 0) {
                return false;
            }
        }
        return true;
    }

    const Program& program_;
    const std::vector<bool>& placement_;
    const Dataflow flow_;
    std::vector<Fusion> fusions_;
};

}  // namespace

std::vector<Fusion> plan_fusions(const Program& program, const std::vector<bool>& placement) {
    return FusionPlanner(program, placement).plan();
}

}  // namespace parlour::cuda
