---
argument_specs:
  main:
    short_description: Drain a host for tasks of your own, and return it to service
    description:
      - For a run that M(ttfleet.tenstorrent.rollout) has loaded with C(maintenance).
      - Before the plan, C(tasks_from=observe) reads the host and parses its hooks. After it, C(tasks_from=prepare)
        checks the names of its services.
      - The role itself waits for a slot, drains the node, runs the drain hook and stops the services. Your tasks may run
        if C(ansible_facts.ttfleet_turn.granted) is then true, and end with the step C(report).
      - C(tasks_from=release) starts the services, runs the resume hook, uncordons the node and frees the slot.
    options:
      ttfleet_services:
        description: systemd services to stop. Those that were running are started again.
        type: list
        elements: str
      ttfleet_drain_tasks:
        description: A file of tasks on the control node, run before the services are stopped.
        type: str
      ttfleet_resume_tasks:
        description: The same, after they are started.
        type: str
