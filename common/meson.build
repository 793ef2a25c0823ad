common_needs = [glib, libevent, threads]
common = declare_dependency(
  include_directories: root_include,
  dependencies: common_needs,
  link_with: static_library('common',
    'address.c', 'background.c', 'duration.c', 'error.c', 'json_text.c', 'listener.c', 'log.c',
    'process.c', 'secrets.c', 'text.c',
    include_directories: root_include,
    dependencies: common_needs))

door_needs = [common, libevent_extra]
door = declare_dependency(
  dependencies: door_needs,
  link_with: static_library('door', 'door.c', dependencies: door_needs))
