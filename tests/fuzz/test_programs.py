"""Random graphs against a float64 reference. `tools/prove graphs` runs many more."""

import os
from collections import Counter

from hypothesis import HealthCheck, given, reject, seed, settings

from tests.safety.judge import compare
from tests.safety.recipe import RECIPES, Inconclusive, Recipe, Step
from tf_cpuopt import hook

COUNT = int(os.environ.get("RANDOM_GRAPHS", 200))
LONG = COUNT >= 5000  # such a run goes on after a failure, and does not shrink it
# The last needs tensors of other types, and the others keep no count.
UNCOUNTED = {"constant_weights", "identities", "implied_controls", "shapes_from_inputs", "stock_quantized"}


def test_random_graphs():
    fired, skipped, compared, failures = Counter(), Counter(), set(), []

    @seed(int(os.environ.get("RANDOM_GRAPHS_SEED", 0)))
    @settings(max_examples=COUNT, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(RECIPES)
    def agrees(recipe):
        try:
            fired.update(set(compare(recipe).fired))
        except Inconclusive as reason:
            skipped[str(reason)] += 1
            reject()
        except Exception as failure:
            if not LONG:
                raise
            print(f"\n{recipe}: {failure}", flush=True)
            failures.append(recipe)
        compared.add(repr(recipe))
        if len(compared) % 1000 == 0:
            print(len(compared), end=" ", flush=True)

    agrees()
    print(f"\n{len(compared)} distinct graphs compared. Inconclusive: {dict(skipped)}")
    print("Graphs in which each rule fired:", {name: fired[name] for name in hook.remapper.rule_names})
    assert not failures
    assert skipped.total() < COUNT / 20
    unreached = set(hook.remapper.rule_names) - set(fired) - UNCOUNTED
    assert len(unreached) <= (0 if LONG else len(fired) / 3), unreached


def test_a_bias_of_higher_rank_that_grappler_fuses_into_a_convolution():
    assert compare(Recipe([Step("downsample", 15648)], (9, 4, 4, 17), (2, 19), (0,), runner="session")).nodes


def test_the_second_derivative_of_a_max_pool_that_keeps_its_size():
    steps = [Step("pool", 42705), Step("pool", 4363, 1)]
    assert compare(Recipe(steps, (4,), (1, 1), mode="penalty")).fired["max_pool_gradient"]
