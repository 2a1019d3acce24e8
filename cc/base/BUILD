cc_library(
    name = "base",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["*_test.h"],
    ),
    linkopts = ["-pthread"],
    visibility = ["//cc:__subpackages__"],
    deps = ["@tensorflow//:absl"],
)

cc_library(
    name = "expect",
    testonly = True,
    hdrs = ["expect_test.h"],
    visibility = ["//cc:__subpackages__"],
)

[
    cc_test(
        name = source.removesuffix(".cc"),
        size = "small",
        srcs = [source],
        deps = [
            ":base",
            ":expect",
        ],
    )
    for source in glob(["*_test.cc"])
]
