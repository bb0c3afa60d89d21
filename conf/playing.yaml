# How tasks are played. docs/rollouts.md explains each key.
env: null # such as my_module.MyClass
mcp: null # a server's URL, or the command that starts one
rollouts:
  samples: 1
  temperature: 0.7
  max_turns: 20
  max_new_tokens: 1024
  success_reward: 1.0
  timeout: 120
  concurrency: 64
