cc_library(
    name = "kernels",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//cc:__pkg__"],
    deps = [
        "//cc/operators",
        "@ittapi",
        "@tensorflow//:framework",
    ],
    alwayslink = True,
)
