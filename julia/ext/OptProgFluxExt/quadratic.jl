# The reverse rule of `solve_qp`. Only the solution's `y` has a derivative.

function ChainRulesCore.rrule(::typeof(OptProg.solve_qp), arrays::Vararg{Any, 5}; options...)
    solution = OptProg.solve_qp(arrays...; options...)
    function pull(cotangent)
        dY = unthunk(unthunk(cotangent).y)
        dY isa ChainRulesCore.AbstractZero && return ntuple(Returns(NoTangent()), 6)
        gradients = OptProg.backward(OptProg.solve_qp, arrays..., solution, dY; options...)
        return NoTangent(),
            map((array, d) -> ChainRulesCore.ProjectTo(array)(d), arrays, values(gradients))...
    end
    return solution, pull
end
