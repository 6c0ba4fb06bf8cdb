---
galaxy_info:
  author: The ttfleet developers
  description: Create the templates and the workflow of a rollout in AWX
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
