# Needs only python3 and make: uv is installed into .tools/ where it is missing, and sets up the rest.
UV := $(shell command -v uv || echo .tools/bin/uv)

.PHONY: demo test lint install-check lower-bounds-check bench

demo: $(UV)
	$(UV) run --no-dev bayesreg fit bayesreg/datasets/engel.csv "log(foodexp) ~ log(income)" \
		--seed 1 --compare-exact --out demo

test: $(UV)
	OPENBLAS_NUM_THREADS=1 $(UV) run pytest -q --numprocesses auto --maxprocesses 4

lint: $(UV)
	$(UV) run ruff check
	$(UV) run ruff format --check
	$(UV) run mypy
	$(UV) run lint-imports

install-check: $(UV)
	UV=$(abspath $(UV)) bash .ci/install-check

lower-bounds-check: $(UV)
	UV=$(abspath $(UV)) bash .ci/lower-bounds-check

# For some suites only: make bench SUITES="refits process"
bench: $(UV)
	$(UV) run --group bench python -m benchmarks $(SUITES)

.tools/bin/uv:
	python3 -m pip install --quiet --target .tools uv || (python3 -m venv .tools && .tools/bin/pip install --quiet uv)
