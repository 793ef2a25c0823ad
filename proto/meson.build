schema = custom_target('schema',
  input: 'muster.proto',
  output: ['muster.pb-c.c', 'muster.pb-c.h'],
  command: [find_program('protoc-c'), '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@',
            '@INPUT@'])

proto_needs = [common, libevent_openssl, openssl, protobuf_c]
proto = declare_dependency(
  sources: schema[1],
  dependencies: proto_needs,
  link_with: static_library('proto', schema, 'frame.c', 'link.c', 'message.c', 'token.c',
    dependencies: proto_needs))
