filegroup(
    name = "bundled",
    srcs = select({
        "//configs:mkl_aarch64": ["//cc/onednn/acl:libdnnl_c.so"],
        "@platforms//cpu:x86_64": ["@onednn//:libdnnl_c.so"],
        "//conditions:default": [],
    }),
    visibility = ["//cc:__pkg__"],
)

cc_library(
    name = "onednn",
    srcs = select({
        "//configs:mkl_aarch64": ["primitive.cc"],
        "@platforms//cpu:x86_64": ["primitive.cc"],
        "//conditions:default": ["primitive_absent.cc"],
    }),
    hdrs = glob(["*.h"]),
    # Its include paths stay here, so the two Arm configs share every other object file.
    implementation_deps = select({
        "//configs:mkl_aarch64": ["//cc/onednn/acl"],
        "//conditions:default": [],
    }),
    visibility = ["//cc:__subpackages__"],
    deps = ["//cc/base"] + select({
        "@platforms//cpu:x86_64": ["@onednn"],
        "//conditions:default": [],
    }),
)
