#!/bin/bash
# Usage: aarch64.sh CARGO_TEST_OPTION... [-- FILTER...]
# Builds tests for aarch64 on an x86-64 machine, and runs them under qemu-user. docs/testing.md lists what it needs.
set -euo pipefail
die() { echo "aarch64.sh: $1. See docs/testing.md." >&2 && exit 125; }
export CARGO_BUILD_TARGET=aarch64-unknown-linux-gnu QEMU_LD_PREFIX=${QEMU_LD_PREFIX:-/usr/aarch64-linux-gnu}
qemu=$(command -v qemu-execve-aarch64 || command -v qemu-aarch64) || die "qemu-aarch64 is missing"
command -v aarch64-linux-gnu-gcc >/dev/null || die "aarch64-linux-gnu-gcc is missing"
[[ -d $(rustc --print target-libdir --target $CARGO_BUILD_TARGET) ]] || die "Rust has no library for $CARGO_BUILD_TARGET"

# Cargo, make and the tests call compilers by their plain names, which here build for aarch64. Build scripts use gcc.
compilers=$(mktemp -d)
trap 'rm -rf "$compilers"' EXIT
stand_in() {
    local real
    real=$(command -v "$2") || return 0
    printf '#!/bin/bash\nexec %q %s "$@"\n' "$real" "${3-}" >"$compilers/$1"
    chmod +x "$compilers/$1"
}
stand_in cc aarch64-linux-gnu-gcc
stand_in c++ aarch64-linux-gnu-g++
for clang in clang{,++}{,-19}; do stand_in "$clang" "$clang" --target=aarch64-linux-gnu; done
export PATH=$compilers:$PATH CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=gcc

[[ " $* " == *" -- "* ]] || set -- "$@" --
skips=(
    # qemu-user ignores a limit on addresses, leaves the break out of /proc/self/stat,
    a_limit_on_addresses the_stack_and_the_break
    # has a thread of its own in each process, which is then never idle or finished,
    a_wait_for_a_pe_that_has_finished collectives_on_two_teams_in_opposite_orders after_main_calls_pthread_exit
    a_program_may_close_every_descriptor
    # and finds libraries only through the environment.
    without_a_launcher_a_program
)

# Tests start programs, so the kernel must know to give those to qemu. Since Linux 6.7 a user namespace can be told that
# alone. The magic is the start of an ELF header for aarch64, and the flag P keeps argv[0], by which oshrun knows itself.
magic='\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00'
mask='\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff'
# shellcheck disable=SC2016 # for the inner shell
unshare --map-root-user --mount sh -ec '
    mount -t binfmt_misc none /proc/sys/fs/binfmt_misc || { echo "aarch64.sh: Linux 6.7 is needed." >&2; exit 125; }
    printf %s "$0" >/proc/sys/fs/binfmt_misc/register
    exec "$@"' ":aarch64:M::$magic:$mask:$qemu:P" "${CARGO:-cargo}" test "$@" "${skips[@]/#/--skip=}"
