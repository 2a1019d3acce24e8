#pragma once

#include "cc/operators/plan.h"

namespace cpuopt {

// The consecutive steps of an op that holds others, in legs. `How` says how the steps of a leg run.
template <class How>
struct Route {
  struct Leg {
    Range steps;
    How how;
  };

  // The cheapest through `count` steps. offer(end, consider) calls consider(begin, how, cycles) for each leg
  // that could end before the step `end`.
  template <class Offer>
  static Route Cheapest(int64_t count, Offer offer) {
    std::vector<Route> best(count + 1);
    for (int64_t end = 1; end <= count; ++end) {
      offer(end, [&](int64_t begin, How how, double cycles) {
        if (!best[end].legs.empty() && !(best[begin].cycles + cycles < best[end].cycles)) return;
        best[end] = best[begin];
        best[end].legs.push_back({{begin, end}, how}), best[end].cycles += cycles;
      });
    }
    return best.back();
  }

  std::vector<Leg> legs;
  double cycles = 0;
};

// "in_turn", with one step to a leg, and `name` if longer legs are cheaper. find(joins) gives each route, and
// make(route) its plan.
template <class Find, class Make>
Candidates<Plan> RouteCandidates(const char* name, Find find, Make make) {
  Candidates<Plan> candidates;
  for (const bool joins : {false, true}) {
    const auto route = find(joins);
    if (joins && route.cycles >= candidates[0].cycles) break;
    candidates.push_back({joins ? name : "in_turn", route.cycles, [=] { return make(route); }});
  }
  return candidates;
}

}  // namespace cpuopt
