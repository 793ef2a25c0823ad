standby_needs = [coordinator, http_client]
standby = declare_dependency(
  dependencies: standby_needs,
  link_with: static_library('standby',
    'callers.c', 'candidate.c', 'cipher.c', 'etcd.c', 'keys.c', 'logs/log_copy.c', 'logs/log_note.c', 'poll.c', 'publisher.c',
    'replica.c', 'term.c', 'upload.c',
    dependencies: standby_needs))
