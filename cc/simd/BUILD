_COPTS = [
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fwrapv",
]

_NARROW = [
    "bfloat16.cc",
    "int8.cc",
    "narrow.cc",
]

# Each target is compiled again, and only the narrow types gain from those that extend AVX-512.
_NEVER = "HWY_AVX10_2|HWY_AVX3_DL|HWY_SSE4|HWY_SSSE3|HWY_SVE_256|HWY_SVE2_128|HWY_SVE2|HWY_NEON"

cc_library(
    name = "float",
    srcs = glob(
        ["*.cc"],
        exclude = _NARROW + ["*_test.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["*-inl.h"],
    ),
    copts = _COPTS,
    local_defines = [
        "HWY_SHARED_DEFINE",
        "'HWY_DISABLED_TARGETS=(%s|HWY_AVX3_SPR|HWY_AVX3_ZEN4|HWY_NEON_BF16)'" % _NEVER,
    ],
    textual_hdrs = glob([
        "*-inl.h",
        "*.cc",
    ]),
    deps = [
        "//cc/base",
        "@highway",
    ],
)

cc_library(
    name = "narrow",
    srcs = _NARROW,
    # With it, g++ keeps each integer sum under two types, and spills one in every step.
    copts = _COPTS + ["-fno-tree-pre"],
    local_defines = [
        "HWY_SHARED_DEFINE",
        "'HWY_DISABLED_TARGETS=(%s)'" % _NEVER,
    ],
    deps = [":float"],
    alwayslink = True,  # the two call each other
)

cc_library(
    name = "simd",
    hdrs = glob(
        ["*.h"],
        exclude = ["*-inl.h"],
    ),
    visibility = ["//cc:__subpackages__"],
    deps = [
        ":float",
        ":narrow",
    ],
)

cc_test(
    name = "amx_test",
    size = "small",
    srcs = ["amx_test.cc"],
    local_defines = ["HWY_SHARED_DEFINE"],
    target_compatible_with = ["@platforms//cpu:x86_64"],
    deps = [
        ":float",
        ":narrow",
        "//cc/base:expect",
    ],
)

cc_test(
    name = "trial_test",
    size = "small",
    srcs = ["trial_test.cc"],
    deps = [
        ":simd",
        "//cc/base:expect",
    ],
)
