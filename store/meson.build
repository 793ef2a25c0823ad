# The wire format alone, for code that may not use GLib.
c10d = declare_dependency(
  include_directories: root_include,
  link_with: static_library('c10d', 'c10d.c',
    include_directories: root_include,
    gnu_symbol_visibility: 'hidden'))

store_needs = [c10d, os]
store = declare_dependency(
  dependencies: store_needs,
  link_with: static_library('store',
    'allow.c', 'bundles.c', 'conversation.c', 'inquiry.c', 'replies.c', 'server.c', 'service.c',
    'table.c', 'value.c', 'voucher.c',
    dependencies: store_needs))
