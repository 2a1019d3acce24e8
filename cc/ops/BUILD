cc_library(
    name = "ops",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//cc:__subpackages__"],
    deps = ["@tensorflow//:framework"],
    alwayslink = True,
)
