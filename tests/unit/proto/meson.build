foreach name : ['backoff', 'bulk', 'link_batches']
  test(name,
    executable('test_' + name, 'test_' + name + '.c', dependencies: [proto, cmocka]),
    suite: 'unit')
endforeach
