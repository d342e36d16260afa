"""The C sources and flags of the whole project.

Bazel loads this file and make.py runs it as Python, so it holds only what both languages share.
"""

# Every file takes the same flags: a file that needs an instruction set asks for it with a pragma.
COPTS = [
    "-std=c11",
    "-O3",
    "-fno-unroll-loops",  # Loops that gain from it ask for it. The rest would make the library larger, and no faster.
    "-Wall",
    "-Wextra",
    "-Werror",
    "-fvisibility=hidden",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-strict-aliasing",
]

# A row is a set of C files, and a cc_library of the same name. Its paths are relative to its package.
#
#   package   The component's folder.
#   srcs      Globs of the files to compile. On Hexagon, hexagon_srcs takes its place if it is there.
#   hdrs      Globs of the files that they include.
#   includes  Folders on the include path, here and in the rows that depend on this one.
#   deps      Rows whose headers this one includes and whose code it links.
#   library   Where the Python package finds this row, with its deps, as a shared library.
#   bindings  Where it finds cffi's form of the headers that `declared` lists, in order and from the root.
#   file      For a row that is not such a library: the shared library or program that it makes, with its deps.
#   exports   A linker's version script for that file.
#   emulated  Where the Python package finds that file for each emulated device, in a folder named for the target.
#   publish   Folder of headers -> where the Python package finds them.
ROWS = {
    "core_headers": {
        "package": "core",
        "hdrs": ["include/*.h"],
        "includes": ["include"],
        "publish": {"include": "src/qnnkit/include"},
    },
    "provider": {
        "package": "core",
        "srcs": ["provider/*.c"],
        "hdrs": ["provider/*.h", "provider/*.inc", "provider/include/*.h"],
        "includes": ["provider/include"],
        "deps": ["core_headers"],
        "publish": {"provider/include": "src/qnnkit/provider/include"},
    },
    "provider_posix": {
        "package": "core",
        "srcs": ["provider/host/posix.c"],
        "deps": ["provider"],
    },
    "python_provider": {
        "package": "core",
        "srcs": ["provider/host/python.c"],
        "deps": ["provider_posix"],
        "library": "src/qnnkit/provider/libqnnkit_provider.so",
    },
    "htp_runtime": {
        "package": "backends/htp",
        "srcs": ["runtime/*.c", "runtime/kernels/*.c", "runtime/isa/*.c"],
        "hdrs": ["runtime/**/*.h", "runtime/**/*.inc"],
        "includes": ["runtime", "runtime/include"],
        "deps": ["core_headers"],
        "publish": {"runtime/include": "src/qnnkit_htp/include"},
    },
    "htp_platform": {
        "package": "backends/htp",
        "srcs": ["runtime/platform/posix.c"],
        "hexagon_srcs": ["runtime/platform/hexagon.c"],
        "deps": ["htp_runtime"],
        "library": "src/qnnkit_htp/libqnnkit_htp.so",
        "bindings": "src/qnnkit_htp/libqnnkit_htp.cffi",
        "declared": [
            "core/include/qnnkit_kernel.h",
            "backends/htp/runtime/include/qnnkit_runtime.h",
            "backends/htp/runtime/include/qnnkit_plan.h",
            "backends/htp/runtime/include/qnnkit_binary.h",
        ],
    },
    "htp_service": {
        "package": "backends/htp",
        "srcs": ["device/*.c"],
        "hdrs": ["device/*.h", "device/include/*.h"],
        "includes": ["device", "device/include"],
        "deps": ["htp_platform"],
        "publish": {"device/include": "src/qnnkit_htp/emulation/include"},
    },
    "htp_runner": {
        "package": "backends/htp",
        "srcs": ["device/runner/*.c"],
        "hdrs": ["device/runner/*.h"],
        "deps": ["htp_service"],
        "file": "qnnkit-run",
        "emulated": "src/qnnkit_htp",
    },
    "htp_skel": {
        "package": "backends/htp",
        "srcs": ["device/skel/*.c"],
        "deps": ["htp_service"],
        "file": "libqnnkit_skel.so",
        "exports": "device/exports.map",
    },
    "htp_engine": {
        "package": "backends/htp",
        "srcs": ["device/engine/*.c"],
        "hdrs": ["device/engine/**/*.h"],
        "includes": ["device/engine/include"],
        "deps": ["htp_service", "provider_posix"],
    },
    "htp_on_cpu": {
        "package": "backends/htp",
        "srcs": ["device/links/local.c"],
        "deps": ["htp_engine"],
        "file": "libqnnkit_cpu.so",
        "exports": "device/exports.map",
    },
    "htp_on_dsp": {
        "package": "backends/htp",
        "srcs": ["device/links/fastrpc.c"],
        "deps": ["htp_engine"],
        "file": "libqnnkit_dsp.so",
        "exports": "device/exports.map",
    },
    "relu_fp16_kernels": {
        "package": "oppackages/relu_fp16",
        "srcs": ["src/qnnkit_relu_fp16/c/*.c"],
        "deps": ["core_headers"],
        "library": "src/qnnkit_relu_fp16/librelu_fp16.so",
        "emulated": "src/qnnkit_relu_fp16",
    },
}
