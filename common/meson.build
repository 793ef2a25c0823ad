common_needs = [glib, declare_dependency(include_directories: root_include)]
common = declare_dependency(
  dependencies: common_needs,
  link_with: static_library('common',
    'address.c', 'duration.c', 'error.c', 'json_text.c', 'secrets.c', 'signal_name.c', 'text.c',
    dependencies: common_needs))
