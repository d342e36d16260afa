"""How C is compiled and linked for devices.

Bazel loads this file, and Python runs it to build the wheel and to compile an op package's source.
"""

# triple, copts   For clang.
# libc_includes   Folders under ziglang's lib/libc/include. They are musl's, which declare what is used here as the
#                 devices' own headers do. Check that before adding a function to `imports`.
# linkopts        For lld.
# library_linkopts   What a shared library adds.
# support         A file of support/ that every library and program holds.
# imports         What a library may take from the device, by the library that has it; "" is the loading process.
# system_files    What every library and program links, from the folder that tools/native/sysroot.py fills.
# program_linkopts, program_files   What a program adds.
_DSP_ALLOCATOR = ["calloc", "free", "malloc", "memalign", "realloc"]

# Each is in bionic from API level 24, with the types that musl declares.
_BIONIC = {
    "libc.so": """
        __cxa_finalize __libc_init __register_atfork calloc clock_gettime close exit fprintf free fstat getauxval
        getpid lseek madvise malloc memcmp memcpy memmove memset mkdir mmap munmap open posix_memalign
        pthread_cond_broadcast pthread_cond_wait pthread_create pthread_join pthread_mutex_lock pthread_mutex_unlock
        pthread_self pthread_sigmask recvmsg sched_getaffinity sched_yield sigfillset stderr syscall write""",
    "libdl.so": "dladdr dlclose dlerror dlopen dlsym",
    "libm.so": """
        acosf asinf atan2f atanf ceilf cosf coshf erff exp exp2f expf expm1f fabsf floorf fmaxf fminf fmodf log log1pf
        log2f logf pow powf rintf roundf sinf sinhf sqrt sqrtf tanf tanh tanhf""",
}

_COMMON = ["-ffreestanding", "-ffunction-sections", "-fdata-sections"]

TARGETS = {
    "android-arm64": {
        "triple": "aarch64-linux-android24",
        "copts": _COMMON + ["-mno-outline-atomics"],
        "libc_includes": ["aarch64-linux-musl", "generic-musl", "aarch64-linux-any", "any-linux-any"],
        "linkopts": ["--gc-sections", "--hash-style=both", "-zmax-page-size=16384", "-znow", "-zrelro", "--pack-dyn-relocs=none"],
        "library_linkopts": [],
        "support": "android.c",
        "imports": _BIONIC,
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
        # The DSP's loader is reported to need two segments that each start on a page, and knows the allocator by the
        # names that the SDK's own libraries use.
        "library_linkopts": ["-zmax-page-size=4096", "-znorelro", "--no-rosegment", "-zseparate-loadable-segments"] +
                            ["--wrap=" + name for name in _DSP_ALLOCATOR],
        "support": "hexagon.c",
        "imports": {"": "HAP_perf_get_time_us dlclose dlerror dlopen dlsym memcpy memset __wrap_" + " __wrap_".join(_DSP_ALLOCATOR)},
        "system_files": ["hexagon/common.o"],
        "program_linkopts": ["-static"],
        "program_files": ["hexagon/start.o"],
    }
    for version in ["v68", "v69", "v73", "v75", "v79", "v81"]
}

# The targets that the emulators run.
EMULATED = ["android-arm64", "hexagon-v68"]
