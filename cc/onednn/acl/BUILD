# oneDNN on the Arm Compute Library. The tags keep `//...` from fetching them for other configs.

cc_binary(
    name = "libdnnl_c.so",
    srcs = [
        "host.cc",
        "implementations.cc",
    ],
    additional_linker_inputs = ["exports.lds"],
    copts = ["-O1"],
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,-soname,libdnnl_c.so",
        "-Wl,--no-undefined",
    ],
    linkshared = True,
    tags = ["manual"],
    visibility = ["//cc/onednn:__pkg__"],
    deps = ["@onednn_source//:onednn"],
)

cc_library(
    name = "acl",
    srcs = [":libdnnl_c.so"],
    tags = ["manual"],
    visibility = ["//cc/onednn:__pkg__"],
    deps = ["@onednn_source//:interface"],
)
