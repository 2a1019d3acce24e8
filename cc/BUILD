# The shared libraries that ship beside ours.
filegroup(
    name = "bundled",
    srcs = [
        "//cc/onednn:bundled",
        "@highway//:libhwy_c.so",
    ],
    visibility = ["//:__pkg__"],
)

cc_binary(
    name = "libtf_cpuopt.so",
    # TensorFlow exports its own Highway and parts of its own oneDNN. As sources, ours are linked before it.
    srcs = [":bundled"],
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
    deps = [":op_library"],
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
