---
galaxy_info:
  author: The ttfleet developers
  description: Serve the devices' metrics to Prometheus, under systemd
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
