#!/usr/bin/env bats
# The libraries on systems whose glibc differs from that of the build machine.
load common

@test "both libraries load on glibc 2.35" {
    for path in "$LIBRARY" "$BUILD/libheaptap-names.so"; do
        objdump -p "$path" | sed -n '/^Version References/,$p' | grep -o 'GLIBC_.*' | tee versions
        grep -qx GLIBC_2.2.5 versions
        run -1 grep -Evx 'GLIBC_2\.([0-9]|[12][0-9]|3[0-5])(\.[0-9]+)?' versions
    done
}
