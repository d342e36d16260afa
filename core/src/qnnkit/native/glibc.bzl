"""The C library that the host's code is compiled against, whatever the building machine has.

Bazel loads this file, and Python runs it to build the wheel and to compile an op package's source.
"""

# Libraries run on glibc 2.GLIBC_MINOR and later.
GLIBC_MINOR = 28

# The folders under ziglang's lib/libc/include that hold each processor's headers.
GLIBC_INCLUDES = {
    "aarch64": ["aarch64-linux-gnu", "generic-glibc", "aarch64-linux-any", "any-linux-any"],
    "x86_64": ["x86-linux-gnu", "generic-glibc", "x86-linux-any", "any-linux-any"],
}
