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

[
    cc_test(
        name = source.removesuffix(".cc"),
        size = "small",
        srcs = [
            source,
            "expect_test.h",
        ],
        deps = [":base"],
    )
    for source in glob(["*_test.cc"])
]
