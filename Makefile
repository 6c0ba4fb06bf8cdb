# A distribution's Python is optimised, and runs the tests a sixth faster than one that pyenv has built.
PYTHON ?= $(shell /usr/bin/python3 -c 'import ensurepip, tomllib' 2>/dev/null && echo /usr/bin/python3 || echo python3)
VENV := $(CURDIR)/.venv
PACKAGE := ansible_collections.ttfleet.tenstorrent
export PATH := $(VENV)/bin:$(PATH)
# ansible-core 2.19 imports a part of cryptography that warns at every start.
export PYTHONWARNINGS := ignore:DSA is deprecated
# The tests start thousands of Pythons, which would each compile the sources again.
unexport PYTHONDONTWRITEBYTECODE

CONDA := "$$(command -v micromamba || echo conda)" create -qy --override-channels -c conda-forge
BUILDER ?= $(shell command -v buildah || command -v podman || echo docker)
BASE ?= debian:13-slim
TAG ?= $(shell sed -n 's/^version: //p' galaxy.yml)
# Only buildah keeps no layers unless it is told to.
export BUILDAH_LAYERS ?= true

.PHONY: demo test test-vm test-e2e test-debian-13 test-secure-boot test-kernel-upgrade test-old-kubernetes test-new-ansible lint sanity docs picture crds protos unit molecule integration chaos bench sshd grpcurl ipmitool prometheus docker-registry qemu containerd images push dist release clean

demo: .venv/.lab
	examples/demo.sh .lab

# The first four take one core each. The lab's tests would crawl beside them.
test: .venv/.dev
	$(MAKE) --jobs=2 --output-sync molecule unit lint sanity
	$(MAKE) integration

lint: .venv/.dev
	ruff format --check .
	ruff check .
	mypy -p $(PACKAGE).plugins -p $(PACKAGE).apps
	vermin --no-tips --violations -t=3.8- plugins/modules plugins/module_utils/_host
	lint-imports
	yamllint --strict .
	ansible-lint --offline

# Those of ansible-test's checks that download nothing. It wants the collection in a folder of its own name.
SANITY := action-plugin-docs compile empty-init ignores line-endings no-assert no-get-exception no-illegal-filenames \
  no-smart-quotes replace-urlopen shebang symlinks use-argspec-type-path use-compat-six
sanity: .venv/.dev
	work=$$(mktemp -d) && trap 'rm -r "$$work"' EXIT && copy="$$work/$(subst .,/,$(PACKAGE))" && mkdir -p "$$copy" \
	&& cp -R galaxy.yml meta playbooks plugins roles "$$copy" && cd "$$copy" \
	&& HOME="$$work" ansible-test sanity --local $(SANITY:%=--test %) \
	  --python "$$(python -c 'import sys; print("%d.%d" % sys.version_info[:2])')"

picture: .venv/.dev
	PYTHONPATH=tests python -m manual.picture

# The generated pages under docs/reference. A unit test fails while they are stale.
docs: .venv/.dev
	PYTHONPATH=tests python -m manual

# The policies' CRDs, from crds/templates. A unit test fails while they are stale.
crds: .venv/.dev
	PYTHONPATH=tests python -m manual.crds

# A unit test fails while the compiled file is stale.
protos: .venv/.dev
	cd plugins/plugin_utils/_topology/protos \
	&& python -m grpc_tools.protoc -I. --descriptor_set_out=compiled.binpb $$(LC_ALL=C ls *.proto)

unit: .venv/.dev
	pytest -q tests/unit

molecule: .venv/.dev
	molecule test --all

# The tests often wait, so four at once suit two cores. The slow ones are long forms of others, for `make chaos`.
integration: .venv/.dev sshd ipmitool prometheus
	pytest -q -n 4 --dist worksteal -m "not slow" tests/chaos tests/controller tests/devices tests/integration tests/hosts

