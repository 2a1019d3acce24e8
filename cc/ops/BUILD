cc_library(
    name = "ops",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//cc:__pkg__"],
    deps = ["@tensorflow//:framework"],
    alwayslink = True,
)
