"A stand-in, not the package of this name: the pattern matching that PythonCall.jl's macros use."
module MacroTools

isexpr(expression, heads...) = expression isa Expr && expression.head in heads

"""
    @capture(expression, pattern)

Whether `expression` has the form of `pattern`. In a pattern, `x_` binds `x` to anything,
`x_Symbol` and `x_String` to a value of that type, and a final `xs__` to the remaining arguments.
The names are `nothing` after a failed match.
"""
macro capture(expression, pattern)
    assignments = [
        :($(esc(name)) = matched ? bound[$(QuoteNode(name))] : nothing)
        for name in bound_names(pattern)
    ]
    return quote
        bound = Dict{Symbol, Any}()
        matched = match!(bound, $(QuoteNode(pattern)), $(esc(expression)))
        $(assignments...)
        matched
    end
end

const KINDS = Dict("" => Any, "_" => Vector{Any}, "Symbol" => Symbol, "String" => String)

placeholder(pattern) = nothing

function placeholder(pattern::Symbol)
    parts = match(r"^([a-z]+)_(|_|Symbol|String)$", String(pattern))
    return parts === nothing ? nothing : (name = Symbol(parts[1]), type = KINDS[parts[2]])
end

takes_rest(pattern) = (hole = placeholder(pattern); hole !== nothing && hole.type === Vector{Any})

bound_names(pattern) = (hole = placeholder(pattern); hole === nothing ? Symbol[] : [hole.name])
bound_names(pattern::Expr) = mapreduce(bound_names, vcat, pattern.args; init = Symbol[])

arguments(expression::Expr) = Any[part for part in expression.args if !(part isa LineNumberNode)]

# The parser wraps some lone expressions in a block, such as a loop's body.
function unwrap(expression)
    isexpr(expression, :block) || return expression
    parts = arguments(expression)
    return length(parts) == 1 ? unwrap(parts[1]) : expression
end

function match!(bound, pattern, expression)
    pattern, expression = unwrap(pattern), unwrap(expression)
    if pattern isa Expr
        isexpr(expression, pattern.head) || return false
        return match_all!(bound, arguments(pattern), arguments(expression))
    end
    hole = placeholder(pattern)
    hole === nothing && return isequal(pattern, expression)
    bound[hole.name] = expression
    return expression isa hole.type
end

function match_all!(bound, patterns, parts)
    if !isempty(patterns) && takes_rest(patterns[end])
        fixed = length(patterns) - 1
        length(parts) >= fixed || return false
        parts = push!(parts[1:fixed], parts[(fixed + 1):end])
    end
    length(patterns) == length(parts) || return false
    return all(match!(bound, pattern, part) for (pattern, part) in zip(patterns, parts))
end

end
