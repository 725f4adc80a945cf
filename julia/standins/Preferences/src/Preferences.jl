"A stand-in, not the package of this name. The private environment sets no preferences."
module Preferences

"`@load_preference(name, default)` is `default`."
macro load_preference(name, default)
    return esc(default)
end

end
