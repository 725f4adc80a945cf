# Functions for the tests to call, as `Main.Probes.name`.
module Probes

    describe(values...) = Any[string(typeof(value)) for value in values]
    results() = (number = 1.5f0, pair = Any[:name, nothing], codes = 0x01:0x03, flags = trues(2))
    dimensions(array) = Any[size(array)...]
    fail_in_task() = fetch(Threads.@spawn throw(ArgumentError("from a task")))
    define(value) = (@eval latest() = $value; nothing)

    "Add up `values`, leaving garbage, and collect it while another task allocates."
function churn(values)
        other = Threads.@spawn sum(sum(copy(values)) for _ in 1:1000)
        GC.gc(false)
        return fetch(other) / 1000
    end

    "Make more garbage than Julia lets pile up."
litter() = sum(length(zeros(2^20)) for _ in 1:40)

    "Whether the caller and `count - 1` tasks all run at the same time, with none of them yielding."
function meet(count)
        arrived, deadline = Threads.Atomic{Int}(0), time() + 30
        function attend()
            Threads.atomic_add!(arrived, 1)
            while arrived[] < count && time() < deadline
                GC.safepoint()
            end
            return arrived[] == count
        end
        tasks = [Threads.@spawn attend() for _ in 2:count]
        return attend() && all(fetch, tasks)
    end

end
nothing
