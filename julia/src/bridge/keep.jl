# Julia has no public way to keep compiled code in a package's image, and its private ways differ
# between versions. So each private name is looked for before it is used.

"Whether Julia can tag code for the image while it infers it, as 1.12 can."
const CAN_TAG = try
    cglobal(:jl_tag_newly_inferred_enable)
    cglobal(:jl_tag_newly_inferred_disable)
    true
catch
    false
end

"""
    keep(entry, arguments...)

Call `entry`, and have the image that is being built keep all the code that the call compiles. On a
Julia that offers no known way to ask for that, the code is compiled again when it is first used.
"""
function keep(entry, arguments...)
    @static if CAN_TAG
        ccall(:jl_tag_newly_inferred_enable, Cvoid, ())
        result = invokelatest(entry, arguments...)
        ccall(:jl_tag_newly_inferred_disable, Cvoid, ())
    elseif isdefined(Core, :Compiler) && isdefined(Core.Compiler, :newly_inferred)
        inferred = Core.Compiler.newly_inferred
        before = length(inferred)
        result = invokelatest(entry, arguments...)
        for code in inferred[(before + 1):end]
            precompile(code.def.specTypes)
        end
    else
        result = invokelatest(entry, arguments...)
    end
    return result
end
