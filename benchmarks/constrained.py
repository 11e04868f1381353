"""Print the cost of refits with bounded coefficients and monotonic effects, as a Markdown table."""

import time

import numpy as np
import pandas as pd

import bayesreg as br

STEPS = np.array([0, 1, 1, 1, 3])
BOUNDED = {name: br.priors.Normal(sigma=1, lower=0) for name in ("x", "z")}
# Each case's terms, priors and mean. x and z have the correlation 0.9, and u is the group's effect.
CASES = {
    "two bounds, neither active": ("x + z + w", BOUNDED, "x + z"),
    "two bounds, true slope -1": ("x + z + w", BOUNDED, "2 * z - x"),
    "the same, with 40 groups": ("x + z + w + (1 | g)", BOUNDED, "2 * z - x + u"),
    "`mo`, two of four steps zero": ("mo(level) + w", {}, "effect"),
    "the same, with 40 groups ": ("mo(level) + w + (1 | g)", {}, "effect + u"),
}


def simulate_rows(row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = rng.normal(size=row_count)
    z = 0.9 * x + np.sqrt(1 - 0.9**2) * rng.normal(size=row_count)
    g, level = rng.integers(0, 40, row_count), rng.integers(0, len(STEPS), row_count)
    frame = pd.DataFrame({"x": x, "z": z, "w": rng.normal(size=row_count) + x / 2, "g": g, "level": level})
    return frame.assign(u=rng.normal(size=40)[g], noise=rng.normal(size=row_count), effect=STEPS[level])


def main() -> None:
    print("| Model | Rows | CPU seconds | Leapfrog steps per draw | Smallest bulk ESS | Divergences |")
    print("|---|---|---|---|---|---|")
    for label, (terms, term_priors, mean) in CASES.items():
        model = br.Model(f"y ~ {terms}", term_priors=term_priors)
        for row_count in (500, 50_000):
            frame = simulate_rows(row_count).eval(f"y = {mean} + noise")
            br.fit(model, frame, seed=0, progress=False)  # compiles
            start = time.process_time()
            fit = br.fit(model, frame, seed=1, progress=False)
            seconds, stats = time.process_time() - start, fit.to_idata().sample_stats
            print(
                f"| {label.strip()} | {row_count:,} | {seconds:.2f} | {stats['n_steps'].values.mean():.1f} | "
                f"{fit.summary()['ess_bulk'].min():,.0f} | {stats['diverging'].values.sum()} |"
            )


if __name__ == "__main__":
    main()
