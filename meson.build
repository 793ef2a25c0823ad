project('muster', 'c',
  version: '0.3.0',
  meson_version: '>=1.0',
  default_options: ['c_std=gnu17', 'cpp_std=c++17',
                    'warning_level=2', 'buildtype=debugoptimized'])

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DMUSTER_VERSION="@0@"'.format(meson.project_version()),
  '-Wno-unused-parameter', '-Wno-missing-field-initializers',
  '-Wshadow', '-Wformat=2', '-Wno-format-nonliteral', '-Wvla',
  '-Wstrict-prototypes', '-Wmissing-prototypes',
  language: 'c')

root_include = include_directories('.')
cc = meson.get_compiler('c')
dl = dependency('dl')
threads = dependency('threads')
# Only their headers: they are loaded when they are needed (os/library/load.h).
libarchive = dependency('libarchive').partial_dependency(compile_args: true, includes: true)
curl = dependency('libcurl').partial_dependency(compile_args: true, includes: true)
glib = dependency('glib-2.0', version: '>=2.72', include_type: 'system')
hwloc = dependency('hwloc', version: '>=2.5', include_type: 'system')
jansson = dependency('jansson')
libevent = dependency('libevent_core', version: '>=2.1')
libevent_extra = dependency('libevent_extra')
openssl = dependency('openssl', version: '>=3.0')
protobuf_c = dependency('libprotobuf-c')
sqlite = dependency('sqlite3', version: '>=3.36')
xxhash = dependency('libxxhash', version: '>=0.8')
zlib = dependency('zlib')

# A wheel's "data" is unpacked into the environment's own folder. As a "script", the program would
# be moved by auditwheel, and started through Python. `pip install --target` would drop a lib/.
is_wheel = get_option('wheel')
program_dir = is_wheel ? get_option('datadir') / 'bin' : get_option('bindir')
library_dir = is_wheel ? get_option('datadir') / 'libexec/muster' : get_option('libdir')

subdir('common')
subdir('os')
subdir('store')
subdir('discovery')
subdir('proto')
subdir('worker')
subdir('coordinator')
subdir('launch')
subdir('compat')
subdir('cli')
subdir('client')
subdir('packaging')
subdir('examples/allreduce')
if get_option('tests').allowed()
  subdir('bench')
  subdir('tests')
endif
