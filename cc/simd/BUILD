cc_library(
    name = "simd",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = ["*-inl.h"],
    ),
    copts = [
        "-fno-math-errno",
        "-fno-trapping-math",
        "-fwrapv",
    ],
    local_defines = [
        "HWY_SHARED_DEFINE",
        # fp32 code gains nothing from the other targets, and each one is compiled again.
        "'HWY_DISABLED_TARGETS=(HWY_AVX10_2|HWY_AVX3_SPR|HWY_AVX3_ZEN4|HWY_AVX3_DL|HWY_SSE4|HWY_SSSE3)'",
    ],
    textual_hdrs = glob([
        "*-inl.h",
        "*.cc",
    ]),
    visibility = ["//cc:__subpackages__"],
    deps = [
        "//cc/base",
        "@highway",
    ],
)
