cc_library(
    name = "onednn",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//cc:__subpackages__"],
    deps = [
        "//cc/base",
        "@onednn",
    ],
)
