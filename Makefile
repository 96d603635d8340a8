GO ?= go
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
GOTESTFLAGS ?=
BENCH ?= .
FUZZTIME ?= 10s
CUTS ?= 1000000
SEED ?= 1
ARGS ?=

PLATFORMS := linux-amd64 linux-arm64 linux-arm darwin-arm64
BUILD = CGO_ENABLED=0 $(GO) build -trimpath -buildvcs=false \
	-ldflags '-s -w -X runnel/internal/cli.version=$(VERSION)'

.PHONY: build run test test-clients power-cuts lint cross bench fuzz clean help $(PLATFORMS:%=cross-%)

build: ## Build the static binary bin/runnel
	$(BUILD) -o bin/runnel .

run: build ## Build and start the broker (ARGS='--data-dir DIR')
	exec bin/runnel serve $(ARGS)

test: ## Run the tests (GOTESTFLAGS='-race -v')
	$(GO) test $(GOTESTFLAGS) ./...

test-clients: ## Run other people's AMQP clients against the broker (test/clients/doc.go lists them)
	$(GO) test -tags clients -count=1 $(GOTESTFLAGS) ./test/clients

power-cuts: ## Cut the power in memory a million times (CUTS=N SEED=N)
	$(GO) test -v -timeout 0 -run '^TestPowerCutsKeepEveryPromise$$' ./internal/broker/faults -cuts $(CUTS) -seed $(SEED)

lint: ## Run go vet and golangci-lint, which must be installed
	$(GO) vet -tags clients ./...
	golangci-lint run --build-tags clients

cross: $(PLATFORMS:%=cross-%) ## Build bin/OS-ARCH/runnel for Linux (amd64, arm64, arm v7) and macOS (arm64)

$(PLATFORMS:%=cross-%): cross-%:
	GOOS=$(word 1,$(subst -, ,$*)) GOARCH=$(word 2,$(subst -, ,$*)) GOARM=7 $(BUILD) -o bin/$*/runnel .

# One package at a time, so that benchmarks do not compete for the processor.
bench: ## Run the benchmarks (BENCH=REGEXP)
	$(GO) test -p 1 -run '^$$' -bench '$(BENCH)' -benchmem $(GOTESTFLAGS) ./...

# go test fuzzes one target at a time. Left alone, it would spend up to a minute
# of that time shrinking each new input.
fuzz: ## Run every fuzz target (FUZZTIME=10s each)
	@set -e; packages=$$($(GO) list ./...); \
	for package in $$packages; do \
		listing=$$($(GO) test -list '^Fuzz' $$package); \
		for target in $$(echo "$$listing" | grep '^Fuzz'); do \
			echo "== $$package $$target"; \
			$(GO) test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 100x $$package; \
		done; \
	done

clean: ## Remove what was built; data folders stay
	rm -rf bin dist

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-13s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
