-- Calls malloc from compiled traces and coroutines, under a profiling signal.
local ffi = require("ffi")
ffi.cdef("void *malloc(size_t); void free(void *);")
require("jit.profile").start("i1", function() end)
print(coroutine.wrap(function()
    local count = 0
    for index = 1, 200000 do
        ffi.C.free(ffi.C.malloc(100 + index % 3000))
        count = count + 1
    end
    return count
end)())
print(pcall(error, "expected"), io.popen("echo child"):read("*a"))
