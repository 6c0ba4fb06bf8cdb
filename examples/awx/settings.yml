---
# ansible-playbook ttfleet.tenstorrent.awx -e @settings.yml
awx_organization: Default
awx_project: Fleet
awx_inventory: Tenstorrent
awx_credentials: [Fleet SSH]
awx_image: registry.example.com/tt/ttfleet-ee:0.1.0
awx_policy_files: [fleet.yml]
awx_extra_vars:
  ttfleet_coordination_host: bastion.example.com  # for a cluster, add its credential above in place of this
