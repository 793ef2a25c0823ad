# jemalloc keeps things of one size together, which takes a tenth off a large reset. As a shared
# library it would bring the C++ runtime into every agent.
jemalloc = cc.find_library('jemalloc_pic', static: true, required: get_option('jemalloc')
  .require(get_option('b_sanitize') == 'none', error_message: 'a sanitizer has its own allocator')
  .disable_auto_if(host_machine.cpu_family() != 'x86_64')) # It must suit the kernel's page size.
allocator = not jemalloc.found() ? [] : declare_dependency(
  sources: 'allocator.c',
  link_args: ['-Wl,--undefined=malloc', '-static-libgcc'],
  dependencies: [jemalloc, cc.find_library('m'), dl, threads])

time_gpus = custom_target('time_gpus',
  input: 'time_gpus.py', output: 'time_gpus.inc', command: [embed, '@INPUT@'], capture: true)

muster_program = executable('muster',
    'gpu_timing.c', time_gpus,
    'main.c',
    'probe.c',
    'commands/cancel.c',
    'commands/events.c',
    'commands/horovodrun.c',
    'commands/logs.c',
    'commands/pool/agent.c',
    'commands/pool/chaos.c',
    'commands/pool/coordinator.c',
    'commands/pool/doctor.c',
    'commands/pool/drain.c',
    'commands/pool/forget.c',
    'commands/pool/store.c',
    'commands/pool/token.c',
    'commands/pool/undrain.c',
    'commands/retry.c',
    'commands/rm.c',
    'commands/run.c',
    'commands/scale.c',
    'commands/signal.c',
    'commands/stack.c',
    'commands/status.c',
    'commands/submit.c',
    'commands/top.c',
    'commands/torchrun.c',
    'commands/wait.c',
    'views/diagnosis.c',
    'views/grid.c',
    'views/status_filter.c',
    'views/status_view.c',
    'views/top_view.c',
  dependencies: [allocator, horovodrun, http, launch, store, torchrun],
  install: true, install_dir: program_dir, install_tag: 'runtime')
