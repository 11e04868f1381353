import subprocess
import sys

SUITES = (
    "coverage",
    "refits",
    "process",
    "mixed",
    "models",
    "categories",
    "families",
    "outputs",
    "interfaces",
    "sparse",
    "closed_forms",
    "evidence",
    "survival",
    "smooths",
    "verification",
    "batches",
    "scaling",
)

for suite in sys.argv[1:] or SUITES:
    if suite not in SUITES:
        sys.exit(f"Unknown suite {suite!r}. Expected one of: {', '.join(SUITES)}.")
    print(f"\n## {suite}\n", flush=True)
    # A process inherits its parent's peak memory, so each suite runs in a new one.
    subprocess.run([sys.executable, "-c", f"from benchmarks.{suite} import main; main()"], check=True)
