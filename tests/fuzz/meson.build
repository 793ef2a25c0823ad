stand_ins = []
foreach name : ['address_interface', 'clock_gettime', 'limits_oom_kills', 'outbox_add',
                'state_dir_lock', 'subprocess_free', 'subprocess_kill', 'subprocess_notice',
                'subprocess_read_output', 'subprocess_release', 'subprocess_spawn',
                'subprocess_is_exiting', 'subprocess_may_have_noticed', 'subprocess_keeper',
                'subprocess_may_write', 'subprocess_has_untraced_end', 'checkpoint_probe_look',
                'supervisor_check_room', 'supervisor_new',
                'supervisor_pause_output', 'uplink_new', 'uplink_send']
  stand_ins += '-Wl,--wrap=' + name
endforeach
rank_host = declare_dependency(sources: 'rank_host.c', link_args: stand_ins, dependencies: worker)

fuzz_targets = {
  'bulk_request': proto,
  'c10d': store,
  'connections': os,
  'duration': os,
  'env_text': launch,
  'framing': proto,
  'horovod_registration': declare_dependency(
    sources: horovod_registration, dependencies: os),
  'host_list': discovery,
  'ignore': launch,
  'identity': proto,
  'rank_socket': rank_host,
  'secrets': os,
  'size': os,
  'stack_dump': worker,
  'vouch': store,
  'warm_start': worker,
}

# `make fuzz` instruments a build of its own. In any other, a target replays its seeds as a test.
has_libfuzzer = '-fsanitize=fuzzer-no-link' in get_option('c_args')
if has_libfuzzer
  driver = declare_dependency(link_args: '-fsanitize=fuzzer')
else
  driver = declare_dependency(
    link_with: static_library('replay', 'replay.c', dependencies: os))
endif

foreach name, needs : fuzz_targets
  target = executable('fuzz_' + name, name + '.c', dependencies: [needs, driver])
  if not has_libfuzzer
    test(name, target, args: meson.current_source_dir() / 'seeds' / name, suite: 'fuzz')
  endif
endforeach
