cc_library(
    name = "base",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    linkopts = ["-pthread"],
    visibility = ["//cc:__subpackages__"],
    deps = ["@tensorflow//:absl"],
)

cc_test(
    name = "threads_test",
    size = "small",
    srcs = ["threads_test.cc"],
    deps = [":base"],
)
