cc_binary(
    name = "libtf_cpuopt.so",
    additional_linker_inputs = ["exports.lds"],
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,-rpath,$$ORIGIN",
        "-Wl,--no-undefined",
        # Helpers and the weight cache's thread may still run when a host unloads the library.
        "-Wl,-z,nodelete",
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
    # TensorFlow exports an older Highway and parts of its own oneDNN, so ours must be linked first.
    deps = [
        ":op_library",
        "@highway",
        "@onednn",
    ],
)

# The ops and their kernels, for linking into a server.
cc_library(
    name = "op_library",
    visibility = ["//visibility:public"],
    deps = [
        "//cc/kernels",
        "//cc/ops",
    ],
)
