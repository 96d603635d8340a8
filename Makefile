GO ?= go
VERSION ?=
GOTESTFLAGS ?=
PACKAGES ?= $(filter-out runnel/test/memory,$(shell $(GO) list ./...))
BENCH ?= .
FUZZTIME ?= 10s
CUTS ?= 1000000
ROUNDS ?= 300
SEED ?= 1
DURATION ?= 30m
ARGS ?=
PREFIX ?= /usr/local
DESTDIR ?=
CARD_ARGS := --scale 1 --workloads '*-x100*,latency-confirm,fanout-first'
TAGS := clients,dist,soak

export GO

.PHONY: build run install dist test test-memory test-clients test-dist test-arm test-boot power-cuts chaos fleet soak lint bench bench-arm bench-card bench-link fuzz clean help

build: ## Build the static binary bin/runnel
	version=$$(build/version '$(VERSION)') && CGO_ENABLED=0 $(GO) build $$(build/flags) -buildvcs=false \
		-ldflags "-s -w -funcalign=16 -X runnel/internal/cli.version=$$version" -o bin/runnel .

# sudo often leaves Go off the PATH; "make && sudo make install" then installs what was built.
install: $(if $(shell command -v $(GO)),build,bin/runnel) ## Install the binary (PREFIX=/usr/local DESTDIR=)
	install -d '$(DESTDIR)$(PREFIX)/bin'
	install -m 755 bin/runnel '$(DESTDIR)$(PREFIX)/bin/runnel'

dist: ## Write binaries, tarballs, debs and checksums to dist/ (ARCHES='amd64 arm64 armhf' VERSION=)
	VERSION='$(VERSION)' build/dist

run: build ## Build and start the broker (ARGS='--data-dir DIR')
	exec bin/runnel serve $(ARGS)

# Many suites spend their time waiting, so more of them run than a small machine has cores.
test: ## Run the tests (GOTESTFLAGS='-race -v' PACKAGES=./amqp)
	$(GO) test -p 4 $(GOTESTFLAGS) $(PACKAGES)

test-memory: ## Try to get the broker killed in a control group of 64 MiB, as root
	$(GO) test -count=1 $(GOTESTFLAGS) ./test/memory

test-clients: ## Run other people's AMQP and MQTT clients against the broker (test/clients/doc.go lists them)
	$(GO) test -tags clients -count=1 $(GOTESTFLAGS) ./test/clients
	$(GO) test -tags clients -count=1 $(GOTESTFLAGS) -run TestBrowsers ./test/admin

test-dist: dist ## Build the release, and install, upgrade and remove it in a temporary root
	$(GO) test -tags dist -count=1 $(GOTESTFLAGS) ./test/dist

test-arm: ## Run the storage and end-to-end tests on ARM, under qemu-user-static (ARCHES='arm64 armhf')
	build/test-arm

test-boot: ## Try the armhf release under the real systemd, in a virtual machine (see test/boot/run)
	ARCHES=armhf build/dist
	test/boot/run

power-cuts: ## Cut the power in memory a million times (CUTS=N SEED=N)
	$(GO) test -v -timeout 0 -run '^TestPowerCutsKeepEveryPromise$$' ./test/faults -cuts $(CUTS) -seed $(SEED)

chaos: ## Kill, freeze and partition a cluster and its etcd under load (ROUNDS=N SEED=N)
	$(GO) test -v -timeout 0 -run '^TestChaos$$' ./test/cluster -rounds $(ROUNDS) -seed $(SEED)

fleet: ## Bring 200 sites back from a day's outage to a centre in 128 MiB, as root (ARGS='-sites 200 -readings 8640 -tls')
	$(GO) test -v -count=1 -timeout 0 ./test/fleet -sites 200 -readings 8640 $(ARGS)

soak: build ## Check that memory, descriptors and disk level off under mixed clients (DURATION=30m)
	cd test/soak && TEST_RUNNEL_BINARY='$(CURDIR)/bin/runnel' $(GO) test -tags soak -timeout 0 -run '^TestSoak$$' -duration $(DURATION)

lint: ## Run go vet and golangci-lint, which must be installed
	$(GO) vet -tags $(TAGS) ./...
	golangci-lint run --build-tags $(TAGS)

# One package at a time, so that benchmarks do not compete for the processor.
bench: ## Run the Go benchmarks (BENCH=REGEXP)
	$(GO) test -p 1 -run '^$$' -bench '$(BENCH)' -benchmem $(GOTESTFLAGS) ./...

bench-card: build ## Run runnel bench on a model of an SD card, as root (ARGS='--workloads publish-x100 --scale 30')
	cd bench/card && $(GO) build -o '$(CURDIR)/bin/card' .
	bench/card/run bin/card bin/runnel bench $(or $(ARGS),$(CARD_ARGS))

bench-link: ## Measure what a link costs in bytes (METERED=1m)
	$(GO) test ./test/uplink -run TestAMeteredLink -v -count 1 -metered $(or $(METERED),1m)

# The benchmarks under test/ are left out, since they build the broker with Go.
bench-arm: ## Cross-compile the Go benchmarks to bin/bench-ARCH/ (ARCHES='arm64 armhf')
	@set -e; packages=$$(grep -rl --include='*_test.go' --exclude-dir=test '^func Benchmark' . | xargs -n 1 dirname | sort -u); \
	for arch in $(or $(ARCHES),arm64 armhf); do \
		build/go $$arch test -c -vet=off -ldflags '-s -w' -o bin/bench-$$arch/ $$packages; \
		ls bin/bench-$$arch/*.test; \
	done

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
