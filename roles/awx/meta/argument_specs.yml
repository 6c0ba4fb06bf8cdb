---
argument_specs:
  main:
    short_description: Create the templates and the workflow of a rollout in AWX
    description: It logs in as C(awx.awx) does, as with E(CONTROLLER_HOST) and E(CONTROLLER_OAUTH_TOKEN).
    options:
      awx_name:
        description: The workflow's name, with which the names of the other objects begin.
        type: str
        default: ttfleet
      awx_organization:
        description: The organization that they belong to.
        type: str
        default: Default
      awx_project:
        description: An existing project, with the playbook and the policy files.
        type: str
        required: true
      awx_playbook:
        description: The project's playbook that imports C(ttfleet.tenstorrent.rollout).
        type: str
        default: rollout.yml
      awx_inventory:
        description: An existing inventory.
        type: str
        required: true
      awx_credentials:
        description: Existing credentials, for the machines and, if there is one, for the cluster.
        type: list
        elements: str
        required: true
      awx_image:
        description: The image of the execution environment.
        type: str
        required: true
      awx_registry_credential:
        description: An existing credential to pull it with.
        type: str
      awx_policy_source:
        description: The survey offers O(awx_policy_files), or asks for the policies' text; or the cluster's own are used.
        type: str
        choices: [file, text, cluster]
        default: file
      awx_policy_files:
        description: Policy files in the project. The first is the survey's default.
        type: list
        elements: str
        default: [fleet.yml]
      awx_extra_vars:
        description: Variables for both jobs, such as C(ttfleet_coordination_host).
        type: dict
        default: {}
      awx_forks:
        description: Forks of each job. Give at least C(maxParallel).
        type: int
        default: 20
      awx_slices:
        description: The number of jobs that the rollout is sliced into. The plan is always one job.
        type: int
        default: 1
      awx_approval_timeout:
        description: Seconds after which a plan that nobody has approved lapses. V(0) is never.
        type: int
        default: 86400
