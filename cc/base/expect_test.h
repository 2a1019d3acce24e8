#pragma once

#include <cstdio>
#include <cstdlib>

#define EXPECT(condition) \
  ((condition) ? void() : (std::printf("line %d: %s\n", __LINE__, #condition), std::abort()))
