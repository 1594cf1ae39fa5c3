PYTHON ?= python3
DATA ?= ../shared/data
BIN := .venv/bin
READY := .venv/.ready
PYTEST := -m pytest -n 2 --dist worksteal

.PHONY: demo test train notebooks stress bench test-versions test-lowest test-newest constraints

demo: $(READY)  ## Things said in passing, used months later through both frameworks
	@$(BIN)/python examples/demo.py

test: $(READY)  ## Everything that CI runs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@# The tests start many processes, and each would compile our code if Python may not cache it.
	$(BIN)/python -m compileall -q core langchain_tiered_memory llama_index_tiered_memory
	$(BIN)/python $(PYTEST)

notebooks: .venv-notebooks/.ready  ## Open the notebooks in JupyterLab
	.venv-notebooks/bin/jupyter lab notebooks

train: .venv-train/.ready  ## Train the reader and fit the ranking, in under an hour on two cores
	.venv-train/bin/python -m training.graph
	.venv-train/bin/python -m training.reader --folder $(DATA)
	.venv-train/bin/python -m training.heads --folder $(DATA)
	.venv-train/bin/python -m training.ranking --folder $(DATA)

stress: $(READY)  ## 10,000 schedules of faults, 1,000 kills, then many workers on a server that restarts
	$(BIN)/python -m tests.stress.simulation 10000
	$(BIN)/python -m tests.stress.kills 1000
	$(BIN)/python -m tests.stress.workers

bench: .venv-bench/.ready $(READY)  ## Quality, speed and scale, beside the peers
	.venv-bench/bin/python -m benchmarks.reading
	.venv-bench/bin/python -m benchmarks.quality
	.venv-bench/bin/python -m benchmarks.speed
	.venv-bench/bin/python -m benchmarks.scale
	.venv-bench/bin/python -m benchmarks.workers
	$(BIN)/python -m benchmarks.caching
	$(BIN)/python -m benchmarks.page

test-versions: test-lowest test-newest  ## The tests on the lowest dependencies that we declare, and on the newest

test-lowest: RESOLUTION := lowest-direct
test-newest: RESOLUTION := highest
test-lowest test-newest: test-%: $(READY)
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv-$*
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --no-deps --python .venv-$* \
		--resolution $(RESOLUTION) -o .venv-$*/pins.txt
	$(BIN)/uv pip install -q --link-mode copy --python .venv-$* -c .venv-$*/pins.txt -e ".[all]" --group dev
	.venv-$*/bin/python $(PYTEST)

constraints: $(READY)  ## Pin the newest versions for CI
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--upgrade --no-header --no-annotate -o constraints.txt

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q "pip>=25.1"
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[all]" --group dev
	touch $@

# Apart from the tests: with JupyterLab's rfc3987-syntax installed, importing Chroma takes over twice as long.
.venv-notebooks/.ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-notebooks
	.venv-notebooks/bin/python -m pip install -q -c constraints.txt -e ".[notebooks]"
	touch $@

.venv-train/.ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-train
	.venv-train/bin/python -m pip install -q "pip>=25.1"
	.venv-train/bin/python -m pip install -q -c constraints.txt -e ".[llama-index]" --group train
	touch $@

.venv-bench/.ready: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install -q -e . -r benchmarks/requirements.txt
	touch $@
