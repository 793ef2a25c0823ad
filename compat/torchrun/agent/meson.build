torchrun_agent = declare_dependency(
  dependencies: worker,
  link_with: static_library('torchrun_agent', 'dedicated_agent.c', dependencies: worker))
