os_needs = [common, dl, libevent, threads]
os = declare_dependency(
  dependencies: os_needs,
  link_with: static_library('os',
    'background.c', 'child.c', 'clock.c', 'command.c', 'disk/late_write.c', 'disk/size.c',
    'files.c', 'listener.c', 'log.c', 'log/queue.c', 'net/caller.c', 'process.c', 'random.c',
    'net/connections.c', 'socket.c', 'thread/ticker.c', 'user/account.c', 'library/load.c',
    dependencies: os_needs))

limiter_needs = [os, libevent_extra]
limiter = declare_dependency(
  dependencies: limiter_needs,
  link_with: static_library('limiter', 'http/limiter.c', dependencies: limiter_needs))

tar = declare_dependency(
  dependencies: os,
  link_with: static_library('tar', 'archive/tar.c', dependencies: [os, libarchive]))

http_client_needs = [os, curl]
http_client = declare_dependency(
  dependencies: http_client_needs,
  link_with: static_library('http_client', 'http/client.c', dependencies: http_client_needs))
