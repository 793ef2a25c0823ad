test('link_batches',
  executable('test_link_batches', 'test_link_batches.c', dependencies: [proto, cmocka]),
  suite: 'unit')
