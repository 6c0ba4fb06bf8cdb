---
galaxy_info:
  author: The ttfleet developers
  description: Drain a host for tasks of your own, and return it to service
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
