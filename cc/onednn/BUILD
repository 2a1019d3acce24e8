cc_library(
    name = "onednn",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//cc:__subpackages__"],
    deps = [
        "@onednn",
        "//cc/base",
    ],
)
