python3 = find_program('python3')
share_dir = is_wheel ? get_option('datadir') / 'share' : get_option('datadir')

if is_wheel
  python_dir = import('python').find_installation(pure: false).get_install_dir()
else
  python_dir = get_option('python.purelibdir')
  if python_dir == ''
    python_dir = run_command(python3, 'python_dir.py', get_option('prefix'),
      check: true).stdout().strip()
  endif
endif
caches = ['__pycache__']
foreach package : ['_trainers', '_trainers/huggingface', '_trainers/lightning', 'torch',
                   'torch/_checkpoints', 'torch/_commits', 'torch/_memory', 'torch/_recovery',
                   'torch/_shards', 'torch/_sharing']
  caches += package / '__pycache__'
endforeach
install_subdir('../client/python/muster',
  exclude_directories: caches,
  install_dir: python_dir,
  install_tag: 'python-runtime')

if meson.can_run_host_binaries()
  custom_target('manual',
    output: 'muster.1',
    command: [python3, files('manual.py'), muster_program],
    capture: true,
    install: true,
    install_dir: is_wheel ? share_dir / 'man/man1' : get_option('mandir') / 'man1',
    install_tag: 'man')
endif
install_data('completion.sh',
  rename: 'muster',
  install_dir: share_dir / 'bash-completion/completions',
  install_tag: 'runtime')

if is_wheel
  subdir_done()
endif

systemd = meson.project_source_root() / 'deploy/systemd'
install_data(systemd / 'muster-agent.service', systemd / 'muster-coordinator.service',
  install_dir: 'lib/systemd/system')
install_data(systemd / 'muster.sysusers', rename: 'muster.conf', install_dir: 'lib/sysusers.d')
# Not into /etc, where installing again would overwrite someone's settings.
install_data(systemd / 'agent.env', systemd / 'coordinator.env',
  install_dir: share_dir / 'muster')
install_subdir('../docs', strip_directory: true, install_dir: share_dir / 'doc/muster')
