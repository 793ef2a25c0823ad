schema = custom_target('schema',
  input: 'muster.proto',
  output: ['muster.pb-c.c', 'muster.pb-c.h'],
  command: [find_program('protoc-c'), '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@',
            '@INPUT@'])

rank_schema = custom_target('rank_schema',
  input: 'rank.proto',
  output: ['rank.pb-c.c', 'rank.pb-c.h'],
  command: [find_program('protoc-c'), '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@',
            '@INPUT@'])

bulk_schema = custom_target('bulk_schema',
  input: 'bulk.proto',
  output: ['bulk.pb-c.c', 'bulk.pb-c.h'],
  command: [find_program('protoc-c'), '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@',
            '@INPUT@'])

# Frames and a rank's messages alone, for code that may not use GLib.
rank_wire = declare_dependency(
  sources: rank_schema[1],
  include_directories: root_include,
  dependencies: protobuf_c,
  link_with: static_library('rank_wire', rank_schema, 'frame.c',
    include_directories: root_include,
    dependencies: protobuf_c,
    gnu_symbol_visibility: 'hidden'))

proto_needs = [os, rank_wire, openssl, protobuf_c, zlib]
proto = declare_dependency(
  sources: schema[1],
  dependencies: proto_needs,
  link_with: static_library('proto', schema, 'inbox.c', 'link.c', 'link_end.c', 'message.c',
    'leader_search.c', 'link/deflated.c', 'link/identity.c', 'link/socket_bio.c',
    'redial.c', 'tls.c', 'token.c', 'version.c',
    bulk_schema, 'bulk/bulk.c', 'bulk/request.c', 'bulk/seal.c', 'bulk/server.c',
    'bulk/stream.c', 'bulk/code.c',
    dependencies: proto_needs))
