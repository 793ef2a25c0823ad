public_include = include_directories('include')
symbols = files('muster.map')
only_our_symbols = '-Wl,--version-script=' + meson.current_source_dir() / 'muster.map'

libmuster = shared_library('muster',
  'base.c', 'cache.c', 'channel.c', 'device.c', 'generation.c', 'hooks.c', 'listener.c', 'store.c',
  'watch.c',
  'abort/gloo_waits.c', 'abort/guard.c', 'abort/sockets.c',
  'api/commits.c', 'api/keys.c', 'api/open.c', 'api/report.c',
  # Gloo's exceptions pass through gloo_waits.c, whose cleanups must run.
  c_args: '-fexceptions',
  dependencies: [c10d, lost_peer, rank_wire, dl, threads],
  link_args: only_our_symbols,
  link_depends: symbols,
  # A wheel cannot hold links, so there the file itself has the name that programs ask for.
  version: is_wheel ? '0' : meson.project_version(),
  soversion: '0',
  install: true,
  install_dir: library_dir)
muster = declare_dependency(include_directories: public_include, link_with: libmuster)

install_headers('include/muster.h', 'include/muster_gloo.hpp')
pkgconfig = import('pkgconfig')
pkgconfig.generate(
  name: 'muster',
  description: 'Recovery in place for the ranks of a muster job',
  libraries: ['-L${libdir}', '-lmuster'])

meson.add_devenv({'PYTHONPATH': meson.current_source_dir() / 'python'}, method: 'prepend')

gloo = dependency('', required: false)
if add_languages('cpp', required: get_option('gloo'), native: false)
  gloo = meson.get_compiler('cpp').find_library('gloo',
    has_headers: 'gloo/rendezvous/store.h',
    required: get_option('gloo'))
endif
muster_gloo = [muster, gloo, threads]

subdir('nccl')
