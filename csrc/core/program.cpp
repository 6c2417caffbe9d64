#include "core/program.h"

#include "core/error.h"
#include "core/page_format.h"

namespace parlour {
namespace {

void expect(bool holds) {
    require(holds, "The model's program is inconsistent. This is a bug in Parlour.");
}

template <class Item>
const Item& item(const std::vector<Item>& items, int index) {
    expect(index >= 0 && size_t(index) < items.size());
    return items[index];
}

struct Validator {
    const Program& program;
    bool selected = false;

    void check(const Value& value, int64_t width) const {
        expect(value.width == width && width > 0 && value.offset >= 0 && value.offset + width <= value.stride);
        expect(value.stride <= item(program.buffer_strides, value.buffer));
        expect(selected || value.buffer != program.output.buffer);
    }
    void check(const Value& value) const { check(value, value.width); }
    void check(const Activation& activation) const {
        expect(unsigned(activation.curve) <= unsigned(Curve::clamp_plus_one));
    }
    void check(const Scaling& scaling, int width) const {
        const int64_t size = length(scaling.weight);
        expect(size > 0 && width % size == 0);
        check_constant(scaling.bias, size);
    }
    const Weight& check(const Projection& projection) const {
        const Weight& weight = item(program.weights, projection.weight);
        check_constant(projection.bias, int64_t{weight.rows} * weight.members);
        check(projection.activation);
        return weight;
    }
    int64_t length(int constant) const { return static_cast<int64_t>(item(program.constants, constant).size()); }
    void check_constant(std::optional<int> index, int64_t size) const { expect(!index || length(*index) == size); }
    void check_fixed(int state, int64_t floats) const {
        expect(!selected && state >= 0 && state + floats <= program.fixed_floats);
    }

    void operator()(const Gather& op) const { check(op.output, item(program.weights, op.weight).columns); }

    void operator()(const Features& op) const {
        expect(&op == std::get_if<Features>(&program.ops[0]));
        check(op.output);
    }

    void operator()(const Unfold& op) const {
        check(op.input);
        check(op.output, int64_t{op.input.width} * op.taps);
        const int64_t span = int64_t{op.dilation} * (op.taps - 1);
        expect(!selected && op.stride > 0 && op.dilation > 0 && span < 1 << 20);
        expect(op.padding >= 0 && op.padding <= span / 2);  // or the rows would outgrow their buffers
    }

    void operator()(const AllReduce& op) const {
        check(op.input);
        check(op.output, op.input.width);
    }

    void operator()(const Fill& op) const { check(op.output, length(op.constant)); }

    void operator()(const Norm& op) const {
        check(op.input, op.output.width);
        check(op.output, op.input.width);
        check(op.scaling, op.input.width);
    }

    void operator()(const Matmul& op) const {
        expect(!op.projections.empty());
        for (const Projection& projection : op.projections) {
            const Weight& weight = check(projection);
            check(op.input, weight.columns);
            check(projection.output, weight.rows);
        }
        const int rows = op.projections[0].output.width;
        if (op.norm) {
            check(*op.norm, op.input.width);
        }
        expect(!op.gated || (op.projections.size() == 2 && op.projections[1].output.width == rows));
        if (op.residual) {
            expect(op.projections.size() == 1);
            check(*op.residual, rows);
        }
    }

    void operator()(const Route& op) const {
        check(op.logits);
        check(op.output);
        expect(op.output.width % 2 == 0 && op.output.width / 2 <= op.logits.width);
        check_constant(op.factors, op.logits.width);
    }

    void operator()(const ExpertMatmul& op) const {
        check(op.routes);
        const int64_t chosen = op.routes.width / 2;
        expect(chosen > 0 && (op.projections.size() == 1 || op.projections.size() == 2));
        for (const Projection& projection : op.projections) {
            const Weight& weight = check(projection);
            expect(weight.members == program.weights[op.projections[0].weight].members);
            expect(projection.output.width == op.projections[0].output.width);
            check(op.input, weight.columns * (op.mixed ? chosen : 1));
            check(projection.output, weight.rows * (op.mixed ? 1 : chosen));
        }
    }

    void operator()(const Pointwise& op) const {
        check(op.activation);
        check(op.output);
        check(op.input, op.input.width == 1 ? 1 : op.output.width);
        expect(unsigned(op.join) <= unsigned(Join::multiply) && op.other.has_value() == (op.join != Join::none));
        if (op.other) {
            check(*op.other, op.output.width);
        }
    }

    void operator()(const Rope& op) const {
        check(op.input, op.output.width);
        check(op.output, op.input.width);
        expect(op.head_size > 0 && op.input.width % op.head_size == 0);
        expect(2 * item(program.constants, op.rotary.frequencies).size() <= size_t(op.head_size));
    }

    void operator()(const KvWrite& op) const {
        const PagedState& state = item(program.states, op.state);
        expect(!selected);
        check(op.keys, int64_t{state.heads} * state.head_size);
        check(op.values, op.keys.width);
    }

    void operator()(const Attention& op) const {
        const PagedState& state = item(program.states, op.state);
        check(op.queries, op.output.width);
        check(op.output, op.queries.width);
        expect(op.queries.width % (int64_t{state.heads} * state.head_size) == 0);
        check_constant(op.scoring.slopes, op.queries.width / state.head_size);
        check_constant(op.scoring.sinks, op.queries.width / state.head_size);
        expect(op.scoring.growth_period > 0 && ((op.scoring.causal && !op.scoring.cross) || state.window == 0));
    }

    void operator()(const CausalConv& op) const {
        check(op.input, op.output.width);
        check(op.output, op.input.width);
        check(op.activation);
        expect(length(op.kernel) > 0 && length(op.kernel) % op.input.width == 0);
        check_fixed(op.state, length(op.kernel) - op.input.width);
    }

    void operator()(const DeltaScan& op) const {
        const int heads = op.steps.width;
        check(op.steps);
        check(op.strengths, heads);
        check(op.queries);
        check(op.keys, op.queries.width);
        check(op.values);
        check(op.output, op.values.width);
        check_constant(op.rates, heads);
        check_constant(op.step_bias, heads);
        expect(op.key_heads > 0 && heads % op.key_heads == 0 && op.keys.width % op.key_heads == 0);
        expect(op.values.width % heads == 0);
        const int64_t strips = (op.values.width / heads - 1) / strip_columns + 1;
        check_fixed(op.state, heads * strips * strip_columns * (op.keys.width / op.key_heads));
    }

    void operator()(const SelectRows& op) {
        expect(!selected && op.inputs.size() == op.outputs.size());
        for (const Value& input : op.inputs) {
            check(input);
        }
        selected = true;
        for (size_t index = 0; index < op.inputs.size(); ++index) {
            check(op.outputs[index], op.inputs[index].width);
        }
    }
};

}  // namespace

void validate(const Program& program) {
    for (const Weight& weight : program.weights) {
        expect(weight.rows > 0 && weight.columns > 0 && weight.members > 0);
    }
    for (const PagedState& state : program.states) {
        expect(state.heads > 0 && state.head_size > 0 && state.window >= 0);
        require(state.head_size <= largest_head_size, "Attention heads wider than 512 are not supported.");
    }
    expect(program.fixed_floats >= 0);
    Validator validator{program};
    for (const Op& op : program.ops) {
        std::visit(validator, op);
    }
    validator.check(program.output, item(program.buffer_strides, program.output.buffer));
}

}  // namespace parlour