# SEED=N plays a run again. Its short form is among the integration tests.
SCHEDULES ?= 10000
FAULTS ?= 200
chaos: .venv/.dev
	PYTHONPATH=tests python -m chaos.schedules $(SCHEDULES)
	PYTHONPATH=tests python -m chaos --faults $(FAULTS) $(if $(SEED),--seed $(SEED))
	$(if $(SEED),,pytest -q -n 2 --dist worksteal -m slow tests/chaos tests/controller)

# BENCH="--rounds 1 orchestration" runs a part.
bench: .venv/.dev
	PYTHONPATH=tests python -m bench $(BENCH)

# VM_TESTS="not slow" is the part that CI runs.
test-vm: .venv/.dev qemu containerd docker-registry
	pytest -q -n 2 --dist worksteal tests/vm -m "$(VM_TESTS)"

# More of the real world. CI runs none of these.
test-debian-13: .venv/.dev qemu
	DEBIAN=13 pytest -q -n 2 --dist worksteal tests/vm --ignore tests/vm/test_controller.py -m "$(VM_TESTS)"

test-secure-boot test-kernel-upgrade: test-%: .venv/.dev qemu
	pytest -q tests/vm/test_$(subst -,_,$*).py

ROLLOUT_TESTS := tests/controller/test_convergence.py $(addprefix tests/integration/test_,rollout.py drain.py schema.py)
# Less one test, which makes a ResourceClaim of an API that came later.
OLD_KUBERNETES ?= 1.29
test-old-kubernetes: .venv/.dev
	$(CONDA) -p "$(VENV)/kubernetes-$(OLD_KUBERNETES)" kubernetes-server=$(OLD_KUBERNETES) kubernetes-client=$(OLD_KUBERNETES)
	PATH="$(VENV)/kubernetes-$(OLD_KUBERNETES)/bin:$$PATH" pytest -q -n 3 --dist worksteal -m "not slow" $(ROLLOUT_TESTS) \
	  -k "not every_way_to_a_device"

# The newest ansible-core needs a newer Python than the oldest does.
test-new-ansible: .venv/.created
	$(CONDA) -p "$(VENV)/newest" python=3.13 pip
	.venv/newest/bin/python -m pip install --quiet --upgrade --editable '.[lab,dev]' ansible-core
	.venv/newest/bin/ansible --version | head -n 1
	.venv/newest/bin/pytest -q -n 3 --dist worksteal -m "not slow" $(ROLLOUT_TESTS) tests/integration/test_modules.py

# E2E_TESTS="not slow" is the part that CI runs.
test-e2e: .venv/.dev containerd docker-registry prometheus grpcurl
	pytest -q tests/e2e -m "$(E2E_TESTS)"

images:
	$(BUILDER) build --build-arg BASE=$(BASE) $(BUILD_FLAGS) -f images/Containerfile -t ttfleet:$(TAG) .
	$(BUILDER) build --build-arg BASE=$(BASE) $(BUILD_FLAGS) -f images/Containerfile.node -t ttfleet-node:$(TAG) .

# Publishes what `make images` built. The chart goes last, and names this registry and tag by default.
push:
	@[ -n "$(REGISTRY)" ] || { echo "Say where to: make push REGISTRY=registry.example.com/team" >&2; exit 1; }
	@command -v helm >/dev/null || { echo "make push needs helm." >&2; exit 1; }
	for image in ttfleet:$(TAG) ttfleet-node:$(TAG); do \
	  $(BUILDER) tag $$image $(REGISTRY)/$$image && $(BUILDER) push $(PUSH_FLAGS) $(REGISTRY)/$$image || exit; \
	done
	work=$$(mktemp -d) && trap 'rm -r "$$work"' EXIT && cp -RL charts/ttfleet "$$work" \
	&& sed 's|^registry:.*|registry: "$(REGISTRY)"|' charts/ttfleet/values.yaml >"$$work/ttfleet/values.yaml" \
	&& helm package --app-version $(TAG) --destination "$$work" "$$work/ttfleet" \
	&& helm push $(HELM_PUSH_FLAGS) "$$work"/ttfleet-*.tgz oci://$(REGISTRY)/charts

dist: .venv/.dev
	python -m build
	ansible-galaxy collection build --force --output-path dist

