"""Measure the CPU time of `exact` with group terms, for the table in the docs."""

import time

import numpy as np

import bayesreg as br

CASES = [  # the formula, the levels of g and of h, and the noise
    ("y ~ x + (1 | g)", 5000, 1, None),
    ("y ~ x + (x | g)", 18, 1, None),
    ("y ~ x + (x | g)", 1000, 1, None),
    ("y ~ x + (1 | g) + (1 | h)", 24, 6, None),
    ("y ~ x + (1 | g) + (1 | h)", 300, 100, None),
    ("y ~ x + (x | g) + (1 | h)", 18, 5, br.noise.AR1(time="t", series="g")),
]


def main():
    br.exact("y ~ 1", {"y": [0.0, 1.0, 3.0]}).summary()  # the imports are not timed
    for formula, g_count, h_count, noise in CASES:
        rng = np.random.default_rng(0)
        g, t = np.indices((g_count, 10)).reshape(2, -1)
        h, x = rng.integers(h_count, size=len(g)), rng.normal(1, 1, len(g))
        y = x + rng.normal(size=g_count)[g] + rng.normal(size=h_count)[h] + rng.normal(size=len(g))
        y += ("x | g" in formula) * x * rng.normal(size=g_count)[g] / 2
        start = time.process_time()
        exact = br.exact(formula, {"g": g, "h": h, "t": t, "x": x, "y": y}, noise=noise)
        exact.summary()
        middle = time.process_time()
        exact.group_effects()
        print(formula, g_count, h_count, f"{middle - start:.1f} s, {time.process_time() - middle:.1f} s")


if __name__ == "__main__":
    main()
