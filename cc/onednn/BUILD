cc_library(
    name = "onednn",
    srcs = select({
        "@platforms//cpu:x86_64": ["primitive.cc"],
        "//conditions:default": ["primitive_absent.cc"],
    }),
    hdrs = glob(["*.h"]),
    visibility = ["//cc:__subpackages__"],
    deps = ["//cc/base"] + select({
        "@platforms//cpu:x86_64": ["@onednn"],
        "//conditions:default": [],
    }),
)