# What a release holds, in dist/. The tag must name the version, and the changelog must have its section.
release:
	@[ "$(RELEASE)" = "v$(TAG)" ] || { echo "galaxy.yml has version $(TAG): make release RELEASE=v$(TAG)" >&2; exit 1; }
	@grep -qx '## $(TAG)' CHANGELOG.md || { echo "CHANGELOG.md has no section '## $(TAG)'." >&2; exit 1; }
	rm -rf dist && $(MAKE) dist
	cd dist && sha256sum -- * >SHA256SUMS
	awk '/^## /{is_ours = $$2 == "$(TAG)"; next} is_ours' CHANGELOG.md >dist/NOTES.md

clean:
	rm -rf .venv .editable .lab dist

# One test logs in to an sshd of its own.
sshd:
	@PATH="$$PATH:/usr/sbin:$(VENV)/openssh/bin"; command -v sshd >/dev/null \
	|| $(CONDA) -p "$(VENV)/openssh" openssh \
	|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -qqy openssh-server; } \
	|| { echo "The SSH test needs sshd: install openssh-server." >&2; exit 1; }

grpcurl: .venv/.created
	@command -v grpcurl >/dev/null \
	|| { $(CONDA) -p "$(VENV)/grpcurl" grpcurl && ln -s ../grpcurl/bin/grpcurl "$(VENV)/bin"; } \
	|| { echo "These tests need grpcurl on PATH." >&2; exit 1; }

# Unpacked and not installed, since Debian's packages would start a server. Newer ones have promtool apart.
prometheus: PROGRAMS := prometheus promtool
docker-registry: PROGRAMS := docker-registry
prometheus docker-registry: .venv/.created
	@(for program in $(PROGRAMS); do command -v $$program >/dev/null || exit; done) \
	|| { work=$$(mktemp -d) && trap 'rm -r "$$work"' EXIT && cd "$$work" \
	     && { [ "$$(id -u)" != 0 ] || apt-get update -qq; } \
	     && apt-get download -qq $$(apt-cache pkgnames | grep -Fx $(PROGRAMS:%=-e %)) \
	     && for deb in *.deb; do dpkg -x "$$deb" .; done && cp $(PROGRAMS:%=usr/bin/%) "$(VENV)/bin"; } \
	|| { echo "These tests need on PATH: $(PROGRAMS)." >&2; exit 1; }

# Unpacked too, beside the one library of its own that it needs.
ipmitool: .venv/.created
	@command -v ipmitool >/dev/null \
	|| { mkdir -p "$(VENV)/ipmitool" && cd "$(VENV)/ipmitool" && { [ "$$(id -u)" != 0 ] || apt-get update -qq; } \
	     && apt-get download -qq ipmitool libfreeipmi17 && for deb in *.deb; do dpkg -x "$$deb" .; done \
	     && printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s" "$$@"\n' \
	          "$$(dirname "$$(find "$$PWD" -name libfreeipmi.so.17)")" "$$PWD/usr/bin/ipmitool" >../bin/ipmitool \
	     && chmod +x ../bin/ipmitool; } \
	|| { echo "One test needs ipmitool on PATH." >&2; exit 1; }

# The guest, the base image and the kubelets all need root, on Debian or Ubuntu.
qemu: PACKAGES := e2fsprogs openssh-client
containerd: PACKAGES := buildah containerd containernetworking-plugins gcc iproute2 iptables libc6-dev netavark runc
qemu containerd: DEBS = $(PACKAGES) busybox-static debian-archive-keyring mmdebstrap openssl
qemu containerd:
	@[ "$$(id -u)" = 0 ] || { echo "make $(MAKECMDGOALS) needs root." >&2; exit 1; }
	@dpkg -s $(DEBS) >/dev/null 2>&1 \
	|| { apt-get update -qq && apt-get install -qqy --no-install-recommends $(DEBS); }

.venv/.created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ttfleet needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --upgrade pip
	@touch $@

.venv/.lab .venv/.dev: .venv/.%: .venv/.created pyproject.toml
	.venv/bin/python -m pip install --quiet --editable '.[lab,$*]'
	@touch $@
