public_include = include_directories('include')
symbols = files('muster.map')
only_our_symbols = '-Wl,--version-script=' + meson.current_source_dir() / 'muster.map'

libmuster = shared_library('muster',
  'base.c', 'channel.c', 'device.c', 'generation.c', 'guard.c', 'hooks.c', 'keys.c', 'muster.c',
  'report.c', 'sockets.c', 'store.c', 'watch.c',
  dependencies: [c10d, rank_wire, dl, threads],
  link_args: only_our_symbols,
  link_depends: symbols,
  version: meson.project_version(),
  soversion: '0',
  install: true)
muster = declare_dependency(include_directories: public_include, link_with: libmuster)

install_headers('include/muster.h')
pkgconfig = import('pkgconfig')
pkgconfig.generate(
  name: 'muster',
  description: 'Recovery in place for the ranks of a muster job',
  libraries: ['-L${libdir}', '-lmuster'])

meson.add_devenv({'PYTHONPATH': meson.current_source_dir() / 'python'}, method: 'prepend')
