---
_awx_questions:
  file:
    - question_name: Policy file
      question_description: A file of the project.
      variable: policy
      type: multiplechoice
      choices: "{{ awx_policy_files }}"
      default: "{{ awx_policy_files | first }}"
      required: true
  text:
    - question_name: Policies
      question_description: The content of a policy file.
      variable: policy_text
      type: textarea
      min: 1
      max: 65536
      default: ""
      required: true
  cluster: []

_awx_retry_question:
  question_name: Try failed hosts again
  question_description: They go first and alone, and the rest follow only if they succeed.
  variable: ttfleet_retry_failed
  type: multiplechoice
  choices: ["true", "false"]
  default: "true"
  required: true

_awx_survey:
  name: ""
  description: ""
  spec: "{{ _awx_questions[awx_policy_source] + [_awx_retry_question] }}"
