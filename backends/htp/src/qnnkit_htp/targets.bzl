"""How C is compiled and linked for devices.

Bazel loads this file, and Python runs it to build the wheel and to compile an op package's source.
"""

# triple, copts   For clang.
# libc_includes   Folders under ziglang's lib/libc/include. They are musl's, which declare what is used here as the
#                 devices' own headers do. Check that before adding a function to tools/native/sysroot.py.
# linkopts        For lld.
# system_files    What every library and program links, from the folder that tools/native/sysroot.py fills.
# program_linkopts, program_files   What a program adds.
_COMMON = ["-ffreestanding", "-ffunction-sections", "-fdata-sections"]

TARGETS = {
    "android-arm64": {
        "triple": "aarch64-linux-android24",
        "copts": _COMMON + ["-mno-outline-atomics"],
        "libc_includes": ["aarch64-linux-musl", "generic-musl", "aarch64-linux-any", "any-linux-any"],
        "linkopts": ["--gc-sections", "--hash-style=both", "-zmax-page-size=16384", "-znow", "-zrelro", "--pack-dyn-relocs=none"],
        "system_files": ["android/common.o", "android/libc.so", "android/libdl.so", "android/libm.so"],
        "program_linkopts": ["-pie", "--dynamic-linker=/system/bin/linker64"],
        "program_files": ["android/start.o"],
    },
} | {
    "hexagon-" + version: {
        "triple": "hexagon",
        # Floating-point HVX is off: no emulator computes it correctly, so no test could run it.
        "copts": _COMMON + ["-m" + version, "-mhvx", "-mhvx-length=128b", "-mno-hvx-qfloat", "-mno-hvx-ieee-fp", "-G0"],
        "libc_includes": ["hexagon-linux-musl", "generic-musl"],
        "linkopts": ["--gc-sections", "--hash-style=sysv", "-Bsymbolic"],
        "system_files": ["hexagon/common.o"],
        "program_linkopts": ["-static"],
        "program_files": ["hexagon/start.o"],
    }
    for version in ["v68", "v69", "v73", "v75", "v79"]
}

# The targets that the emulators run.
EMULATED = ["android-arm64", "hexagon-v68"]
