PYTHON ?= python3
VENV := $(CURDIR)/.venv
PACKAGE := ansible_collections.ttfleet.tenstorrent
export PATH := $(VENV)/bin:$(PATH)
# ansible-core 2.19 imports a part of cryptography that warns at every start.
export PYTHONWARNINGS := ignore:DSA is deprecated

.PHONY: demo test test-vm lint unit molecule integration sshd qemu dist clean

demo: .venv/.lab
	examples/demo.sh .lab

test: lint unit molecule integration

lint: .venv/.dev
	ruff format --check .
	ruff check .
	mypy -p $(PACKAGE).plugins -p $(PACKAGE).apps
	lint-imports
	yamllint --strict .
	ansible-lint --offline

unit: .venv/.dev
	pytest -q tests/unit

molecule: .venv/.dev
	molecule test --all

integration: .venv/.dev sshd
	pytest -q -n auto --maxprocesses 4 --dist worksteal tests/hosts tests/integration

# VM_TESTS="not slow" is the part that CI runs.
test-vm: .venv/.dev qemu
	pytest -q -n 2 --dist worksteal tests/vm -m "$(VM_TESTS)"

dist: .venv/.dev
	python -m build
	ansible-galaxy collection build --force --output-path dist

clean:
	rm -rf .venv .editable .lab dist

# One test logs in to an sshd of its own.
sshd:
	@PATH="$$PATH:/usr/sbin:$(VENV)/openssh/bin"; command -v sshd >/dev/null \
	|| { conda=$$(command -v micromamba || command -v conda) \
	     && "$$conda" create -qy -p "$(VENV)/openssh" --override-channels -c conda-forge openssh; } \
	|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -qqy openssh-server; } \
	|| { echo "The SSH test needs sshd: install openssh-server." >&2; exit 1; }

# The guest is built with mmdebstrap and chroot, so this needs root on Debian or Ubuntu.
QEMU_PACKAGES := busybox-static debian-archive-keyring e2fsprogs mmdebstrap openssh-client openssl qemu-system-x86 qemu-utils
qemu:
	@[ "$$(id -u)" = 0 ] || { echo "make test-vm needs root." >&2; exit 1; }
	@dpkg -s $(QEMU_PACKAGES) >/dev/null 2>&1 \
	|| { apt-get update -qq && apt-get install -qqy --no-install-recommends $(QEMU_PACKAGES); }

.venv/.created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ttfleet needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --upgrade pip
	@touch $@

.venv/.lab .venv/.dev: .venv/.%: .venv/.created pyproject.toml
	.venv/bin/python -m pip install --quiet --editable '.[lab,$*]'
	@touch $@
