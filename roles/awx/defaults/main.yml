---
awx_name: ttfleet
awx_organization: Default
awx_playbook: rollout.yml
awx_policy_source: file
awx_policy_files: [fleet.yml]
awx_extra_vars: {}
awx_forks: 20
awx_slices: 1
awx_approval_timeout: 86400
