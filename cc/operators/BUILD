cc_library(
    name = "operators",
    srcs = glob(
        ["**/*.cc"],
        exclude = ["**/*_test.cc"],
    ),
    hdrs = glob(["**/*.h"]),
    visibility = ["//cc:__subpackages__"],
    deps = [
        "//cc/base",
        "//cc/onednn",
        "//cc/simd",
    ],
)
