---
- name: Check that the survey has a file to offer
  ansible.builtin.assert:
    that: awx_policy_source != 'file' or awx_policy_files is truthy
    fail_msg: awx_policy_files is empty; name a file, or set awx_policy_source to text or cluster
    quiet: true

- name: Register the execution environment
  awx.awx.execution_environment:
    name: "{{ awx_name }}"
    organization: "{{ awx_organization }}"
    image: "{{ awx_image }}"
    credential: "{{ awx_registry_credential | default(omit) }}"

# Nothing here or in the workflow asks for variables: one given at launch would override the plan's artifact.
- name: Create the job templates
  loop:
    - name: plan
      description: Show what a rollout would do. It changes nothing.
      job_type: check
      slices: 1  # it must see the whole fleet
    - name: roll out
      description: Carry out an approved plan. It runs only in the workflow.
      job_type: run
      slices: "{{ awx_slices }}"
  loop_control:
    label: "{{ item.name }}"
  awx.awx.job_template:
    name: "{{ awx_name }}: {{ item.name }}"
    description: "{{ item.description }}"
    organization: "{{ awx_organization }}"
    project: "{{ awx_project }}"
    playbook: "{{ awx_playbook }}"
    inventory: "{{ awx_inventory }}"
    credentials: "{{ awx_credentials }}"
    execution_environment: "{{ awx_name }}"
    job_type: "{{ item.job_type }}"
    job_slice_count: "{{ item.slices }}"
    forks: "{{ awx_forks }}"
    extra_vars: "{{ awx_extra_vars | combine({'ttfleet_require_approval': item.job_type == 'run'}) }}"
    allow_simultaneous: true  # the slots keep the budget
    ask_limit_on_launch: true
    ask_variables_on_launch: false
    survey_enabled: "{{ item.job_type == 'check' }}"
    survey_spec: "{{ _awx_survey if item.job_type == 'check' else omit }}"

- name: Create the workflow
  awx.awx.workflow_job_template:
    name: "{{ awx_name }}"
    description: Plan, approve and roll out the Tenstorrent driver and firmware.
    organization: "{{ awx_organization }}"
    ask_limit_on_launch: true
    ask_variables_on_launch: false
    survey_enabled: true
    survey_spec: "{{ _awx_survey }}"

# From the last, since a node can name only a successor that exists.
- name: Create its steps
  loop:
    - identifier: roll out
      template: "{{ awx_name }}: roll out"
      next: []
    - identifier: approve
      approval:
        name: "{{ awx_name }}: approve"
        description: Read the output of the plan's job first. Nothing but that is rolled out.
        timeout: "{{ awx_approval_timeout | int }}"
      next: [roll out]
    - identifier: plan
      template: "{{ awx_name }}: plan"
      next: [approve]
  loop_control:
    label: "{{ item.identifier }}"
  awx.awx.workflow_job_template_node:
    workflow_job_template: "{{ awx_name }}"
    organization: "{{ awx_organization }}"
    lookup_organization: "{{ awx_organization }}"
    identifier: "{{ item.identifier }}"
    unified_job_template: "{{ item.template | default(omit) }}"
    approval_node: "{{ item.approval | default(omit) }}"
    success_nodes: "{{ item.next }}"
    always_nodes: []
    failure_nodes: []
