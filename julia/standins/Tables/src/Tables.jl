"A stand-in, not the package of this name: the three functions that PythonCall.jl extends."
module Tables

function istable end
function columnaccess end
function columns end

end
