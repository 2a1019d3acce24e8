cc_library(
    name = "kernels",
    srcs = glob(
        ["*.cc"],
        exclude = ["itt_task*.cc"],
    ) + select({
        "@platforms//cpu:x86_64": ["itt_task.cc"],
        "//conditions:default": ["itt_task_absent.cc"],
    }),
    hdrs = glob(["*.h"]),
    visibility = ["//cc:__pkg__"],
    deps = [
        "//cc/operators",
        "//cc/ops",
        "@tensorflow//:framework",
    ] + select({
        "@platforms//cpu:x86_64": ["@ittapi"],
        "//conditions:default": [],
    }),
    alwayslink = True,
)
