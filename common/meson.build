# For code that may not use GLib.
lost_peer = declare_dependency(
  include_directories: root_include,
  link_with: static_library('lost_peer', 'lost_peer.c',
    include_directories: root_include,
    gnu_symbol_visibility: 'hidden'))

common_needs = [glib, lost_peer]
common = declare_dependency(
  dependencies: common_needs,
  link_with: static_library('common',
    'address.c', 'duration.c', 'error.c', 'json_text.c', 'lines.c', 'secrets/secrets.c',
    'secrets/pairs.c', 'secrets/rules.c', 'secrets/search.c', 'signal_name.c', 'text.c',
    dependencies: common_needs))
