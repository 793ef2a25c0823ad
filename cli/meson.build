subdir('horovodrun')

# jemalloc keeps things of one size together, which takes a tenth off a large reset. As a shared
# library it would bring the C++ runtime into every agent.
jemalloc = cc.find_library('jemalloc_pic', static: true, required: get_option('jemalloc')
  .require(get_option('b_sanitize') == 'none', error_message: 'a sanitizer has its own allocator')
  .disable_auto_if(host_machine.cpu_family() != 'x86_64')) # It must suit the kernel's page size.
allocator = not jemalloc.found() ? [] : declare_dependency(
  sources: 'allocator.c',
  link_args: ['-Wl,--undefined=malloc', '-static-libgcc'],
  dependencies: [jemalloc, cc.find_library('m'), dl, threads])

muster_program = executable('muster', horovodrun_sources,
  'argparse.c',
  'client.c', 'console.c', 'daemon.c', 'embedded.c', 'env_file.c', 'flags.c', 'job_flags.c',
  'grid.c', 'main.c', 'status_view.c', 'timeline.c', 'watch.c', 'cmd_events.c', 'cmd_retry.c',
  'cmd_agent.c', 'cmd_cancel.c', 'cmd_coordinator.c', 'cmd_drain.c', 'cmd_forget.c', 'cmd_logs.c',
  'cmd_run.c', 'cmd_scale.c', 'cmd_signal.c', 'cmd_status.c', 'cmd_store.c', 'cmd_submit.c',
  'cmd_undrain.c', 'cmd_wait.c',
  'cmd_torchrun.c', 'torchrun/command_line.c', 'torchrun/launcher.c', 'torchrun/log_plan.c',
  'torchrun/logs.c', 'torchrun/meeting.c', 'torchrun/rendezvous.c', 'torchrun/settings.c',
  'torchrun/voice.c', 'torchrun/words.c', 'torchrun/writer.c',
  'cmd_chaos.c', 'cmd_doctor.c', 'diagnosis.c', 'probe.c',
  dependencies: [allocator, coordinator, http, store, worker],
  install: true, install_dir: program_dir, install_tag: 'runtime')
