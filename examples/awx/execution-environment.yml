---
# make dist && ansible-builder build -f examples/awx/execution-environment.yml -t registry.example.com/tt/ttfleet-ee:0.1.0
version: 3
images:
  base_image:
    name: docker.io/library/debian:13-slim
dependencies:
  ansible_core:
    package_pip: ansible-core~=2.19.0
  ansible_runner:
    package_pip: ansible-runner~=2.4
  python_interpreter:
    python_path: /opt/venv/bin/python3
  galaxy:
    collections:
      - {name: ttfleet.tar.gz, type: file}
  system:
    - git [platform:dpkg]
    - sshpass [platform:dpkg]
options:
  package_manager_path: /usr/bin/apt-get
  skip_pip_install: true
additional_build_files:
  - {src: ../../dist/ttfleet-tenstorrent-0.1.0.tar.gz, dest: collection}
additional_build_steps:
  prepend_base:
    - ENV LANG=C.UTF-8 PATH=/opt/venv/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
    # The package lists stay: ansible-builder installs from them in later steps.
    - RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates python3-venv && python3 -m venv /opt/venv
  prepend_galaxy:
    - COPY _build/collection/*.tar.gz /build/ttfleet.tar.gz
  append_final:
    # ansible-core imports a part of cryptography that warns, which would head each job's log.
    - ENV PYTHONWARNINGS="ignore:DSA is deprecated"
